"""A stored program compiled for inference. The predictor and `jit.load` both run this.

A graph is recorded with the weights as arguments, and `fold_weights` cuts it in two. Both halves are kept on disk
under the program and the inputs' types, so a later process translates nothing, whatever values its weights have.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar, cast

from oarlock.compiler.cache import plain_data, schedules
from oarlock.compiler.driver import compile_ahead
from oarlock.core import primitives as P
from oarlock.core.devices import CPU, device_of, on_host
from oarlock.core.graph import Graph
from oarlock.core.specialize import CallSignature, Specialization, Specializer
from oarlock.core.state import grad_mode, local, thread_setting, unrecorded
from oarlock.core.tensor import Array, Tensor
from oarlock.formats.errors import FormatError
from oarlock.inference.folded_weights import FoldedWeights
from oarlock.inference.inputs import check_inputs
from oarlock.inference.model_program import ModelProgram
from oarlock.inference.weight_kinds import holds_levels, is_like_zero_points, is_literal_weight
from oarlock.ir import Block, Size, TensorType, dtypes
from oarlock.ir.pass_manager import collector_paused

Result = TypeVar("Result")

_TITLE = "saved model"
_MOST_STORED_GRAPHS = 8
"""Under one key. They differ in what they assume about the sizes."""


class _StoredGraph(NamedTuple):
    decisions: Mapping[tuple[Size, str], bool]
    weight_names: Sequence[str]
    preparation: plain_data.FlatBlock
    rest: plain_data.FlatBlock
    digest: bytes
    """Of the rest."""


class _WeightType(NamedTuple):
    """All of a weight that a graph depends on."""

    dtype: str
    shape: tuple[int, ...]
    literal: bytes | None
    holds_levels: bool


class InferenceModel:
    """Gives no gradients, and sees every change to the weights. Threads may share it."""

    def __init__(
        self,
        program: ModelProgram,
        weights: Mapping[str, Tensor],
        *,
        is_general: bool = True,
        owns_weights: bool = False,
    ) -> None:
        """With `is_general`, the sizes that the program declares unknown are symbolic from the first call.

        If it `owns_weights`, nothing else can change them, so a call need not look.
        """
        self.program, self.weights, self._owns_weights = program, weights, owns_weights
        with unrecorded():  # deployment scripts often call `enable_static` first
            self._start(is_general)

    def _start(self, is_general: bool) -> None:
        self._folded = FoldedWeights(self.weights)
        self._literals = {name: a for name, cell in self.weights.items() if self._is_literal(a := cell.current_value())}
        self._weight_types: dict[str, _WeightType] = {}
        """As they were when the last graph was made."""
        self.specializer = self._new_specializer(is_general)

    def _new_specializer(self, is_general: bool) -> Specializer:
        interface = self.program.interface
        shapes = [interface.tensor_type(port.variable).shape for port in interface.inputs if is_general]
        unknown = [[axis for axis, size in enumerate(shape) if size < 0] for shape in shapes]
        return Specializer(self._translated, _TITLE, unknown_axes=unknown, around_recording=self._specialized)

    def _is_literal(self, weight: Array) -> bool:
        return is_literal_weight(weight) or (self.program.is_quantized and is_like_zero_points(weight))

    def _present_weight_types(self) -> dict[str, _WeightType]:
        types = {}
        for name, cell in self.weights.items():
            array = cell.current_value()
            literal = on_host(array).tobytes() if name in self._literals else None
            types[name] = _WeightType(
                dtypes.BY_NUMPY[array.dtype].name,
                array.shape,
                literal,
                self.program.is_quantized and holds_levels(array),
            )
        return types

    def _packing(self) -> int | None:
        """How many levels each word of an integer product holds. None if products stay in floating point."""
        if not self.program.is_quantized or any(
            device_of(cell.current_value()) != CPU for cell in self.weights.values()
        ):
            return None
        from oarlock.compiler.backends.cpu.codegen import dot_products, target  # loading LLVM takes a while

        return dot_products.packing_for(target.host_target())

    def __call__(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        return self._serve(inputs, lambda specializer: specializer(inputs))

    def compile(self, inputs: Sequence[Tensor]) -> None:
        """Fill the disk cache for inputs of these types, and run nothing."""
        types = [tensor.ir_type for tensor in inputs]
        entry = self._serve(inputs, lambda specializer: specializer.use_for_arrays(types, ()).current)
        compile_ahead(entry.graph.block, [tensor.raw_value for tensor in (*inputs, *entry.imported)], _TITLE)

    def _serve(self, inputs: Sequence[Tensor], call: Callable[[Specializer], Result]) -> Result:
        with unrecorded(), grad_mode(False), thread_setting("autocast", None):
            check_inputs(self.program.interface, inputs)
            if not self._owns_weights:
                self._follow_weights()
            try:
                return call(self.specializer)
            except FormatError:
                if not any(self.specializer.unknown_axes):
                    raise
            # Either the inputs do not fit, which real sizes explain better, or an operation needs to know a size.
            exact = self._new_specializer(is_general=False)
            result = call(exact)
            self.specializer = exact
            return result

    def _follow_weights(self) -> None:
        has_new_literals = any(self.weights[name].current_value() is not old for name, old in self._literals.items())
        if has_new_literals or self._folded.are_stale():
            if has_new_literals or self._present_weight_types() != self._weight_types:
                self._start(any(self.specializer.unknown_axes))
            else:
                self._folded.refresh()

    def _translated(self, *inputs: Tensor) -> list[Tensor]:
        assert local.state.recording is not None
        local.state.recording.keeps_locations = False  # the line that happens to call first is no part of the model
        literals = {name: P.from_array(on_host(array)) for name, array in self._literals.items()}
        levels = {
            name: P.cast(P.cast(self.weights[name], dtype=dtypes.int8), dtype=dtypes.float32)
            for name, type_ in self._weight_types.items()
            if type_.holds_levels
        }
        return self.program.translator(inputs, {**self.weights, **levels, **literals})

    def _specialized(
        self, signature: CallSignature, types: Sequence[TensorType], record: Callable[[], Specialization]
    ) -> Specialization:
        """The graph for these types that serves the signature: from the disk, or else recorded and folded."""
        self._weight_types, packing = self._present_weight_types(), self._packing()
        key = plain_data.key_of(self.program.digest, self._weight_types, packing, plain_data.Renaming()(tuple(types)))
        stored = self._stored_graphs(key) if key else []
        with collector_paused():
            for graph in stored:
                if (found := self._restored(graph, len(types))).serves(signature):
                    return self._with_weights(found, graph.preparation.rebuilt(), graph.weight_names)
            recorded = record()
            entry, preparation, weight_names = self._split(recorded, packing)
        if key and not entry.imported and not entry.written:
            rename = plain_data.Renaming()
            rest, first = (plain_data.flattened(block, rename) for block in (entry.graph.block, preparation))
            decisions = {rename(question): answer for question, answer in entry.decisions.items()}
            if digest := plain_data.digest_of(rest):
                newest = _StoredGraph(decisions, weight_names, first, rest, digest)
                plain_data.save(key, [newest, *stored][:_MOST_STORED_GRAPHS])
        return self._with_weights(entry, preparation, weight_names)

    def _stored_graphs(self, key: str) -> list[_StoredGraph]:
        stored = plain_data.load(key)
        # Importing the translator may define an operation that they use.
        if stored is None and self.program.translator is not None:
            stored = plain_data.load(key)
        return cast("list[_StoredGraph]", stored or [])

    def _restored(self, stored: _StoredGraph, input_count: int) -> Specialization:
        rest = schedules.restored(stored.rest, stored.digest)
        types = [value.tensor_type for value in rest.arguments[:input_count]]
        return Specialization(_graph_of(rest), types, stored.decisions, {}, [], [])

    def _split(self, recorded: Specialization, packing: int | None) -> tuple[Specialization, Block, list[str]]:
        """What is left after folding, the block that folds, and the weights that this takes."""
        from oarlock.compiler.passes.fold_weights import fold_weights  # a graph that is on disk needs no pass

        names = {id(cell): name for name, cell in self.weights.items()}
        for cell in recorded.written:  # such as running statistics
            names.pop(id(cell), None)
        imports = dict(enumerate(recorded.imported, len(recorded.types)))
        weights = {number: names[id(cell)] for number, cell in imports.items() if id(cell) in names}
        block = recorded.graph.block
        if packing is not None:
            from oarlock.inference.integer_products import with_integer_products  # it imports the layers

            block = with_integer_products(block, packing)
        preparation, rest = fold_weights(block, weights)
        others = [cell for number, cell in imports.items() if number not in weights]
        return recorded._replace(graph=_graph_of(rest), imported=others), preparation, list(weights.values())

    def _with_weights(self, entry: Specialization, preparation: Block, names: Sequence[str]) -> Specialization:
        return entry._replace(imported=[*entry.imported, *self._folded.results_of(preparation, names)])

    def __deepcopy__(self, memo: object) -> InferenceModel:
        return self  # a layer's copy makes its own on seeing that these are not its weights


def _graph_of(block: Block) -> Graph:
    return Graph(block, _TITLE, differentiable=[False] * len(block.results))
