"""The best sequence of tags under a linear-chain model."""

from __future__ import annotations

from oarlock.core import primitives as P
from oarlock.core.control.scan import scan
from oarlock.core.conversion import astype
from oarlock.core.shapes import as_size
from oarlock.core.tensor import Tensor
from oarlock.core.views import without_gradient
from oarlock.ir import dtypes
from oarlock.nn import Layer
from oarlock.nn.functional.arguments import expect_rank, expect_shape
from oarlock.nn.functional.shorthands import kept
from oarlock.tensor.arguments import with_common_dtype
from oarlock.tensor.gathering import picked_from_lines

_reports_its_effects = True


def viterbi_decode(
    potentials: Tensor,
    transition_params: Tensor,
    lengths: Tensor,
    include_bos_eos_tag: bool = True,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """The best score and path through each of `[batch, steps, tags]`. The paths are padded with 0 to the longest.

    `transition_params[a, b]` scores tag `b` after tag `a`. With `include_bos_eos_tag`, its last row also scores the
    first tag, and the row before that the last tag.
    """
    expect_rank(potentials, 3, "potentials")
    batch, steps, tags = potentials.shape
    expect_shape(transition_params, [tags, tags], "transition_params")
    expect_shape(lengths, [batch], "lengths")
    problem = "lengths must be between 0 and {size}, but one is {value}"
    lengths = astype(lengths, dtypes.int64)
    lengths = P.require(lengths, (lengths >= 0) & (lengths <= steps), error="ValueError", problem=problem, size=steps)
    potentials, transition_params = with_common_dtype([potentials, transition_params], "viterbi_decode")
    emissions, transitions = P.move_axis(without_gradient(potentials), 1, 0), without_gradient(transition_params)
    times = P.positions((steps, 1, 1), 0)
    is_inside = times < lengths[:, None]

    def advance(carries: list[Tensor], current: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        (scores,), (emission, moves) = carries, current
        candidates = scores[:, :, None] + transitions
        sources = P.where(moves, candidates.argmax(1), P.iota(size=tags))
        return [P.where(moves, candidates.max(1) + emission, scores)], [sources]

    def trace_back(carries: list[Tensor], current: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        return [picked_from_lines(current[0], carries[0])], carries

    first = emissions[0] + transitions[-1] if include_bos_eos_tag else emissions[0]
    (scores,), (sources,) = scan(advance, [first], [emissions, is_inside & (times > 0)])
    if include_bos_eos_tag:
        scores = scores + kept(is_inside[0], transitions[-2])
    _, (paths,) = scan(trace_back, [scores.argmax(1, keepdim=True)], [sources], reverse=True)
    return scores.max(1), P.narrow(kept(is_inside, paths)[:, :, 0].t(), 1, 0, as_size(lengths.max()))


class ViterbiDecoder(Layer):
    """`viterbi_decode` with fixed transitions."""

    def __init__(self, transitions: Tensor, include_bos_eos_tag: bool = True, name: str | None = None) -> None:
        super().__init__()
        self.transitions, self.include_bos_eos_tag, self.name = transitions, include_bos_eos_tag, name

    def forward(self, potentials: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        return viterbi_decode(potentials, self.transitions, lengths, self.include_bos_eos_tag)
