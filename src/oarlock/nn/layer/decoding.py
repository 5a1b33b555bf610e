"""Generating sequences step by step."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from oarlock.core import primitives as P
from oarlock.core.control.loop import carry
from oarlock.core.conversion import astype
from oarlock.core.notices import call_user
from oarlock.core.pytree import leaves, map_leaves
from oarlock.core.settings import settings
from oarlock.core.tensor import Tensor
from oarlock.ir import dtypes
from oarlock.nn.functional.class_losses import log_probabilities
from oarlock.nn.functional.lookups import looked_up
from oarlock.nn.functional.rnn import gather_tree
from oarlock.nn.functional.shorthands import kept, total
from oarlock.nn.layer.layers import Layer
from oarlock.nn.layer.rnn_cells import nested_like, swap_batch_and_time, where_rows
from oarlock.tensor.sorting import topk

__all__ = ["BeamSearchDecoder", "dynamic_decode"]

_HOPELESS = -1e9


class BeamSearchDecoder:
    """Keeps the `beam_size` likeliest continuations of each sequence. Run it with `dynamic_decode`."""

    tracks_own_finished = True

    class OutputWrapper(NamedTuple):
        scores: Tensor
        predicted_ids: Tensor
        parent_ids: Tensor

    class StateWrapper(NamedTuple):
        cell_states: Any
        log_probs: Tensor
        finished: Tensor
        lengths: Tensor

    def __init__(
        self,
        cell: Layer,
        start_token: int,
        end_token: int,
        beam_size: int,
        embedding_fn: Callable[..., Tensor] | None = None,
        output_fn: Callable[..., Tensor] | None = None,
    ) -> None:
        if beam_size < 1:
            raise ValueError(f"beam_size must be positive, not {beam_size}")
        self.cell, self.start_token, self.end_token, self.beam_size = cell, start_token, end_token, beam_size
        self.embedding_fn, self.output_fn = embedding_fn, output_fn

    @property
    def _fingerprint(self) -> tuple[object, ...]:
        callees = self.cell, self.embedding_fn, self.output_fn
        return self.start_token, self.end_token, self.beam_size, *map(id, callees)

    @staticmethod
    def tile_beam_merge_with_batch(x: Tensor, beam_size: int) -> Tensor:
        """Repeat each row once for each beam."""
        return _merged(_for_each_beam(x, beam_size))

    def _embedded(self, tokens: Tensor) -> Tensor:
        return tokens if self.embedding_fn is None else call_user(self.embedding_fn, tokens)

    def initialize(self, initial_cell_states: Any) -> tuple[Any, Any, Tensor]:
        """The first inputs and states, and which beams have finished."""
        self.batch_size = next(leaves(initial_cell_states)).shape[0]  # subclasses read it in `step`
        shape = (self.batch_size, self.beam_size)
        states = map_leaves(functools.partial(_for_each_beam, beam_size=self.beam_size), initial_cell_states)
        is_first = P.positions(shape, 1) == 0  # the beams start alike, so only one may be extended
        scores = kept(is_first, P.filled(shape, 0, settings.default_dtype), _HOPELESS)
        finished = P.filled(shape, False, dtypes.bool_)
        inputs = self._embedded(P.filled(shape, self.start_token, dtypes.int64))
        return inputs, self.StateWrapper(states, scores, finished, P.filled(shape, 0, dtypes.int64)), finished

    def step(self, time: Tensor, inputs: Any, states: Any, **kwargs: object) -> tuple[Any, Any, Any, Tensor]:
        """Extend the beams by a token. Returns the outputs, the next states and inputs, and which have finished."""
        logits, cell_states = call_user(self.cell, *map_leaves(_merged, (inputs, states.cell_states)), **kwargs)
        logits, cell_states = map_leaves(self._split_batch_beams, (logits, cell_states))
        logits = logits if self.output_fn is None else call_user(self.output_fn, logits)
        outputs, states = self._beam_search_step(time, logits, cell_states, states)
        return outputs, states, self._embedded(outputs.predicted_ids), states.finished

    def _split_batch_beams(self, x: Tensor) -> Tensor:
        return P.reshape(x, shape=(x.shape[0] // self.beam_size, self.beam_size, *x.shape[1:]))

    def _merge_batch_beams(self, x: Tensor) -> Tensor:
        return _merged(x)

    def _beam_search_step(
        self, time: Tensor, logits: Tensor, next_cell_states: Any, beam_state: StateWrapper
    ) -> tuple[OutputWrapper, StateWrapper]:
        """Choose the next beams. The logits and the cell's states are `[batch, beam, ...]`."""
        states, logs = beam_state, log_probabilities(logits, 2)
        batch, beams = states.finished.shape
        only_end = kept(P.positions(logs.ir_type.shape, 2) == self.end_token, P.scalar(0, logs.dtype), _HOPELESS)
        totals, words = states.log_probs[..., None] + where_rows(states.finished, only_end, logs), logs.shape[2]
        scores, best = topk(P.reshape(totals, shape=(batch, beams * words)), beams)
        parents, tokens = best // words, best % words
        inherited = functools.partial(looked_up, positions=P.positions((batch, 1), 0) * beams + parents)
        had_finished = inherited(_merged(states.finished))
        lengths = inherited(_merged(states.lengths)) + astype(~had_finished, dtypes.int64)
        finished = had_finished | (tokens == self.end_token)
        cell_states = map_leaves(inherited, map_leaves(_merged, next_cell_states))
        return self.OutputWrapper(scores, tokens, parents), self.StateWrapper(cell_states, scores, finished, lengths)

    def finalize(self, outputs: Any, final_states: Any, sequence_lengths: Tensor) -> tuple[Tensor, Any]:
        """Each beam's tokens, as `[time, batch, beam]`, and the final states."""
        return gather_tree(outputs.predicted_ids, outputs.parent_ids), final_states


