"""The primitives, and the few helpers that are spelled with them. Import it as `P`.

Operands are tensors of matching dtypes; attributes are keywords, with tuples rather than lists.
"""

from oarlock.core.primitives.contractions import contract, matmul, multiply_add, swap_last, transform
from oarlock.core.primitives.convolutions import Geometry, convolution, convolution_transposed, convolution_weight
from oarlock.core.primitives.creation import (
    constant,
    define_size,
    filled,
    from_array,
    iota,
    positions,
    require_size,
    scalar,
    shape_carrier,
    shape_carrier_type,
    size_from,
    size_value,
    zeros_of,
)
from oarlock.core.primitives.elementary import acos, acosh, asin, asinh, atanh, cosh, log2, log10, sign_bit, sinh
from oarlock.core.primitives.elementwise import (
    absolute,
    add,
    atan2,
    bitwise_and,
    bitwise_not,
    bitwise_or,
    bitwise_xor,
    cast,
    conjugate,
    cos,
    detach,
    divide,
    equal,
    erf,
    exp,
    expm1,
    floor,
    floor_divide,
    if_present,
    imag,
    less,
    less_equal,
    log,
    log1p,
    make_complex,
    maximum,
    minimum,
    multiply,
    negative,
    opaque,
    power,
    real,
    redirect_gradient,
    relu,
    remainder,
    require,
    requirement_error,
    round_even,
    scramble,
    shift_left,
    shift_right,
    sigmoid,
    sign,
    sin,
    sqrt,
    subtract,
    tanh,
    where,
)
from oarlock.core.primitives.fourier import fourier, half_spectrum, real_signal
from oarlock.core.primitives.known_values import known_array
from oarlock.core.primitives.layout import (
    aligned,
    assumed_squeeze,
    broadcast,
    broadcast_to,
    fit_axis,
    flip,
    inverse_permutation,
    joint_size,
    move_axis,
    narrow,
    reshape,
    stretch,
    strided_slice,
    sum_to,
    transpose,
    unstretch,
)
from oarlock.core.primitives.movement import (
    checked_index,
    concatenate,
    gather,
    nonzero,
    pad,
    scatter,
    split_by_lengths,
    update_slice,
)
from oarlock.core.primitives.ordering import sorted_positions
from oarlock.core.primitives.packed import packed_contract
from oarlock.core.primitives.reductions import (
    cumulative_sum,
    first_position,
    reduce_max,
    reduce_min,
    reduce_prod,
    reduce_sum,
)
from oarlock.core.primitives.sequences import (
    append_mark,
    sequence_add,
    sequence_drop,
    sequence_empty,
    sequence_holds,
    sequence_length,
    sequence_read,
    sequence_read_gradient,
    sequence_write,
)
from oarlock.core.primitives.windows import overhang, overlap_add, window_count, windows
