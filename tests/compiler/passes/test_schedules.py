"""What layout, fusion, parallelization and memory planning make of a block."""

import re

import numpy as np
import pytest
from support.blocks import compiled, schedule_of

import oarlock
from oarlock.compiler.schedule import steps as S
from oarlock.compiler.schedule.printer import summary

DENSE = """
def main(x: float32[32, 16], w: float32[16, 48], b: float32[48]):
    p: float32[32, 48] = matmul(x, w)
    s: float32[32, 48] = add(p, b)
    y: float32[32, 48] = tanh(s)
    return y
"""
ROW_UPDATE = """
def main(table: float32[1000, 8], row: float32[1, 8]):
    new: float32[1000, 8] = update_slice(table, row, starts=(3, 0), steps=(1, 1))
    return new
"""
CHECKED_UPDATE = """
def main(w: float32[64], i: int64[()], holds: bool[()]):
    new: float32[64] = add(w, w)
    checked: int64[()] = require(i, holds, error='IndexError', problem='{value} is wrong')
    return new
"""


def kernels(schedule):
    return [summary(step) for step in schedule.body.steps]


@pytest.fixture
def set_flag():
    before = oarlock.get_flags(["FLAGS_print_ir", "FLAGS_pir_apply_inplace_pass"])
    yield lambda name, value: oarlock.set_flags({name: value})
    oarlock.set_flags(before)


def test_bias_and_activation_fuse_into_a_product():
    assert kernels(schedule_of(DENSE)) == ["contraction 32x16x48 add+tanh"]


def test_a_costly_function_stays_out_of_a_loop_that_is_too_short_for_vectors():
    text = """
    def main(x: float32[40, 64, 2, 2]):
        t: float32[40, 2, 64, 2] = transpose(x, perm=(0, 2, 1, 3))
        r: float32[80, 128] = reshape(t, shape=(80, 128))
        y: float32[80, 128] = {}(r)
        return y
    """
    assert kernels(schedule_of(text.format("negative"))) == ["negative"]
    assert kernels(schedule_of(text.format("tanh"))) == ["copy", "tanh"]


def test_elementwise_work_fuses_through_views_into_a_reduction():
    schedule = schedule_of("""
    def main(x: float32[6, 20]):
        e: float32[6, 20] = exp(x)
        t: float32[20, 6] = transpose(e, perm=(1, 0))
        m: float32[20, 6] = multiply(t, t)
        s: float32[1, 6] = reduce_sum(m, axes=(0,))
        return s
    """)
    assert kernels(schedule) == ["exp+multiply+reduce_add"]
    assert schedule.arena_bytes == 0


def test_two_reductions_of_one_tensor_share_a_pass_over_it():
    schedule = schedule_of("""
    def main(x: float32[64, 32]):
        total: float32[1, 32] = reduce_sum(x, axes=(0,))
        most: float32[1, 32] = reduce_max(x, axes=(0,))
        return total, most
    """)
    assert kernels(schedule) == ["reduce_add+reduce_maximum"]


def test_a_reduction_ends_before_its_result_is_read():
    schedule = schedule_of("""
    def main(x: float32[64, 32]):
        most: float32[1, 32] = reduce_max(x, axes=(0,))
        y: float32[64, 32] = subtract(x, most)
        return y
    """)
    assert kernels(schedule) == ["reduce_maximum", "subtract"]


def test_views_cost_no_step():
    text = "def main(x: float32[2, 6]): r: float32[3, 4] = reshape(x, shape=(3, 4)); {}; return t"
    assert kernels(schedule_of(text.format("t: float32[4, 3] = transpose(r, perm=(1, 0))"))) == []


@pytest.mark.parametrize(("size", "is_shared"), [(100, False), (1 << 22, True)])
def test_only_large_steps_are_shared_out(size, is_shared):
    (step,) = schedule_of(f"def main(x: float32[{size}]): y: float32[{size}] = exp(x); return y").body.steps
    assert (step.chunks != 1) == is_shared


def test_an_overwritten_input_is_updated_without_a_copy():
    (step,) = schedule_of(ROW_UPDATE, {0: 0}).body.steps
    assert isinstance(step, S.Map)
    assert step.count == 8