def _for_each_beam(x: Tensor, beam_size: int) -> Tensor:
    return P.broadcast(x[:, None], shape=(x.shape[0], beam_size, *x.shape[1:]))


def _merged(x: Tensor) -> Tensor:
    return P.reshape(x, shape=(x.shape[0] * x.shape[1], *x.shape[2:]))


def dynamic_decode(
    decoder: Any,
    inits: Any = None,
    max_step_num: int | None = None,
    output_time_major: bool = False,
    impute_finished: bool = False,
    is_test: bool = False,
    return_length: bool = False,
    **kwargs: object,
) -> Any:
    """Step a decoder until every sequence has finished, or through step number `max_step_num`, counted from 0.

    `is_test` only promises that no gradient is wanted, which needs no promise here.
    """

    def is_running(time: Tensor, finished: Tensor, *others: object) -> Tensor:
        any_left = total(astype(~finished, dtypes.int64)) > 0
        return any_left if max_step_num is None else any_left & (time[0] <= max_step_num)

    def advance(time: Tensor, finished: Tensor, lengths: Tensor, inputs: Any, states: Any, history: Any) -> Any:
        outputs, updated, inputs, now_finished = call_user(decoder.step, time, inputs, states, **kwargs)
        if getattr(decoder, "tracks_own_finished", False):
            lengths = getattr(updated, "lengths", lengths)
        else:
            now_finished, lengths = now_finished | finished, lengths + astype(~finished, dtypes.int64)
            updated = where_rows(finished, states, updated) if impute_finished else updated
        rows = [output[None] for output in leaves(outputs)]
        if history is not None:
            rows = [P.concatenate(earlier, row, axis=0) for earlier, row in zip(leaves(history), rows)]
        return time + 1, now_finished, lengths, inputs, updated, nested_like(outputs, rows)

    inputs, states, finished = call_user(decoder.initialize, inits)
    time, lengths = P.filled((1,), 0, dtypes.int64), P.filled(tuple(finished.shape), 0, dtypes.int64)
    _, _, lengths, _, states, outputs = carry(
        is_running, advance, advance(time, finished, lengths, inputs, states, None)
    )
    if hasattr(decoder, "finalize"):
        outputs, states = call_user(decoder.finalize, outputs, states, lengths)
    outputs = outputs if output_time_major else swap_batch_and_time(outputs)
    return (outputs, states, lengths) if return_length else (outputs, states)
