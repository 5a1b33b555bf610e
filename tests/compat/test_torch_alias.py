import pytest
from support.scripts import output_of

SCRIPT = """
import sys, types
import paddle, pytest

real = sys.modules["torch"] = types.ModuleType("torch")
paddle.enable_compat()
paddle.enable_compat()
import torch

assert torch.sin is paddle.sin and torch.relu is paddle.nn.functional.relu
assert torch.nn.Linear(2, 3).weight.shape == [3, 2] and paddle.nn.Linear(2, 3).weight.shape == [2, 3]
from torch.nn import functional as F

assert F.linear(torch.ones([1, 2]), torch.ones([3, 2])).tolist() == [[2, 2, 2]]
with pytest.raises(ModuleNotFoundError):
    import torch.nothing
paddle.disable_compat()
paddle.disable_compat()
assert sys.modules["torch"] is real and "torch.nn" not in sys.modules
"""


def test_torch_stands_for_paddle_until_it_is_switched_off(tmp_path):
    output_of("-c", SCRIPT, folder=tmp_path)


PACKAGES = {
    "torch/__init__.py": "from . import nn\nimport torch.nn\nsin = 'real'",
    "torch/nn.py": "",
    "kernels/__init__.py": "import torch, helper\ndef later():\n    from torch.nn import functional as F\n    return F",
    "helper.py": "from torch import sin",
    "kernels_too.py": "import torch",
}

SCOPED = """
import builtins, paddle
plain = builtins.__import__
paddle.enable_compat(scope={"kernels"})
import kernels, kernels_too, helper, torch

assert torch.sin == kernels_too.torch.sin == "real"
assert kernels.torch.sin is helper.sin is paddle.sin and kernels.later().relu is paddle.nn.functional.relu
assert kernels.torch.nn.Linear(2, 3).weight.shape == [3, 2]
paddle.disable_compat()
assert builtins.__import__ is plain and __import__("torch") is torch
"""

BLOCKED = """
import paddle
paddle.enable_compat(blocked_modules="kernels")
import torch, kernels, kernels_too, helper

assert kernels.torch.sin == helper.sin == "real" and torch.sin is kernels_too.torch.sin is paddle.sin
"""


@pytest.mark.parametrize("script", [SCOPED, BLOCKED], ids=["scope", "blocked_modules"])
def test_named_packages_and_what_they_import_are_the_exception(script, tmp_path):
    for name, text in PACKAGES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text, encoding="utf-8")
    output_of("-c", script, folder=tmp_path)
