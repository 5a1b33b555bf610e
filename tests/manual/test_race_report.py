import json
from xml.etree import ElementTree

import pytest
from support.scripts import ROOT, output_of

PRINTED = """\
mnist        jax-jit              8.000 ms  warm-up   1.50 s    300 MB
mnist        paddle-static   fails: exit status 1
mnist        oarlock-step         2.000 ms  warm-up   0.50 s    100 MB
"""
ENGINES = {
    "jax-jit": {"step": 0.008, "warm_up": 1.5, "peak_mb": 300},
    "paddle-static": {"failure": "exit status 1"},
    "oarlock-step": {"step": 0.002, "warm_up": 0.5, "peak_mb": 100},
}


@pytest.mark.parametrize("results", [PRINTED, json.dumps({"mnist": ENGINES})], ids=["printed", "json"])
def test_results_become_tables_and_a_chart(results, tmp_path):
    (tmp_path / "results").write_text(results)
    output = output_of(ROOT / "benchmarks/report.py", "results", "--chart", "race.svg", folder=tmp_path)
    assert "| mnist | fails | 8 | **2** |" in output
    assert "| mnist | fails | 300 | **100** |" in output
    assert "over the best peer: geometric mean 4.00x" in output
    labels = {label.text for label in ElementTree.parse(tmp_path / "race.svg").findall("{*}text")}
    assert {"mnist", "2 ms", "8 ms", "no result"} <= labels
