import numpy as np
import pytest
from support.blocks import compiled
from support.differential import guarded
from support.processes import run_alone, run_python


def test_native_code_agrees_with_the_reference_and_stays_in_its_buffers():
    run_python("-m", "support.differential", 0, 60)


def read_past_a_guarded_array():
    np.lib.stride_tricks.as_strided(guarded([3], np.uint8, at_end=True), [4]).sum()


def test_guard_pages_notice_one_byte():
    with pytest.raises(AssertionError, match=r"Segmentation fault|Bus error|access violation"):
        run_alone(read_past_a_guarded_array)


@pytest.mark.parametrize(
    ("wide", "narrow"), [("float32", "bfloat16"), ("float32", "float16"), ("int64", "int32"), ("int32", "uint8")]
)
def test_narrowing_the_last_element_leaves_its_neighbour_alone(wide, narrow):
    run = compiled(
        f"""
        def main(whole: {narrow}[24], x: {wide}[17]):
            part: {narrow}[17] = cast(x, dtype={narrow})
            new: {narrow}[24] = update_slice(whole, part, starts=(0,), steps=(1,))
            return new
        """
    )
    (result,) = run([np.full(24, 5, narrow), np.ones(17, wide)])
    assert result.tolist() == [1] * 17 + [5] * 7


def test_a_product_of_symbolic_size_with_a_broadcast_operand():
    run = compiled("""
    def main(x: float64[2, 4, n]):
        rows: float64[2, n, 4] = transpose(x, perm=(0, 2, 1))
        one: float64[()] = constant(value=array([1.0], float64, ()))
        ones: float64[2, 4, n] = broadcast(one, shape=(2, 4, n))
        product: float64[2, n, n] = matmul(rows, ones)
        return product
    """)
    x = np.arange(24.0).reshape(2, 4, 3)
    np.testing.assert_array_equal(run([x])[0], x.transpose(0, 2, 1) @ np.ones((2, 4, 3)))
