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
with pytest.raises(NotImplementedError, match="whole process"):
    paddle.enable_compat(scope="triton")
paddle.disable_compat()
paddle.disable_compat()
assert sys.modules["torch"] is real and "torch.nn" not in sys.modules
"""


def test_torch_stands_for_paddle_until_it_is_switched_off(tmp_path):
    output_of("-c", SCRIPT, folder=tmp_path)