@pytest.mark.parametrize("donations", [{}, {0: 0}], ids=["kept", "overwritten"])
def test_only_an_overwritten_input_changes(donations):
    table = np.zeros((1000, 8), "float32")
    (new,) = compiled(ROW_UPDATE, donations)([table, np.ones((1, 8), "float32")])
    assert new.sum() == new[3].sum() == 8
    assert table.sum() == 8 * len(donations)


def test_a_failed_call_leaves_an_overwritten_input_as_it_was():
    run, weight = compiled(CHECKED_UPDATE, {0: 0}), np.ones(64, "float32")
    with pytest.raises(IndexError, match="7 is wrong"):
        run([weight, np.array(7), np.array(False)])
    assert (weight == 1).all()
    run([weight, np.array(7), np.array(True)])
    assert (weight == 2).all()


def test_images_stay_channels_last_after_a_convolution():
    model = oarlock.nn.Sequential(oarlock.nn.Conv2D(3, 8, 3), oarlock.nn.ReLU(), oarlock.nn.MaxPool2D(2))
    for run in (model, oarlock.jit.to_static(lambda x: model(x))):
        result = run(oarlock.ones([2, 3, 10, 10]))
        assert result.shape == [2, 8, 4, 4]
        assert result.current_value().transpose(0, 2, 3, 1).flags.c_contiguous


def test_the_inplace_flag_turns_buffer_reuse_off(set_flag):
    products = "".join(f"    x{n + 1}: float32[16, 16] = matmul(x{n}, x0)\n" for n in range(7))
    text, matrix_bytes = f"def main(x0: float32[16, 16]):\n{products}    return x7", 16 * 16 * 4
    assert schedule_of(text).arena_bytes == 2 * matrix_bytes
    set_flag("FLAGS_pir_apply_inplace_pass", False)
    assert schedule_of(text).arena_bytes >= 6 * matrix_bytes
    np.testing.assert_array_equal(compiled(text)([2 * np.eye(16, dtype="float32")])[0], 256 * np.eye(16))


def test_the_print_flag_shows_each_stage(set_flag, capsys):
    set_flag("FLAGS_print_ir", True)
    schedule_of(DENSE)
    printed = capsys.readouterr().out
    stages = re.findall(r"test: after (.+) =====", printed)
    expected = ["capture", "decompose", "simplify", "dead code", "lowering", "fuse", "parallelize", "plan memory"]
    assert [stage for stage in stages if stage in expected] == expected
    assert "contraction 32x16x48 add+tanh" in printed


def test_the_parts_of_a_padded_concatenation_are_written_into_place():
    text = """
    def main(x: float32[64, 64, 4], y: float32[64, 64, 4]):
        c: float32[64, 64, 8] = concatenate(x, y, axis=2)
        t: float32[8, 64, 64] = transpose(c, perm=(2, 0, 1))
        z: float32[()] = constant(value=array([0.0], float32, ()))
        b: float32[8, 66, 66] = broadcast(z, shape=(8, 66, 66))
        p: float32[8, 66, 66] = update_slice(b, t, starts=(0, 1, 1), steps=(1, 1, 1))
        return p
    """
    x, y = np.random.default_rng(0).standard_normal((2, 64, 64, 4)).astype("float32")
    expected = np.pad(np.concatenate([x, y], 2).transpose(2, 0, 1), [(0, 0), (1, 1), (1, 1)])
    np.testing.assert_array_equal(compiled(text)([x, y])[0], expected)
    assert schedule_of(text).arena_bytes == 0


def test_a_sliding_window_that_updates_in_place_does_so_once():
    def window(x, weight):
        return sum(x[:, tap : tap + 7] * weight for tap in range(6))

    x, total = np.random.default_rng(0).standard_normal((3, 12, 16)).astype("float32"), oarlock.ones([3, 7, 16])
    step = oarlock.jit.to_static(lambda x, weight: total.add_(window(x, weight)))
    step(oarlock.to_tensor(x), oarlock.to_tensor(x[0, 0]))
    np.testing.assert_allclose(total.numpy(), 1 + window(x, x[0, 0]), atol=1e-5)
