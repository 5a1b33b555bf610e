# Written by tools/tensor_stub.py; run that instead of editing this.
# ruff: noqa
# fmt: off
import builtins
from typing import Any

from oarlock.core.tensor import Tensor
from oarlock.device.places import Place

class TensorMembers:
    T: Tensor
    def abs(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The magnitude.'
    def abs_(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`abs`, with the result stored in `x`.'
    def acos(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The inverse cosine, in radians.'
    def acos_(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`acos`, with the result stored in `x`.'
    def acosh(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The inverse hyperbolic cosine.'
    def acosh_(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`acosh`, with the result stored in `x`.'
    def add(self, y: Any = ..., name: Any = ..., *args: Any, alpha: Any = ..., **kwargs: Any) -> Tensor:
        '`x + alpha * y`.'
    def add_(self, y: Any = ..., name: Any = ..., *args: Any, alpha: Any = ..., **kwargs: Any) -> Tensor:
        '`add`, with the result stored in `x`.'
    def add_n(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The sum of several tensors of one shape.'
    def addmm(self, x: Any = ..., y: Any = ..., beta: Any = ..., alpha: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`beta * input + alpha * x @ y`, for matrices.'
    def addmm_(self, x: Any = ..., y: Any = ..., beta: Any = ..., alpha: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`addmm`, with the result stored in `input`.'
    def all(self, axis: Any = ..., keepdim: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Whether no element is zero.'
    def allclose(self, y: Any = ..., rtol: Any = ..., atol: Any = ..., equal_nan: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Whether `isclose` holds everywhere, as a 0-d tensor.'
    def amax(self, axis: Any = ..., keepdim: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The largest element, or NaN if there is one. Ties share the gradient.'
    def amin(self, axis: Any = ..., keepdim: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The smallest element, or NaN if there is one. Ties share the gradient.'
    def angle(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The argument of a complex number, in radians: pi for a negative real one.'
    def any(self, axis: Any = ..., keepdim: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Whether some element is not zero.'
    def apply(self, func: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`func(self)`, for a tensor that needs no gradient.'
    def apply_(self, func: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Replace the data by `func(self)`, for a tensor that needs no gradient.'
    def argmax(self, axis: Any = ..., keepdim: Any = ..., dtype: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Where the largest element first occurs along an axis, or in the flattened tensor.'
    def argmin(self, axis: Any = ..., keepdim: Any = ..., dtype: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Where the smallest element first occurs along an axis, or in the flattened tensor.'
    def argsort(self, axis: Any = ..., descending: Any = ..., stable: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The positions that put an axis in order. Equal elements always keep theirs, and NaN is the largest.'
    def argwhere(self, *args: Any, **kwargs: Any) -> Tensor:
        'One row of indices for each element that is not zero.'
    def as_complex(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Complex numbers from a last axis that holds a real and an imaginary part.'
    def as_real(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The real and imaginary parts along a new last axis.'
    def as_strided(self, shape: Any = ..., stride: Any = ..., offset: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'A copy of the elements that lie `stride` elements apart along each axis, from `offset` bytes on.'
    def asin(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The inverse sine, in radians.'
    def asin_(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`asin`, with the result stored in `x`.'
    def asinh(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The inverse hyperbolic sine.'
    def asinh_(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`asinh`, with the result stored in `x`.'
    def assign(self, output: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'A copy of a tensor or of other data. If `output` is given, it becomes that copy.'
    def astype(self, dtype: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The elements as another dtype. A tensor that already has it is returned itself.'
    def atan(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The inverse tangent, in radians.'
    def atan2(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The angle whose tangent is `x / y`, in the right quadrant. Integers give float64.'
    def atan_(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`atan`, with the result stored in `x`.'
    def atanh(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The inverse hyperbolic tangent.'
    def atanh_(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`atanh`, with the result stored in `x`.'
    def atleast_1d(self, *args: Any, name: Any = ..., **kwargs: Any) -> Any:
        'Each input with at least one axis. Several inputs give a list.'
    def atleast_2d(self, *args: Any, name: Any = ..., **kwargs: Any) -> Any:
        'Each input with at least two axes; a vector becomes a row. Several inputs give a list.'
    def atleast_3d(self, *args: Any, name: Any = ..., **kwargs: Any) -> Any:
        'Each input with at least three axes; a matrix gains a last one. Several inputs give a list.'
    def backward(self, grad_tensor: Any = ..., retain_graph: Any = ..., create_graph: Any = ..., *args: Any, **kwargs: Any) -> None:
        "Add this tensor's gradient to the `grad` of every leaf that it depends on."
    def baddbmm(self, x: Any = ..., y: Any = ..., beta: Any = ..., alpha: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`beta * input + alpha * bmm(x, y)`.'
    def baddbmm_(self, x: Any = ..., y: Any = ..., beta: Any = ..., alpha: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`baddbmm`, with the result stored in `input`.'
    def bernoulli(self, p: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '1 with the probability in each element of `x`, or with probability `p`, and otherwise 0.'
    def bernoulli_(self, p: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Fill `x` with ones where a uniform draw falls below `p`, and zeros elsewhere.'
    def bfloat16(self, *args: Any, **kwargs: Any) -> Tensor:
        'The elements as bfloat16.'
    def bincount(self, weights: Any = ..., minlength: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'How often each of 0, 1, 2, ... occurs in a vector, or the total weight of its occurrences.'
    def bitwise_and(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The bits that both have, element by element.'
    def bitwise_and_(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`bitwise_and`, with the result stored in `x`.'
    def bitwise_invert(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Each element with its bits inverted.'
    def bitwise_invert_(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`bitwise_invert`, with the result stored in `x`.'
    def bitwise_left_shift(self, y: Any = ..., is_arithmetic: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`x << y`, which is the same whether arithmetic or logical.'
    def bitwise_left_shift_(self, y: Any = ..., is_arithmetic: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`bitwise_left_shift`, with the result stored in `x`.'
    def bitwise_not(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Each element with its bits inverted.'
    def bitwise_not_(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`bitwise_not`, with the result stored in `x`.'
    def bitwise_or(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The bits that either has, element by element.'
    def bitwise_or_(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`bitwise_or`, with the result stored in `x`.'
    def bitwise_right_shift(self, y: Any = ..., is_arithmetic: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`x >> y`. An arithmetic shift brings in copies of the sign bit, and a logical one zeros.'
    def bitwise_right_shift_(self, y: Any = ..., is_arithmetic: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`bitwise_right_shift`, with the result stored in `x`.'
    def bitwise_xor(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The bits that just one has, element by element.'
    def bitwise_xor_(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`bitwise_xor`, with the result stored in `x`.'
    def block_diag(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'A matrix with the inputs along its diagonal and zeros elsewhere.'
    def bmm(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The products of two equally long batches of matrices.'
    def bool(self, *args: Any, **kwargs: Any) -> Tensor:
        'The elements as bool.'
    def broadcast_tensors(self, name: Any = ..., *args: Any, **kwargs: Any) -> list[Tensor]:
        'The tensors, broadcast to one shape.'
    def broadcast_to(self, shape: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`x` broadcast to `shape`, in which -1 keeps a size.'
    def bucketize(self, sorted_sequence: Any = ..., out_int32: Any = ..., right: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        "The bucket of each element, given a sorted vector of the buckets' boundaries."
    def byte(self, *args: Any, **kwargs: Any) -> Tensor:
        'The elements as uint8.'
    def cartesian_prod(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'One row for each way to take an element from every vector. A single vector gives itself.'
    def cast(self, dtype: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The elements as another dtype. A tensor that already has it is returned itself.'
    def cast_(self, dtype: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`cast`, with the result stored in `x`.'
    def cat(self, axis: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The tensors joined along an axis that they have.'
    def cauchy_(self, loc: Any = ..., scale: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Fill `x` with Cauchy variates.'
    def cdist(self, y: Any = ..., p: Any = ..., compute_mode: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The distance from each row of `x` to each row of `y`. A matrix product is quicker, but less exact.'
    def cdouble(self, *args: Any, **kwargs: Any) -> Tensor:
        'The elements as complex128.'
    def ceil(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Round up.'
    def ceil_(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`ceil`, with the result stored in `x`.'
    def cfloat(self, *args: Any, **kwargs: Any) -> Tensor:
        'The elements as complex64.'
    def char(self, *args: Any, **kwargs: Any) -> Tensor:
        'The elements as int8.'
    def cholesky(self, upper: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The lower triangular `L` with `L @ L.H == x`, for a positive definite `x`; or with `upper`, `L.H`.'
    def cholesky_inverse(self, upper: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The inverse of the matrix whose Cholesky factor is `x`.'
    def cholesky_solve(self, y: Any = ..., upper: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The solution of `A @ out == x`, where `y` is the Cholesky factor of `A`.'
    def chunk(self, chunks: Any = ..., axis: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> list[Tensor]:
        '`x` cut into `chunks` equal parts.'
    def clamp(self, min: Any = ..., max: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Limit the elements to `[min, max]`. Either bound may be a number, a tensor or None.'
    def clamp_(self, min: Any = ..., max: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`clamp`, with the result stored in `x`.'
    def clear_grad(self, set_to_zero: Any = ..., *args: Any, **kwargs: Any) -> None:
        'Make `grad` zeros, or None. A gradient that is already None stays so.'
    def clear_gradient(self, set_to_zero: Any = ..., *args: Any, **kwargs: Any) -> None:
        'Make `grad` zeros, or None. A gradient that is already None stays so.'
    def clip(self, min: Any = ..., max: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Limit the elements to `[min, max]`. Either bound may be a number, a tensor or None.'
    def clip_(self, min: Any = ..., max: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`clip`, with the result stored in `x`.'
    def clone(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'A copy through which gradients flow.'
    def column_stack(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The tensors joined along their second axis, with vectors as columns.'
    def combinations(self, r: Any = ..., with_replacement: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'One row for each way to choose `r` elements of a vector, keeping their order.'
    def complex128(self, *args: Any, **kwargs: Any) -> Tensor:
        'The elements as complex128.'
    def complex64(self, *args: Any, **kwargs: Any) -> Tensor:
        'The elements as complex64.'
    def concat(self, axis: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The tensors joined along an axis that they have.'
    def concatenate(self, axis: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The tensors joined along an axis that they have.'
    def cond(self, p: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The condition number in a `matrix_norm`; by default that of order 2.'
    def conj(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The complex conjugate.'
    def contiguous(self, *args: Any, **kwargs: Any) -> Tensor:
        'The tensor itself, as every operation accepts any layout.'
    def copy_(self, other: Any = ..., blocking: Any = ..., non_blocking: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Replace the data by that of `other`, cast to this dtype. The tensor takes the shape of `other`.'
    def copysign(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The magnitude of `x` with the sign of `y`.'
    def copysign_(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`copysign`, with the result stored in `x`.'
    def corrcoef(self, rowvar: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        "Pearson's correlations of the rows, or of the columns."
    def cos(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The cosine of angles in radians.'
    def cos_(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`cos`, with the result stored in `x`.'
    def cosh(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The hyperbolic cosine.'
    def cosh_(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`cosh`, with the result stored in `x`.'
    def count_nonzero(self, axis: Any = ..., keepdim: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'How many elements are not zero.'
    def cov(self, rowvar: Any = ..., ddof: Any = ..., fweights: Any = ..., aweights: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The covariances of the rows, or of the columns. `fweights` count the observations and `aweights` weigh them.'
    def cpu(self, *args: Any, **kwargs: Any) -> Tensor:
        '`to` the CPU.'
    def crop(self, shape: Any = ..., offsets: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'A copy of the block of `shape` that starts at `offsets`. A size of -1 reaches to the end.'
    def cross(self, y: Any = ..., axis: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The cross product along an axis of length 3; by default the first such.'
    def cuda(self, device_id: Any = ..., blocking: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`to` a GPU, by default the current one.'
    def cummax(self, axis: Any = ..., dtype: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Any:
        'The largest element so far, and its last position.'
    def cummin(self, axis: Any = ..., dtype: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Any:
        'The smallest element so far, and its last position.'
    def cumprod(self, dim: Any = ..., dtype: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The running product, after a cast to `dtype`.'
    def cumprod_(self, dim: Any = ..., dtype: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`cumprod`, with the result stored in `x`.'
    def cumsum(self, axis: Any = ..., dtype: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The running sum, after a cast to `dtype`. By default integers add up as int64.'
    def cumsum_(self, axis: Any = ..., dtype: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`cumsum`, with the result stored in `x`.'
    def cumulative_trapezoid(self, x: Any = ..., dx: Any = ..., axis: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The running `trapezoid`.'
    data: Tensor
    def data_ptr(self, *args: Any, **kwargs: Any) -> builtins.int:
        'The address of the elements, in row-major order, to read them from. It holds until the tensor is next used.'
    def deg2rad(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Degrees as radians.'
    def dense_dim(self, *args: Any, **kwargs: Any) -> builtins.int:
        'How many axes are stored whole.'
    def detach(self, *args: Any, **kwargs: Any) -> Tensor:
        'A view that takes no part in gradients.'
    def detach_(self, *args: Any, **kwargs: Any) -> Tensor:
        'Cut the tensor off from the operations that made it.'
    device: builtins.str
    def diag(self, offset: Any = ..., padding_value: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        "A copy of a matrix's diagonal, or a square matrix with a vector on its diagonal."
    def diag_embed(self, offset: Any = ..., dim1: Any = ..., dim2: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Square matrices of zeros with the last axis of `input` on a diagonal.'
    def diagflat(self, offset: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'A square matrix of zeros with all the elements of `x` on a diagonal.'
    def diagonal(self, offset: Any = ..., axis1: Any = ..., axis2: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'A view of a diagonal of two axes, as the last axis.'
    def diagonal_scatter(self, y: Any = ..., offset: Any = ..., axis1: Any = ..., axis2: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'A copy of `x` with `y` in place of what `diagonal` would read.'
    def diff(self, n: Any = ..., axis: Any = ..., prepend: Any = ..., append: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The differences of neighbours, taken `n` times, after joining `prepend`, `x` and `append`.'
    def digamma(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The derivative of `lgamma`.'
    def digamma_(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`digamma`, with the result stored in `x`.'
    def dim(self, *args: Any, **kwargs: Any) -> builtins.int:
        'The number of axes.'
    def dist(self, y: Any = ..., p: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The p-norm of `x - y`.'
    def div(self, y: Any = ..., name: Any = ..., *args: Any, rounding_mode: Any = ..., **kwargs: Any) -> Tensor:
        '`x / y`, rounded towards zero if `rounding_mode` is "trunc", or down if it is "floor".'
    def div_(self, y: Any = ..., name: Any = ..., *args: Any, rounding_mode: Any = ..., **kwargs: Any) -> Tensor:
        '`div`, with the result stored in `x`.'
    def divide(self, y: Any = ..., name: Any = ..., *args: Any, rounding_mode: Any = ..., **kwargs: Any) -> Tensor:
        '`x / y`, rounded towards zero if `rounding_mode` is "trunc", or down if it is "floor".'
    def divide_(self, y: Any = ..., name: Any = ..., *args: Any, rounding_mode: Any = ..., **kwargs: Any) -> Tensor:
        '`divide`, with the result stored in `x`.'
    def dot(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The inner product of two vectors, or of each pair of rows of two matrices.'
    def double(self, *args: Any, **kwargs: Any) -> Tensor:
        'The elements as float64.'
    def dsplit(self, num_or_indices: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> list[Tensor]:
        '`tensor_split` along the third axis.'
    def dstack(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The tensors joined along their third axis.'
    def eig(self, name: Any = ..., *args: Any, **kwargs: Any) -> Any:
        'The complex eigenvalues and the right eigenvectors, as columns, of a square matrix.'
    def eigvals(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The eigenvalues that `eig` gives.'
    def eigvalsh(self, UPLO: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The eigenvalues that `eigh` gives.'
    def element_size(self, *args: Any, **kwargs: Any) -> builtins.int:
        'The bytes that one element takes.'
    def empty_like(self, dtype: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`empty` with the shape, and by default the dtype, of `x`.'
    def eq(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Whether `x == y`, element by element.'
    def equal(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Whether `x == y`, element by element.'
    def equal_(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`equal`, with the result stored in `x`.'
    def equal_all(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Whether the tensors have the same shape and elements, as a 0-d tensor.'
    def erf(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The error function.'
    def erf_(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`erf`, with the result stored in `x`.'
    def erfinv(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The inverse of the error function.'
    def erfinv_(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`erfinv`, with the result stored in `x`.'
    def exp(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'e to the power of each element.'
    def exp_(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`exp`, with the result stored in `x`.'
    def expand(self, shape: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`x` broadcast to `shape`, in which -1 keeps a size.'
    def expand_as(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`x` broadcast to the shape of `y`.'
    def expm1(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`exp(x) - 1`, accurate near zero.'
    def expm1_(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`expm1`, with the result stored in `x`.'
    def exponential_(self, lam: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Fill `x` with exponential variates of rate `lam`.'
    def fill_(self, value: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Set every element to `value`.'
    def fill_diagonal_(self, value: Any = ..., offset: Any = ..., wrap: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Set a diagonal to one value, in place. `wrap` starts it again below each square of a tall matrix.'
    def fill_diagonal_tensor(self, y: Any = ..., offset: Any = ..., dim1: Any = ..., dim2: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Another spelling of `diagonal_scatter`.'
    def fill_diagonal_tensor_(self, y: Any = ..., offset: Any = ..., dim1: Any = ..., dim2: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`fill_diagonal_tensor`, with the result stored in `x`.'
    def flatten(self, start_axis: Any = ..., stop_axis: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'A view with the axes from `start_axis` to `stop_axis` merged.'
    def flatten_(self, start_axis: Any = ..., stop_axis: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`flatten`, with the result stored in `x`.'
    def flip(self, axis: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The elements in reverse order along each of `axis`.'
    def float(self, *args: Any, **kwargs: Any) -> Tensor:
        'The elements as float32.'
    def float16(self, *args: Any, **kwargs: Any) -> Tensor:
        'The elements as float16.'
    def float32(self, *args: Any, **kwargs: Any) -> Tensor:
        'The elements as float32.'
    def float64(self, *args: Any, **kwargs: Any) -> Tensor:
        'The elements as float64.'
    def float8_e4m3fn(self, *args: Any, **kwargs: Any) -> Tensor:
        'The elements as float8_e4m3fn.'
    def float8_e5m2(self, *args: Any, **kwargs: Any) -> Tensor:
        'The elements as float8_e5m2.'
    def floor(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Round down.'
    def floor_(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`floor`, with the result stored in `x`.'
    def floor_divide(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`x / y`, rounded down.'
    def floor_divide_(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`floor_divide`, with the result stored in `x`.'
    def floor_mod(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`x % y`, which has the sign of `y`.'
    def floor_mod_(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`floor_mod`, with the result stored in `x`.'
    def fmax(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The larger element of each pair, preferring any number to NaN.'
    def fmin(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The smaller element of each pair, preferring any number to NaN.'
    def frac(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'What `trunc` takes away.'
    def frac_(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`frac`, with the result stored in `x`.'
    def frexp(self, name: Any = ..., *args: Any, **kwargs: Any) -> Any:
        'A mantissa of magnitude in [0.5, 1) and an exponent, such that `x == mantissa * 2 ** exponent`.'
    def full_like(self, fill_value: Any = ..., dtype: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`full` with the shape, and by default the dtype, of `x`.'
    def gammainc(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The regularized lower incomplete gamma function of shape `x`, integrated up to `y`.'
    def gammainc_(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`gammainc`, with the result stored in `x`.'
    def gammaincc(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`1 - gammainc(x, y)`, accurate when it is small.'
    def gammaincc_(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`gammaincc`, with the result stored in `x`.'
    def gammaln(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        "The logarithm of the gamma function's magnitude."
    def gammaln_(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`gammaln`, with the result stored in `x`.'
    def gather(self, index: Any = ..., axis: Any = ..., name: Any = ..., *args: Any, dim: Any = ..., **kwargs: Any) -> Tensor:
        'The slices at `index` along an axis. Called as `gather(x, dim, index)`, it picks single elements instead.'
    def gather_nd(self, index: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The slices of `x` whose leading indices are the last axis of `index`.'
    def gcd(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The greatest common divisor.'
    def gcd_(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`gcd`, with the result stored in `x`.'
    def ge(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Whether `x >= y`, element by element.'
    def geometric_(self, probs: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Fill `x` with the numbers of trials up to a first success.'
    def ger(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The matrix of products of each element of `x` with each of `y`.'
    def get_device(self, *args: Any, **kwargs: Any) -> builtins.int:
        'The number of the GPU that holds the data, or -1.'
    def get_strides(self, *args: Any, **kwargs: Any) -> list[builtins.int]:
        '`strides`.'
    def get_tensor(self, *args: Any, **kwargs: Any) -> Any:
        'A handle through which NumPy arrays are read from the tensor and stored in it.'
    grad: Any
    grad_: Any
    grad_edge: Any
    grad_fn: Any
    grad_presence: Any
    grad_slot: Any
    def gradient(self, *args: Any, **kwargs: Any) -> Any:
        '`grad` as an array.'
    def greater(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Whether `x > y`, element by element.'
    def greater_equal(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Whether `x >= y`, element by element.'
    def greater_equal_(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`greater_equal`, with the result stored in `x`.'
    def greater_than(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Whether `x > y`, element by element.'
    def greater_than_(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`greater_than`, with the result stored in `x`.'
    def gt(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Whether `x > y`, element by element.'
    def half(self, *args: Any, **kwargs: Any) -> Tensor:
        'The elements as float16.'
    def heaviside(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '1 where `x` is positive, `y` where it is zero, and 0 elsewhere.'
    def histogram(self, bins: Any = ..., min: Any = ..., max: Any = ..., weight: Any = ..., density: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'How many elements fall in each of `bins` equal bins from `min` to `max`, or over their range if these agree.'
    def histogram_bin_edges(self, bins: Any = ..., min: Any = ..., max: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        "The edges of `bins` equal bins from `min` to `max`, or over the data's range if both are zero."
    def histogramdd(self, bins: Any = ..., ranges: Any = ..., density: Any = ..., weights: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Any:
        'A histogram of points, whose coordinates lie along the last axis, and its edges.'
    def householder_product(self, tau: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The first columns of the product of the reflections stored below the diagonal of `x`, with scales `tau`.'
    def hsplit(self, num_or_indices: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> list[Tensor]:
        '`tensor_split` along the second axis, or along a vector.'
    def hstack(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The tensors joined along their second axis, or vectors end to end.'
    def hypot(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`sqrt(x * x + y * y)`, without overflow.'
    def hypot_(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`hypot`, with the result stored in `x`.'
    def i0(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The modified Bessel function of order 0.'
    def i0_(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`i0`, with the result stored in `x`.'
    def i0e(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`i0(x) * exp(-abs(x))`, without overflow.'
    def i1(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The modified Bessel function of order 1.'
    def i1e(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`i1(x) * exp(-abs(x))`, without overflow.'
    def imag(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The imaginary parts.'
    def increment(self, value: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Add `value` to a tensor of one element, in place.'
    def index_add(self, index: Any = ..., axis: Any = ..., value: Any = ..., alpha: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`x` with `alpha * value` added to the slices at `index`. The axis may also come before the index.'
    def index_add_(self, index: Any = ..., axis: Any = ..., value: Any = ..., alpha: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`index_add`, with the result stored in `x`.'
    def index_fill(self, index: Any = ..., axis: Any = ..., value: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`x` with the slices at `index` along an axis set to one value.'
    def index_fill_(self, index: Any = ..., axis: Any = ..., value: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`index_fill`, with the result stored in `x`.'
    def index_put(self, indices: Any = ..., value: Any = ..., accumulate: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'What `x` would be after `x[indices] = value`, or with `accumulate` after adding there.'
    def index_put_(self, indices: Any = ..., value: Any = ..., accumulate: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`index_put`, with the result stored in `x`.'
    def index_sample(self, index: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'From each row of a matrix, the elements that the same row of `index` names.'
    def index_select(self, index: Any = ..., axis: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The slices at `index` along an axis. The axis may also come before the index.'
    def inner(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The inner product of every line of `x` with every line of `y`, along their last axes.'
    inplace_version: builtins.int
    def int(self, *args: Any, **kwargs: Any) -> Tensor:
        'The elements as int32.'
    def int16(self, *args: Any, **kwargs: Any) -> Tensor:
        'The elements as int16.'
    def int32(self, *args: Any, **kwargs: Any) -> Tensor:
        'The elements as int32.'
    def int64(self, *args: Any, **kwargs: Any) -> Tensor:
        'The elements as int64.'
    def int8(self, *args: Any, **kwargs: Any) -> Tensor:
        'The elements as int8.'
    def inverse(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The inverse. A singular matrix raises ValueError.'
    def is_complex(self, *args: Any, **kwargs: Any) -> builtins.bool:
        'Whether the elements are complex numbers.'
    def is_contiguous(self, *args: Any, **kwargs: Any) -> builtins.bool:
        "True: a tensor's layout is the compiler's choice, and every operation accepts any."
    is_cpu: builtins.bool
    is_cuda: builtins.bool
    def is_dense(self, *args: Any, **kwargs: Any) -> builtins.bool:
        'Whether every element is stored.'
    def is_dist(self, *args: Any, **kwargs: Any) -> builtins.bool:
        'Whether it is spread over the ranks of a `process_mesh`.'
    def is_empty(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Whether there are no elements, as a 0-d tensor.'
    def is_floating_point(self, *args: Any, **kwargs: Any) -> builtins.bool:
        'Whether the elements are real floating-point numbers.'
    def is_integer(self, *args: Any, **kwargs: Any) -> builtins.bool:
        'Whether the elements are integers.'
    def is_same_shape(self, y: Any = ..., *args: Any, **kwargs: Any) -> builtins.bool:
        "Whether `y` has this tensor's shape."
    def is_selected_rows(self, *args: Any, **kwargs: Any) -> builtins.bool:
        'False: a gradient that has only some rows acts as a dense tensor.'
    def is_sparse(self, *args: Any, **kwargs: Any) -> builtins.bool:
        'Whether only some elements are stored.'
    def is_sparse_coo(self, *args: Any, **kwargs: Any) -> builtins.bool:
        'Whether it is a list of coordinates and values.'
    def is_sparse_csr(self, *args: Any, **kwargs: Any) -> builtins.bool:
        'Whether it is in compressed rows.'
    def is_tensor(self, *args: Any, **kwargs: Any) -> builtins.bool:
        'Whether `x` is a Tensor.'
    def isclose(self, y: Any = ..., rtol: Any = ..., atol: Any = ..., equal_nan: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Whether `|x - y| <= atol + rtol * |y|`, element by element. An infinity is close only to itself.'
    def isfinite(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Which elements are neither infinite nor NaN.'
    def isin(self, test_x: Any = ..., assume_unique: Any = ..., invert: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Which elements occur in `test_x`. `assume_unique` is a promise that the search does not need.'
    def isinf(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Which elements are infinite.'
    def isnan(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Which elements are NaN.'
    def isneginf(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Which elements are negative infinity.'
    def isposinf(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Which elements are positive infinity.'
    def isreal(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Which elements have no imaginary part.'
    def istft(self, *args: Any, **kwargs: Any) -> Any:
        '`signal.istft` of this tensor.'
    itemsize: builtins.int
    def kron(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The Kronecker product: a copy of `y` scaled by each element of `x`.'
    def kthvalue(self, k: Any = ..., axis: Any = ..., keepdim: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Any:
        'The `k`-th smallest element along an axis, counted from 1, and its position.'
    layout: Any
    def lcm(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The least common multiple.'
    def lcm_(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`lcm`, with the result stored in `x`.'
    def ldexp(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`x * 2 ** y`.'
    def ldexp_(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`ldexp`, with the result stored in `x`.'
    def le(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Whether `x <= y`, element by element.'
    def lerp(self, y: Any = ..., weight: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The point that lies `weight` of the way from `x` to `y`.'
    def lerp_(self, y: Any = ..., weight: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`lerp`, with the result stored in `x`.'
    def less(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Whether `x < y`, element by element.'
    def less_(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`less`, with the result stored in `x`.'
    def less_equal(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Whether `x <= y`, element by element.'
    def less_equal_(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`less_equal`, with the result stored in `x`.'
    def less_than(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Whether `x < y`, element by element.'
    def less_than_(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`less_than`, with the result stored in `x`.'
    def lgamma(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        "The logarithm of the gamma function's magnitude."
    def lgamma_(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`lgamma`, with the result stored in `x`.'
    def log(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The natural logarithm.'
    def log10(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The logarithm to base 10.'
    def log10_(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`log10`, with the result stored in `x`.'
    def log1p(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`log(1 + x)`, accurate near zero.'
    def log1p_(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`log1p`, with the result stored in `x`.'
    def log2(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The logarithm to base 2.'
    def log2_(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`log2`, with the result stored in `x`.'
    def log_(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`log`, with the result stored in `x`.'
    def log_normal_(self, mean: Any = ..., std: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Fill `x` as `log_normal` would.'
    def logaddexp(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`log(exp(x) + exp(y))`, without overflow.'
    def logcumsumexp(self, axis: Any = ..., dtype: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`log(cumsum(exp(x)))`, without overflow.'
    def logical_and(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Whether neither is zero, element by element.'
    def logical_and_(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`logical_and`, with the result stored in `x`.'
    def logical_not(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Whether each element is zero.'
    def logical_not_(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`logical_not`, with the result stored in `x`.'
    def logical_or(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Whether either is not zero, element by element.'
    def logical_or_(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`logical_or`, with the result stored in `x`.'
    def logical_xor(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Whether just one is zero, element by element.'
    def logical_xor_(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`logical_xor`, with the result stored in `x`.'
    def logit(self, eps: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The inverse of `sigmoid`. With `eps`, `x` is first limited to `[eps, 1 - eps]`.'
    def logit_(self, eps: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`logit`, with the result stored in `x`.'
    def logsumexp(self, axis: Any = ..., keepdim: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`log(sum(exp(x)))`, without overflow.'
    def long(self, *args: Any, **kwargs: Any) -> Tensor:
        'The elements as int64.'
    def lstsq(self, y: Any = ..., rcond: Any = ..., driver: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Any:
        'The shortest least-squares solution of `x @ out == y`, its squared residuals, the rank and the singular values.'
    def lt(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Whether `x < y`, element by element.'
    def lu(self, pivot: Any = ..., get_infos: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Any:
        'Both LU factors in one matrix and the pivot rows, from 1. `get_infos` adds where the first zero pivot is.'
    def lu_unpack(self, y: Any = ..., unpack_ludata: Any = ..., unpack_pivots: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Any:
        '`P`, `L` and `U` from the results of `lu`. Those not asked for are None.'
    mT: Tensor
    def masked_fill(self, mask: Any = ..., value: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`x` with `value` wherever `mask` is true.'
    def masked_fill_(self, mask: Any = ..., value: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`masked_fill`, with the result stored in `x`.'
    def masked_scatter(self, mask: Any = ..., value: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`x` with the elements of `value`, in order, wherever `mask` is true.'
    def masked_scatter_(self, mask: Any = ..., value: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`masked_scatter`, with the result stored in `x`.'
    def masked_select(self, mask: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'A vector of the elements at which `mask` is true. The two broadcast against each other.'
    def matmul(self, y: Any = ..., transpose_x: Any = ..., transpose_y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The matrix product over the last two axes; the others broadcast. A vector acts as a row or a column.'
    def matrix_power(self, n: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The product of `n` copies of a square matrix, or of its inverse if `n` is negative.'
    def matrix_transpose(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'A view with the last two axes exchanged.'
    def max(self, axis: Any = ..., keepdim: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The largest element, or NaN if there is one. Ties share the gradient.'
    def maximum(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The larger element of each pair, or NaN if either is.'
    def mean(self, axis: Any = ..., keepdim: Any = ..., name: Any = ..., *args: Any, dtype: Any = ..., **kwargs: Any) -> Tensor:
        'The mean, after a cast to `dtype`. That of integers is rounded towards zero; that of bools is `any`.'
    def median(self, axis: Any = ..., keepdim: Any = ..., mode: Any = ..., name: Any = ..., *args: Any, input: Any = ..., dim: Any = ..., **kwargs: Any) -> Any:
        'The median. Mode "min" takes the lower of two middle elements and, along an axis, also gives its position.'
    def min(self, axis: Any = ..., keepdim: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The smallest element, or NaN if there is one. Ties share the gradient.'
    def minimum(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The smaller element of each pair, or NaN if either is.'
    def mm(self, mat2: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`input @ mat2`.'
    def mod(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`x % y`, which has the sign of `y`.'
    def mod_(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`mod`, with the result stored in `x`.'
    def mode(self, axis: Any = ..., keepdim: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Any:
        'The commonest element along an axis, and where it last occurs. Of equally common ones, the smallest.'
    def moveaxis(self, source: Any = ..., destination: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'A view with some axes moved, and the others in their old order.'
    def msort(self, *args: Any, **kwargs: Any) -> Tensor:
        '`sort` along the first axis.'
    def mul(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`x * y`.'
    def mul_(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`mul`, with the result stored in `x`.'
    def multi_dot(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The product of a chain of matrices, in the cheapest order. The first and the last may be vectors.'
    def multigammaln(self, p: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The logarithm of the multivariate gamma function of dimension `p`.'
    def multigammaln_(self, p: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`multigammaln`, with the result stored in `x`.'
    def multinomial(self, num_samples: Any = ..., replacement: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Positions along the last axis, drawn in proportion to the weights there.'
    def multiplex(self, index: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Row `i` of `inputs[index[i]]`, for each `i`.'
    def multiply(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`x * y`.'
    def multiply_(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`multiply`, with the result stored in `x`.'
    def mv(self, vec: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The product of a matrix and a vector.'
    name: Any
    def nan_to_num(self, nan: Any = ..., posinf: Any = ..., neginf: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Replace NaN and the infinities, the latter by default with the extreme finite values.'
    def nan_to_num_(self, nan: Any = ..., posinf: Any = ..., neginf: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`nan_to_num`, with the result stored in `x`.'
    def nanmean(self, axis: Any = ..., keepdim: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The mean of the elements that are not NaN.'
    def nanmedian(self, axis: Any = ..., keepdim: Any = ..., mode: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Any:
        'The `median` of the elements that are not NaN.'
    def nanquantile(self, q: Any = ..., axis: Any = ..., keepdim: Any = ..., interpolation: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The `quantile` of the elements that are not NaN.'
    def nansum(self, axis: Any = ..., dtype: Any = ..., keepdim: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The sum of the elements that are not NaN.'
    def narrow(self, dim: Any = ..., start: Any = ..., length: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'A view of `length` elements from `start` along one axis.'
    def ndimension(self, *args: Any, **kwargs: Any) -> builtins.int:
        'The number of axes.'
    def ne(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Whether `x != y`, element by element.'
    def neg(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`-x`.'
    def neg_(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`neg`, with the result stored in `x`.'
    def negative(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`-x`.'
    def new_empty(self, size: Any = ..., *args: Any, dtype: Any = ..., **kwargs: Any) -> Tensor:
        "`zeros`, by default with this tensor's dtype."
    def new_full(self, size: Any = ..., fill_value: Any = ..., *args: Any, dtype: Any = ..., **kwargs: Any) -> Tensor:
        "`full`, by default with this tensor's dtype."
    def new_ones(self, size: Any = ..., *args: Any, dtype: Any = ..., **kwargs: Any) -> Tensor:
        "`ones`, by default with this tensor's dtype."
    def new_zeros(self, size: Any = ..., *args: Any, dtype: Any = ..., **kwargs: Any) -> Tensor:
        "`zeros`, by default with this tensor's dtype."
    def nextafter(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The number of this dtype that comes next after `x`, going towards `y`.'
    def nonzero(self, as_tuple: Any = ..., *args: Any, **kwargs: Any) -> Any:
        'The indices of the elements that are not zero: one row for each, or one vector for each axis.'
    def norm(self, p: Any = ..., axis: Any = ..., keepdim: Any = ..., out: Any = ..., dtype: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`matrix_norm` if two axes are given, and otherwise `vector_norm`. In both, the default order is 2.'
    def normal_(self, mean: Any = ..., std: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Fill `x` as `normal` would.'
    def not_equal(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Whether `x != y`, element by element.'
    def not_equal_(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`not_equal`, with the result stored in `x`.'
    num_shard: Any
    def numel(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The number of elements, as a 0-d tensor.'
    def ones_like(self, dtype: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`ones` with the shape, and by default the dtype, of `x`.'
    def ormqr(self, tau: Any = ..., y: Any = ..., left: Any = ..., transpose: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`Q @ y`, or `y @ Q`, for the whole `Q` of `householder_product`. `transpose` takes `Q.H` instead.'
    def outer(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The matrix of products of each element of `x` with each of `y`.'
    parked_edge: Any
    def pca_lowrank(self, q: Any = ..., center: Any = ..., niter: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Any:
        '`svd_lowrank` of rows from which their mean was taken. The columns of `V` are the principal directions.'
    def pdist(self, p: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The distance between each pair of rows of a matrix, in the order (0, 1), (0, 2), ...'
    def permute(self, dims: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'A view whose axes are those that `dims` lists.'
    persistable: builtins.bool
    def pin_memory(self, blocking: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Raises ValueError, as XLA stages its own transfers.'
    def pinv(self, rcond: Any = ..., hermitian: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The pseudo-inverse. Singular values up to `rcond` times the largest count as zero.'
    place: Place
    placements: Any
    def poisson(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Poisson counts with these means.'
    def polar(self, angle: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Complex numbers from their magnitudes and angles.'
    def polygamma(self, n: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The `n`th derivative of `digamma`.'
    def polygamma_(self, n: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`polygamma`, with the result stored in `x`.'
    def positive(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`+x`, which is `x` itself.'
    possible_aliases: Any
    def pow(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`x ** y`.'
    def pow_(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`pow`, with the result stored in `x`.'
    process_mesh: Any
    def prod(self, axis: Any = ..., keepdim: Any = ..., dtype: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The product, after a cast to `dtype`.'
    def put_along_axis(self, indices: Any = ..., values: Any = ..., axis: Any = ..., reduce: Any = ..., include_self: Any = ..., broadcast: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`arr` with the elements that `take_along_axis` would read replaced by, or combined with, `values`.'
    def put_along_axis_(self, indices: Any = ..., values: Any = ..., axis: Any = ..., reduce: Any = ..., include_self: Any = ..., broadcast: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`put_along_axis`, with the result stored in `arr`.'
    def qr(self, mode: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Any:
        'Orthonormal columns and an upper triangle whose product is `x`. Mode "r" gives only the triangle.'
    def quantile(self, q: Any = ..., axis: Any = ..., keepdim: Any = ..., interpolation: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The value below which a fraction `q` of the elements lie. Several fractions give a new first axis.'
    def rad2deg(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Radians as degrees.'
    def rand_like(self, name: Any = ..., *args: Any, dtype: Any = ..., **kwargs: Any) -> Tensor:
        "`rand`, with another tensor's shape and dtype."
    def randint_like(self, low: Any = ..., high: Any = ..., dtype: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        "`randint`, with another tensor's shape and dtype."
    def randn_like(self, dtype: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        "`randn`, with another tensor's shape and dtype."
    def random_(self, from_: Any = ..., to: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Fill `x` with uniform integers in `[from_, to)`; by default, up to the largest that its dtype counts to.'
    def rank(self, *args: Any, **kwargs: Any) -> Tensor:
        'The number of axes, as a 0-d tensor.'
    def ravel(self, *args: Any, **kwargs: Any) -> Tensor:
        'A view with one axis.'
    def real(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The real parts.'
    def reciprocal(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`1 / x`.'
    def reciprocal_(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`reciprocal`, with the result stored in `x`.'
    def reconstruct_from_(self, other: Any = ..., *args: Any, **kwargs: Any) -> None:
        'Become what `other` is, with its shape, dtype and place on the tape.'
    def reduce_as(self, target: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Sum `x` down to the shape of `target`, which must broadcast to it.'
    def register_hook(self, hook: Any = ..., *args: Any, **kwargs: Any) -> Any:
        "Call `hook` with the tensor's gradient whenever that is computed. What it returns replaces the gradient."
    def remainder(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`x % y`, which has the sign of `y`.'
    def remainder_(self, y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`remainder`, with the result stored in `x`.'
    def renorm(self, p: Any = ..., axis: Any = ..., max_norm: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Scale down each slice along `axis` whose p-norm exceeds `max_norm`.'
    def renorm_(self, p: Any = ..., axis: Any = ..., max_norm: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`renorm`, with the result stored in `x`.'
    def repeat(self, repeats: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`tile`.'
    def repeat_interleave(self, repeats: Any = ..., axis: Any = ..., name: Any = ..., *args: Any, output_size: Any = ..., **kwargs: Any) -> Tensor:
        'Each slice along an axis repeated in place: all equally often, or as often as a vector says.'
    requires_grad: builtins.bool
    def requires_grad_(self, requires_grad: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Set `requires_grad`, and return the tensor.'
    def reshape(self, shape: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'A view with another shape. One size may be -1, to be inferred; a 0 keeps the size of that axis.'
    def reshape_(self, shape: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`reshape`, with the result stored in `x`.'
    def resize_(self, shape: Any = ..., fill_zero: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Give `x` a shape of any size, in place. It keeps its first elements, and new ones are always zeros.'
    def retain_grads(self, *args: Any, **kwargs: Any) -> None:
        'Keep the gradient in `grad` although the tensor is not a leaf.'
    def reverse(self, axis: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The elements in reverse order along each of `axis`.'
    def roll(self, shifts: Any = ..., axis: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The elements moved along axes, with those that fall off the end coming first. No axis means all, in order.'
    def rot90(self, k: Any = ..., axes: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`x` turned by `k` right angles, from the first of two axes towards the second.'
    def round(self, decimals: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Round to a number of decimals. Halves go to the even neighbour, and integers stay as they are.'
    def round_(self, decimals: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`round`, with the result stored in `x`.'
    def row_stack(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The tensors joined along their first axis, with vectors as rows.'
    def rsqrt(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`1 / sqrt(x)`.'
    def rsqrt_(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`rsqrt`, with the result stored in `x`.'
    def scale(self, scale: Any = ..., bias: Any = ..., bias_after_scale: Any = ..., act: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`x * scale + bias`, or `(x + bias) * scale`, in the dtype of `x`.'
    def scale_(self, scale: Any = ..., bias: Any = ..., bias_after_scale: Any = ..., act: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`scale`, with the result stored in `x`.'
    def scatter(self, index: Any = ..., updates: Any = ..., overwrite: Any = ..., name: Any = ..., *args: Any, dim: Any = ..., src: Any = ..., value: Any = ..., reduce: Any = ..., **kwargs: Any) -> Tensor:
        '`x` with the rows at `index` replaced: by the last update for each, or without `overwrite` by their sum.'
    def scatter_(self, index: Any = ..., updates: Any = ..., overwrite: Any = ..., name: Any = ..., *args: Any, dim: Any = ..., src: Any = ..., value: Any = ..., reduce: Any = ..., **kwargs: Any) -> Tensor:
        '`scatter`, with the result stored in `x`.'
    def scatter_add(self, dim: Any = ..., index: Any = ..., src: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`input` with each element of `src` added at the place that `index` names along `dim`.'
    def scatter_add_(self, dim: Any = ..., index: Any = ..., src: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`scatter_add`, with the result stored in `input`.'
    def scatter_nd(self, updates: Any = ..., shape: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`scatter_nd_add` on zeros of `shape`.'
    def scatter_nd_add(self, index: Any = ..., updates: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`x` with `updates` added to the slices that `gather_nd` would read.'
    def scatter_reduce(self, dim: Any = ..., index: Any = ..., src: Any = ..., reduce: Any = ..., *args: Any, include_self: Any = ..., **kwargs: Any) -> Tensor:
        '`scatter_add` with a choice of reduction: sum, prod, mean, amax or amin.'
    def searchsorted(self, values: Any = ..., out_int32: Any = ..., right: Any = ..., name: Any = ..., *args: Any, side: Any = ..., sorter: Any = ..., **kwargs: Any) -> Tensor:
        'Where along the last, sorted axis each value belongs: before equal elements, or with `right` after them.'
    def select_scatter(self, values: Any = ..., axis: Any = ..., index: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'A copy of `x` with `values` in place of one slice along an axis.'
    def set_(self, source: Any = ..., shape: Any = ..., stride: Any = ..., offset: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Make `x` a copy of what `as_strided` reads from `source`, or empty if there is none.'
    def set_value(self, value: Any = ..., *args: Any, **kwargs: Any) -> None:
        'Replace the data by an array or tensor of the same shape and dtype, unseen by the tape.'
    def sgn(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '-1, 0 or 1; for a complex number, its direction.'
    def shard_index(self, index_num: Any = ..., nshards: Any = ..., shard_id: Any = ..., ignore_value: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Indices counted from the start of one of `nshards` equal shards; `ignore_value` for those outside it.'
    def short(self, *args: Any, **kwargs: Any) -> Tensor:
        'The elements as int16.'
    def sigmoid(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`1 / (1 + exp(-x))`.'
    def sigmoid_(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`sigmoid`, with the result stored in `x`.'
    def sign(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '-1, 0 or 1; for a complex number, its direction.'
    def sign_(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`sign`, with the result stored in `x`.'
    def signbit(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Which elements have their sign bit set, as -0.0 does.'
    def sin(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The sine of angles in radians.'
    def sin_(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`sin`, with the result stored in `x`.'
    def sinc(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`sin(pi * x) / (pi * x)`, and 1 at zero.'
    def sinc_(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`sinc`, with the result stored in `x`.'
    def sinh(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The hyperbolic sine.'
    def sinh_(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`sinh`, with the result stored in `x`.'
    def slice(self, axes: Any = ..., starts: Any = ..., ends: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        "A view from `starts` up to `ends` along `axes`. Bounds are clamped, as in Python's slices."
    def slice_scatter(self, value: Any = ..., axes: Any = ..., starts: Any = ..., ends: Any = ..., strides: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'A copy of `x` with `value` in place of a strided slice.'
    def slogdet(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        "The determinant's sign and the logarithm of its magnitude, stacked along a new first axis."
    def softmax(self, *args: Any, **kwargs: Any) -> Any:
        '`nn.functional.softmax` of this tensor.'
    def solve(self, y: Any = ..., left: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The solution of `x @ out == y`, or if not `left` of `out @ x == y`. `y` may hold vectors.'
    def sort(self, axis: Any = ..., descending: Any = ..., stable: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The elements in order along an axis. NaN is the largest.'
    def sparse_dim(self, *args: Any, **kwargs: Any) -> builtins.int:
        'How many leading axes are indexed by coordinates.'
    def split(self, num_or_sections: Any = ..., axis: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> list[Tensor]:
        '`x` cut into a number of equal parts, or into parts of listed sizes, of which one may be -1.'
    def split_with_sizes(self, split_sizes: Any = ..., dim: Any = ..., *args: Any, **kwargs: Any) -> list[Tensor]:
        '`x` cut into parts of listed sizes.'
    def sqrt(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The square root.'
    def sqrt_(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`sqrt`, with the result stored in `x`.'
    def square(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`x * x`.'
    def square_(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`square`, with the result stored in `x`.'
    def squeeze(self, axis: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'A view without the axes of size 1: all of them, or those among `axis`.'
    def squeeze_(self, axis: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`squeeze`, with the result stored in `x`.'
    def stack(self, axis: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Tensors of one shape, joined along a new axis.'
    def standard_gamma(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Gamma variates with these shape parameters, and scale 1.'
    def stanh(self, scale_a: Any = ..., scale_b: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`scale_b * tanh(scale_a * x)`.'
    def std(self, axis: Any = ..., unbiased: Any = ..., keepdim: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The square root of `var`.'
    def stft(self, *args: Any, **kwargs: Any) -> Any:
        '`signal.stft` of this tensor.'
    def stride(self, dim: Any = ..., *args: Any, **kwargs: Any) -> Any:
        '`strides`, or that of one axis.'
    def strided_slice(self, axes: Any = ..., starts: Any = ..., ends: Any = ..., strides: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`slice`, with a step along each axis.'
    strides: list[builtins.int]
    def sub(self, y: Any = ..., name: Any = ..., *args: Any, alpha: Any = ..., **kwargs: Any) -> Tensor:
        '`x - alpha * y`.'
    def sub_(self, y: Any = ..., name: Any = ..., *args: Any, alpha: Any = ..., **kwargs: Any) -> Tensor:
        '`sub`, with the result stored in `x`.'
    def subtract(self, y: Any = ..., name: Any = ..., *args: Any, alpha: Any = ..., **kwargs: Any) -> Tensor:
        '`x - alpha * y`.'
    def subtract_(self, y: Any = ..., name: Any = ..., *args: Any, alpha: Any = ..., **kwargs: Any) -> Tensor:
        '`subtract`, with the result stored in `x`.'
    def sum(self, axis: Any = ..., dtype: Any = ..., keepdim: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The sum, after a cast to `dtype`. By default bool and int32 add up as int64.'
    def svd_lowrank(self, q: Any = ..., niter: Any = ..., M: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Any:
        '`U`, `S` and `V` of about the `q` largest singular values of `x - M`, by randomized subspace iteration.'
    def swapaxes(self, axis0: Any = ..., axis1: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'A view with two axes exchanged.'
    def swapdims(self, axis0: Any = ..., axis1: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'A view with two axes exchanged.'
    def t(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The transpose of a tensor of at most two dimensions.'
    def t_(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`t`, with the result stored in `input`.'
    def take(self, index: Any = ..., mode: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Elements of the flattened tensor. An index out of range raises, or with mode "wrap" or "clip" is brought in.'
    def take_along_axis(self, indices: Any = ..., axis: Any = ..., broadcast: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        "For each index, the element that it names along `axis`, at the index's own place along the other axes."
    def take_along_dim(self, indices: Any = ..., axis: Any = ..., broadcast: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        "For each index, the element that it names along `axis`, at the index's own place along the other axes."
    def tan(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The tangent of angles in radians.'
    def tan_(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`tan`, with the result stored in `x`.'
    def tanh(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The hyperbolic tangent.'
    def tanh_(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`tanh`, with the result stored in `x`.'
    def tensor_split(self, num_or_indices: Any = ..., axis: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> list[Tensor]:
        'Views of `x`, cut into a number of nearly equal parts or at listed positions.'
    def tensordot(self, y: Any = ..., axes: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Sum products over the last `axes` axes of `x` and the first of `y`, or over two lists of axes.'
    def tile(self, repeat_times: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The whole of `x`, repeated along each of its last axes.'
    def to(self, *args: Any, **kwargs: Any) -> Tensor:
        'The tensor with a dtype, on a device, or with both as another tensor has them.'
    def to_dense(self, *args: Any, **kwargs: Any) -> Tensor:
        'The tensor with every element stored.'
    def to_dlpack(self, *args: Any, **kwargs: Any) -> Any:
        "A DLPack capsule that shares the tensor's memory."
    def to_sparse_coo(self, *args: Any, **kwargs: Any) -> Any:
        '`sparse.storage.to_sparse_coo` of this tensor.'
    def to_sparse_csr(self, *args: Any, **kwargs: Any) -> Tensor:
        'A matrix, or a batch of them, in compressed rows.'
    def top_p_sampling(self, ps: Any = ..., threshold: Any = ..., topp_seed: Any = ..., seed: Any = ..., k: Any = ..., mode: Any = ..., return_top: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Any:
        'For each row of probabilities, one of the likeliest that together reach `ps`, and its position.'
    def topk(self, k: Any = ..., axis: Any = ..., largest: Any = ..., sorted: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Any:
        'The `k` largest or smallest elements along an axis, always in order, and their positions.'
    def trace(self, offset: Any = ..., axis1: Any = ..., axis2: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The sum along a diagonal, `offset` above the main one, of two axes.'
    def transpose(self, perm: Any = ..., name: Any = ..., *args: Any, dim0: Any = ..., dim1: Any = ..., **kwargs: Any) -> Tensor:
        'A view whose axes are those that `perm` lists. Given two integers instead, it exchanges those axes.'
    def transpose_(self, perm: Any = ..., name: Any = ..., *args: Any, dim0: Any = ..., dim1: Any = ..., **kwargs: Any) -> Tensor:
        '`transpose`, with the result stored in `x`.'
    def trapezoid(self, x: Any = ..., dx: Any = ..., axis: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The integral, by the trapezoidal rule, of samples at the points `x` or `dx` apart.'
    def tril(self, diagonal: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The matrices in the last two axes, with zeros above a diagonal.'
    def tril_(self, diagonal: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`tril`, with the result stored in `x`.'
    def triu(self, diagonal: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The matrices in the last two axes, with zeros below a diagonal.'
    def triu_(self, diagonal: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`triu`, with the result stored in `x`.'
    def true_divide(self, y: Any = ..., name: Any = ..., *args: Any, rounding_mode: Any = ..., **kwargs: Any) -> Tensor:
        '`x / y`, rounded towards zero if `rounding_mode` is "trunc", or down if it is "floor".'
    def trunc(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Round towards zero.'
    def trunc_(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`trunc`, with the result stored in `input`.'
    def type_as(self, other: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The elements as the dtype of `other`.'
    def uint16(self, *args: Any, **kwargs: Any) -> Tensor:
        'The elements as uint16.'
    def uint32(self, *args: Any, **kwargs: Any) -> Tensor:
        'The elements as uint32.'
    def uint64(self, *args: Any, **kwargs: Any) -> Tensor:
        'The elements as uint64.'
    def uint8(self, *args: Any, **kwargs: Any) -> Tensor:
        'The elements as uint8.'
    def unbind(self, axis: Any = ..., *args: Any, **kwargs: Any) -> list[Tensor]:
        'A view of each slice along an axis, without that axis.'
    def unflatten(self, axis: Any = ..., shape: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'A view with one axis split into `shape`, which may hold a -1.'
    def unfold(self, axis: Any = ..., size: Any = ..., step: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'A copy of the windows of `size` that start `step` apart along an axis. Their elements form a new last axis.'
    def uniform_(self, min: Any = ..., max: Any = ..., seed: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Fill `x` as `uniform` would.'
    def unique(self, return_index: Any = ..., return_inverse: Any = ..., return_counts: Any = ..., axis: Any = ..., dtype: Any = ..., sorted: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Any:
        'The distinct elements, or slices along an axis, always in order.'
    def unique_consecutive(self, return_inverse: Any = ..., return_counts: Any = ..., axis: Any = ..., dtype: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Any:
        '`unique`, but merging only equal neighbours.'
    def unsqueeze(self, axis: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'A view with an axis of size 1 inserted at each of `axis` in turn.'
    def unsqueeze_(self, axis: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`unsqueeze`, with the result stored in `x`.'
    def unstack(self, axis: Any = ..., num: Any = ..., *args: Any, **kwargs: Any) -> list[Tensor]:
        'A copy of each slice along an axis, without that axis. `num` is how many there must be.'
    def value(self, *args: Any, **kwargs: Any) -> Tensor:
        'The tensor itself, which older scripts ask for before `get_tensor`.'
    def vander(self, n: Any = ..., increasing: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The Vandermonde matrix, whose `n` columns are the powers of a vector.'
    def var(self, axis: Any = ..., unbiased: Any = ..., keepdim: Any = ..., name: Any = ..., *args: Any, correction: Any = ..., **kwargs: Any) -> Tensor:
        'The squared deviations from the mean, summed and divided by `count - correction`.'
    def vecdot(self, y: Any = ..., axis: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The sum of `conj(x) * y` along an axis.'
    def view(self, shape_or_dtype: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'A view with another shape, or of the same bytes as another dtype.'
    view_arrangement: Any
    def view_as(self, other: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'A view with the shape of `other`.'
    def view_as_complex(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'Complex numbers from a last axis that holds a real and an imaginary part.'
    def view_as_real(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The real and imaginary parts along a new last axis.'
    view_link: Any
    def vsplit(self, num_or_indices: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> list[Tensor]:
        '`tensor_split` along the first of at least two axes.'
    def vstack(self, name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        'The tensors joined along their first axis, with vectors as rows.'
    wants_grad: Any
    def where(self, x: Any = ..., y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Any:
        '`x` where the condition holds and `y` elsewhere. With neither, `nonzero(condition, as_tuple=True)`.'
    def where_(self, x: Any = ..., y: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`where`, with the result stored in `x`.'
    write_stamp: Any
    def zero_(self, *args: Any, **kwargs: Any) -> Tensor:
        'Set every element to zero.'
    def zeros_like(self, dtype: Any = ..., name: Any = ..., *args: Any, **kwargs: Any) -> Tensor:
        '`zeros` with the shape, and by default the dtype, of `x`.'
