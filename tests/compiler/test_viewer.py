import json
import os
import re
import shutil
import subprocess

import pytest

import oarlock as paddle
from oarlock.cli import main

MARKUP = "</script><b id=injected>$x<!--"


def layer(x, w):
    hidden = x @ w
    return hidden.tanh().sum(axis=0)


def halve(x):
    while x.max() > 1:
        x = x / 2
    return x


def contents(path):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', path.read_text("utf-8"))[1])


@pytest.fixture
def page(tmp_path, monkeypatch):
    monkeypatch.setattr(layer, "__qualname__", MARKUP)
    converted = paddle.jit.to_static(layer)
    converted(paddle.ones([16, 24]), paddle.ones([24, 32]))
    paddle.jit.visualize(converted, tmp_path / "page.html")
    return tmp_path / "page.html"


def test_source_ir_and_kernels_are_linked(page):
    data = contents(page)
    (program,) = data["programs"]
    places = {text.strip(): place for _, text, place in data["sources"][0]["lines"]}
    stages = {stage["name"]: stage["lines"] for stage in program["stages"]}
    assert {"capture", "decompose", "simplify", "lowering", "fuse", "plan memory"} <= stages.keys()
    assert [place for text, place in stages["simplify"] if "tanh(" in text] == [
        places["return hidden.tanh().sum(axis=0)"]
    ]
    (product,) = [kernel for kernel in program["kernels"] if kernel["kind"] == "contraction"]
    assert product["place"] == places["hidden = x @ w"] and product["flops"] >= 2 * 16 * 24 * 32
    assert all(kernel["runs"] == 1 for kernel in program["kernels"])
    assert all(source < n for n, kernel in enumerate(program["kernels"]) for source in kernel["inputs"])


def test_the_page_stands_alone_and_names_are_data(page):
    text = page.read_text("utf-8")
    assert contents(page)["title"] == MARKUP and "<b id=" not in text and text.count("</script>") == 2
    assert not re.search(r"\b(src|href)=|innerHTML", text)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_browser_draws_it(page, tmp_path):
    switches = ["headless", "disable-gpu", "disable-quic", "no-first-run", "disable-background-networking"]
    switches += ["disable-component-update", "disable-sync", f"user-data-dir={tmp_path / 'browser'}", "dump-dom"]
    switches += ["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = ["chromium", *[f"--{switch}" for switch in switches], f"{page.as_uri()}#kernel=0"]
    drawn = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True).stdout
    assert drawn.count('<div class="kernel') == len(contents(page)["programs"][0]["kernels"])
    assert re.search(r'class="line linked chosen"[^\n]*?hidden = x @ w', drawn)
    assert "&lt;b id=injected&gt;" in drawn and "<b id=" not in drawn


def test_a_loop_is_only_timed_on_real_inputs(tmp_path):
    converted, path, x = paddle.jit.to_static(halve), tmp_path / "page.html", paddle.to_tensor([30.0, 1.0])
    with pytest.raises(ValueError, match="call it first"):
        paddle.jit.visualize(converted, path)
    converted(x)
    paddle.jit.visualize(converted, path)
    assert {kernel["time"] for kernel in contents(path)["programs"][0]["kernels"]} == {None}
    paddle.jit.visualize(converted, path, inputs=[x])
    assert {kernel["runs"] for kernel in contents(path)["programs"][0]["kernels"] if kernel["depth"]} == {5}


def test_view_of_a_saved_model(tmp_path, capsys):
    model, path = str(tmp_path / "model"), tmp_path / "page.html"
    paddle.jit.save(paddle.nn.Linear(24, 32), model, [paddle.static.InputSpec([None, None, 24], name="x")])
    assert main(["view", model, "-o", str(path)]) == 1 and "--shape" in capsys.readouterr().err
    assert main(["view", model, "-o", str(path), "--shape", "2,5"]) == 1 and "must be" in capsys.readouterr().err
    assert main(["view", model + "-missing"]) == 1 and "model-missing" in capsys.readouterr().err
    assert main(["view", model, "-o", str(path), "--shape", "2,5,24"]) == 0
    data = contents(path)
    (product,) = [kernel for kernel in data["programs"][0]["kernels"] if kernel["kind"] == "contraction"]
    assert product["flops"] >= 2 * 10 * 24 * 32
    (listed,) = [text for _, text, place in data["sources"][0]["lines"] if place == product["place"]]
    assert listed.endswith("32]")
