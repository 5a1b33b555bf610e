import importlib
import subprocess
import sys
from pathlib import Path

import pytest

import oarlock
from oarlock.compat.names.base import core, data_feeder
from oarlock.core.settings import settings

PACKAGES = [
    "amp", "autograd", "callbacks", "device", "distributed", "framework", "hapi", "incubate", "io", "linalg", "fft",
    "metric", "nn", "nn.functional", "nn.initializer", "optimizer", "optimizer.lr", "reader", "static", "utils",
    "vision",
]  # fmt: skip


@pytest.mark.parametrize("package", PACKAGES)
def test_a_missing_name_is_explained_with_the_nearest(package):
    module = importlib.import_module(f"oarlock.{package}")
    known = max(module.__all__, key=len)
    with pytest.raises(AttributeError, match=rf"does not have paddle.{package}.{known}x; .* paddle.{package}.{known}$"):
        getattr(module, known + "x")


def test_a_name_from_another_package_is_pointed_to():
    with pytest.raises(AttributeError, match=r"paddle\.nn\.Linear"):
        oarlock.Linear  # noqa: B018


def test_prim_switches(monkeypatch):
    for name in ("decompose_forward", "decompose_backward", "kept_composites"):
        monkeypatch.setattr(settings, name, getattr(settings, name))
    core._set_prim_all_enabled(True)
    core._set_prim_forward_enabled(False)
    core._add_skip_comp_ops("pd_op.batch_norm")
    assert (core._is_fwd_prim_enabled(), core._is_bwd_prim_enabled()) == (False, True)
    assert "batch_norm" in settings.kept_composites
    core._set_prim_all_enabled(False)


def test_borrowed_argument_checks():
    data_feeder.check_variable_and_dtype(oarlock.ones([1]), "x", ["float32"], "op")
    with pytest.raises(TypeError, match="op: x must be one of"):
        data_feeder.check_variable_and_dtype(oarlock.ones([1]), "x", ["int64"], "op")


def test_the_coverage_page_is_current(tmp_path):
    root = Path(__file__).parents[2]
    subprocess.run([sys.executable, root / "tools" / "coverage_page.py", tmp_path / "page.md"], check=True)
    assert (root / "docs" / "coverage.md").read_text() == (tmp_path / "page.md").read_text(), "run `make docs`"
