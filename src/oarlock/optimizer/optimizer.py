"""The base of all optimizers: parameter groups, the learning rate, checkpoints and the step."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, TypeAlias

import numpy as np

from oarlock.core.autodiff.gradients import clear_gradient, gradient_of, settled
from oarlock.core.autodiff.presence import only_if
from oarlock.core.composite import Composite
from oarlock.core.conversion import widened_dtype
from oarlock.core.notices import call_user, effect, observe
from oarlock.core.primitives.row_gradient import is_marked_as_sparse
from oarlock.core.state import grad_mode
from oarlock.core.tensor import Tensor, wrap
from oarlock.ir import DTypeLike, as_dtype
from oarlock.nn.clip import ClipGradBase
from oarlock.optimizer.programs import initializing_in, open_program
from oarlock.optimizer.scheduler import LRScheduler, refresh
from oarlock.optimizer.slots import Slots, SlotSpec, SlotsView
from oarlock.optimizer.update import Member, Options, Update
from oarlock.regularizer import L2Decay, WeightDecayRegularizer

Rate: TypeAlias = float | LRScheduler
ParameterGroup: TypeAlias = dict[str, Any]
"""Some parameters, under "params", and the options that they override."""
Parameters: TypeAlias = Iterable[Tensor] | Iterable[ParameterGroup] | None
Decay: TypeAlias = float | WeightDecayRegularizer | None
Clip: TypeAlias = ClipGradBase | None
Pairs: TypeAlias = list[tuple[Tensor, Tensor]]

_MOST_UPDATES = 64
"""How many compiled updates an optimizer keeps. Each set of parameters that have gradients needs its own."""

_NO_ATTRIBUTES: dict[str, float] = {}
"""The `optimize_attr` of a tensor that is not a Parameter."""


def _as_regularizer(decay: object) -> WeightDecayRegularizer | None:
    if isinstance(decay, numbers.Real):
        return L2Decay(float(decay)) if decay else None
    if decay is not None and not isinstance(decay, WeightDecayRegularizer):
        raise TypeError(f"weight_decay must be a number, L1Decay or L2Decay, not {type(decay).__name__}")
    return decay


def _checked_clip(clip: object) -> Clip:
    if clip is not None and not isinstance(clip, ClipGradBase):
        raise TypeError(f"grad_clip must be one of nn's ClipGradBy... classes, not {type(clip).__name__}")
    return clip


def _expect_tensors(parameters: Iterable[object]) -> None:
    for item in parameters:
        if not isinstance(item, Tensor):
            raise TypeError(f"parameters must be tensors, not {type(item).__name__}")


def _is_fusible(clip: ClipGradBase) -> bool:
    return type(clip)._dygraph_clip is ClipGradBase._dygraph_clip and type(clip).__call__ is ClipGradBase.__call__


def _regularized(param: Tensor, grad: Tensor, regularizer: WeightDecayRegularizer | None) -> Tensor:
    return grad if regularizer is None or grad is None else grad + regularizer(param, grad, None)


def _snapshot(item: object) -> object:
    """A clip or a regularizer with its current attributes, so that a later change to one shows."""
    return item and (item, vars(item).copy())


class Optimizer:
    """Updates parameters from their gradients.

    A built-in optimizer states its `_rule`, `_option_names` and `_slots_for`. Other subclasses override `step`, or
    Paddle's `_create_accumulators` and `_append_optimize_op`.
    """

    _rule: ClassVar[Composite | None] = None
    _option_names: ClassVar[tuple[str, ...]] = ()
    """The rule's attributes. Each is kept as `self._<name>`, and a parameter group may override it."""
    _revision = 0
    _multi_precision = False
    _lazy_mode = False
    _rescale_grad = 1.0
    _accumulators = SlotsView(Slots.cells_by_name)
    _master_weights = SlotsView(Slots.masters_by_name)

    def __init__(
        self,
        learning_rate: Rate,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        if isinstance(parameters, Tensor | dict):
            raise TypeError(f"parameters must be a list of tensors or of dicts, not one {type(parameters).__name__}")
        if parameters is None and open_program() is None:
            raise AttributeError("an optimizer needs `parameters`, except in a static program")
        self._rate = wrap(np.zeros(()))
        self._slots = Slots()
        self._cache: dict[str, Any] = {}
        self._auxiliary_vars: dict[str, object] = {}
        self._already_create_accumulator: set[str] = set()
        self._learning_rate = learning_rate
        self.regularization = _as_regularizer(weight_decay)
        self._weight_decay: Any = weight_decay
        self._grad_clip, self._name = _checked_clip(grad_clip), name
        given: list[Any] = list(parameters or ())
        self._parameter_list = self._param_groups = given
        if given and all(isinstance(item, dict) for item in given):
            self._parameter_list = self._param_groups = []
            for group in given:
                self._add_param_group(dict(group))
        else:
            _expect_tensors(given)

    def __setattr__(self, name: str, value: object) -> None:
        fields = vars(self)
        if name == "_learning_rate" and not isinstance(value, LRScheduler):
            if not isinstance(value, numbers.Real):
                raise TypeError(f"the learning rate must be a float or an LRScheduler, not {type(value).__name__}")
            value, was_number = float(value), type(fields.get(name)) is float
            refresh(self._rate, value)
            if was_number:  # graphs read the cell, so they stay valid
                fields[name] = value
                return
        super().__setattr__(name, value)
        fields["_revision"] = self._revision + 1

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_cache": {}}

    def _add_param_group(self, group: ParameterGroup) -> None:
        """As in Paddle, a group's rate multiplies the optimizer's, and both it and the decay replace ParamAttr's."""
        if isinstance(group.get("params"), set | None):
            raise TypeError("a parameter group needs 'params', in an ordered collection such as a list")
        group["params"] = [group["params"]] if isinstance(group["params"], Tensor) else list(group["params"])
        _expect_tensors(group["params"])
        if isinstance(group.get("learning_rate"), LRScheduler):
            raise TypeError("a group's learning_rate is a factor; give the scheduler to the optimizer itself")
        if set(map(id, group["params"])) & set(map(id, self._all_parameters())):
            raise ValueError("a parameter appears in more than one parameter group")
        group.setdefault("weight_decay", self._weight_decay)
        _checked_clip(group.setdefault("grad_clip", self._grad_clip))
        for param in group["params"]:
            if "weight_decay" not in self._option_names:
                param.regularizer = _as_regularizer(group["weight_decay"])
            param.optimize_attr = getattr(param, "optimize_attr", {}) | {
                "learning_rate": group.get("learning_rate", 1.0)
            }
        self._param_groups.append(group)

    def _groups(self) -> list[ParameterGroup]:
        groups = self._param_groups
        return groups if groups and isinstance(groups[0], dict) else []

    def _all_parameters(self) -> list[Tensor]:
        groups = self._groups()
        return [param for group in groups for param in group["params"]] if groups else self._param_groups

    @property
    def _fingerprint(self) -> object:
        """Everything in Python that a step depends on."""
        groups, clip, decay = self._groups(), self._grad_clip, self.regularization
        found: list[object] = [self._revision, clip and _snapshot(clip), decay and _snapshot(decay)]
        for group in groups:
            found += group.copy(), _snapshot(group.get("grad_clip"))
        for param in self._all_parameters() if groups else self._param_groups:
            found += (
                id(param),
                getattr(param, "optimize_attr", _NO_ATTRIBUTES).get("learning_rate"),
                (regularizer := getattr(param, "regularizer", None)) and _snapshot(regularizer),
                getattr(param, "need_clip", True),
            )
        return found

    def get_lr(self) -> float:
        """The current learning rate."""
        effect("reads the learning rate")
        return self._learning_rate() if isinstance(self._learning_rate, LRScheduler) else self._learning_rate

    def set_lr(self, value: float) -> None:
        """Set a learning rate that no scheduler governs. Nothing is compiled again."""
        if not isinstance(value, numbers.Real):
            raise TypeError(f"set_lr takes a float, not {type(value).__name__}")
        if isinstance(self._learning_rate, LRScheduler):
            raise RuntimeError("set_lr cannot be used while a scheduler governs the learning rate")
        effect("sets the learning rate")
        self._learning_rate = value

    def set_lr_scheduler(self, scheduler: LRScheduler) -> None:
        """Hand the learning rate to a scheduler."""
        if not isinstance(scheduler, LRScheduler):
            raise TypeError(f"set_lr_scheduler takes an LRScheduler, not {type(scheduler).__name__}")
        effect("sets the learning rate")
        self._learning_rate = scheduler

    def _global_learning_rate(self) -> Tensor:
        source = self._learning_rate
        if not isinstance(source, LRScheduler):
            return self._rate
        if type(source).__call__ is LRScheduler.__call__:
            return source._rate
        refresh(self._rate, self.get_lr())
        return self._rate

    def step(self) -> None:
        """Update each parameter that has a gradient."""
        observe(self)
        self._apply(self._pairs(self._all_parameters()))

    def clear_grad(self, set_to_zero: bool = True) -> None:
        """Make the gradients zero, or None."""
        observe(self)
        for param in self._all_parameters():
            clear_gradient(param, set_to_zero)

    clear_gradients = clear_grad

    def zero_grad(self, set_to_none: bool = True) -> None:
        """`clear_grad`, with PyTorch's spelling and default."""
        self.clear_grad(not set_to_none)

    def backward(
        self,
        loss: Tensor,
        startup_program: Any = None,
        parameters: Sequence[Tensor | str] | None = None,
        no_grad_set: Iterable[Tensor | str] | None = None,
        callbacks: object = None,
    ) -> Pairs:
        """The (parameter, gradient) pairs: appended to a static program, or else those that `loss.backward()` left."""
        if not isinstance(loss, Tensor):
            raise TypeError(f"the loss must be a Tensor, not {type(loss).__name__}")
        if callbacks:
            raise NotImplementedError("Optimizer.backward does not take callbacks")
        observe(self)
        chosen: list[Any] = list(parameters or self._all_parameters())
        if (program := open_program()) is not None:
            return program.append_backward(loss, chosen or None, no_grad_set)
        skipped = {item if isinstance(item, str) else item.name for item in no_grad_set or ()}
        return self._pairs([param for param in chosen if not (skipped and param.name in skipped)])

    def apply_gradients(self, params_grads: Iterable[tuple[Tensor, Tensor | None]]) -> list[Any]:
        """Clip, regularize and update, from these gradients. Gives the operations that a static program gained."""
        observe(self)
        pairs = [(param, grad) for param, grad in params_grads if grad is not None]
        self._apply(pairs)
        return [] if (program := open_program()) is None else program.updates_of(param for param, _ in pairs)

    def minimize(
        self,
        loss: Tensor,
        startup_program: Any = None,
        parameters: Sequence[Tensor | str] | None = None,
        no_grad_set: Iterable[Tensor | str] | None = None,
    ) -> tuple[list[Any], Pairs]:
        """`backward`, then `apply_gradients`. Outside a static program, call `loss.backward()` first."""
        pairs = self.backward(loss, startup_program, parameters, no_grad_set)
        with initializing_in(startup_program):
            return self.apply_gradients(pairs), pairs

    def state_dict(self) -> dict[str, Any]:
        """The slots, master weights and scheduler state, under Paddle's keys."""
        effect("reads an optimizer's state")
        state = self._slots.state_dict()
        if isinstance(self._learning_rate, LRScheduler):
            state["LR_Scheduler"] = self._learning_rate.state_dict()
        return state

    def get_opti_var_name_list(self) -> list[str]:
        """The names of the slots made so far."""
        effect("reads an optimizer's state")
        return [cell.name for cell in self._slots.cells.values()]

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Restore what `state_dict` returned, here or in Paddle."""
        effect("sets an optimizer's state")
        state = dict(state_dict)
        schedule, scheduler = state.pop("LR_Scheduler", None), self._learning_rate
        if isinstance(scheduler, LRScheduler) and schedule is None:
            raise KeyError("this optimizer has a scheduler, but the saved state has no 'LR_Scheduler'")
        self._slots.load(state, self._all_parameters())
        if isinstance(scheduler, LRScheduler):
            scheduler.set_state_dict(schedule)

    load_state_dict = set_dict = set_state_dict

    @staticmethod
    def _pairs(params: Sequence[Tensor]) -> Pairs:
        return [
            (param, grad) for param in params if not param.stop_gradient and (grad := gradient_of(param)) is not None
        ]

    def _apply(self, pairs: Pairs) -> None:
        program, found_inf = open_program(), self._auxiliary_vars.get("found_inf")
        if program is not None and isinstance(found_inf, Tensor):  # only a run can tell
            is_finite = ~found_inf.astype("bool").reshape([])
            pairs, found_inf = [(param, only_if(is_finite, grad)) for param, grad in pairs], False
        if not pairs or found_inf:
            return
        if program is not None:
            program.add_optimizer(self)
        if type(self)._append_optimize_op is not Optimizer._append_optimize_op:
            return self._apply_one_by_one(pairs)
        cache = self._current_cache()
        if cache["has_custom_clip"]:
            pairs = self._clipped(pairs, fusible=False)
        self._run(cache["updates"], pairs)

    def _current_cache(self) -> dict[str, Any]:
        cache, fingerprint = self._cache, self._fingerprint
        if cache.get("fingerprint") != fingerprint or len(cache["updates"]) > _MOST_UPDATES:
            clips = [self._grad_clip, *[group.get("grad_clip") for group in self._groups()]]
            has_custom_clip = any(clip is not None and not _is_fusible(clip) for clip in clips)
            cache.update(fingerprint=fingerprint, updates={}, has_custom_clip=has_custom_clip)
        return cache

    def _run(self, updates: dict[Hashable, tuple[list[int], Update]], pairs: Pairs) -> None:
        key = tuple([(id(param), grad.grad_presence is None) for param, grad in pairs])
        if key not in updates:
            kept = list({id(param): number for number, (param, _) in enumerate(pairs)}.values())  # shared ones, once
            updates[key] = kept, self._new_update([pairs[number] for number in kept])
        kept, update = updates[key]
        update(self._global_learning_rate(), [pairs[number][1] for number in kept])

    def _by_group(self, pairs: Pairs) -> list[tuple[ParameterGroup, list[int]]]:
        """Each group with the positions of its pairs. Parameters outside all groups get an empty one."""
        groups = [*self._groups(), {}]
        owners = {id(param): number for number, group in enumerate(groups) for param in group.get("params", ())}
        positions: list[list[int]] = [[] for _ in groups]
        for position, (param, _) in enumerate(pairs):
            positions[owners.get(id(param), -1)].append(position)
        return [(group, found) for group, found in zip(groups, positions) if found]

    def _group_of(self, param: Tensor) -> ParameterGroup:
        return next((group for group in self._groups() if id(param) in map(id, group["params"])), {})

    def _required_rule(self) -> Composite:
        if self._rule is None:
            raise NotImplementedError(f"{type(self).__name__} must define step() or _append_optimize_op()")
        return self._rule

    def _new_update(self, pairs: Pairs) -> Update:
        members: dict[int, Member] = {}
        clips = []
        for group, positions in self._by_group(pairs):
            members |= {n: self._member(*pairs[n], group, regularizes=True) for n in positions}
            clip = group.get("grad_clip", self._grad_clip)
            covered = [n for n in positions if getattr(pairs[n][0], "need_clip", True)]
            if covered and clip is not None and _is_fusible(clip):
                clips.append((clip, covered))
        return Update(self._required_rule(), [members[position] for position in range(len(pairs))], clips)

    def _member(self, param: Tensor, grad: Tensor, group: ParameterGroup, regularizes: bool) -> Member:
        if grad.ir_type.shape != param.ir_type.shape:
            raise ValueError(f"{param.name} is a {param.ir_type}, but its gradient is a {grad.ir_type}")
        options = self._options_for(param, group)
        masters = [self._slots.master_of(param)] if self._multi_precision and param.dtype.is_half else []
        slots = [self._slots.cell_of(param, slot) for slot in self._slots_for(param, options)]
        return Member(
            cells=[param, *masters, *slots],
            shape=param.ir_type.shape,
            has_master=bool(masters),
            may_be_absent=grad.grad_presence is not None,
            is_lazy=group.get("lazy_mode", self._lazy_mode) and is_marked_as_sparse(param),
            rate_scale=self._rate_scale(param),
            grad_scale=group.get("rescale_grad", self._rescale_grad),
            regularizer=self._regularizer_for(param) if regularizes else None,
            options=options,
        )

    def _options_for(self, param: Tensor, group: ParameterGroup) -> Options:
        options = {name: group.get(name, getattr(self, f"_{name}")) for name in self._option_names}
        return {name: tuple(item) if isinstance(item, list) else item for name, item in options.items()}

    def _slots_for(self, param: Tensor, options: Options) -> list[SlotSpec]:
        return []

    def _rate_scale(self, param: Tensor) -> float:
        return float(getattr(param, "optimize_attr", _NO_ATTRIBUTES).get("learning_rate", 1.0))

    def _regularizer_for(self, param: Tensor) -> WeightDecayRegularizer | None:
        default = None if self._groups() else self.regularization  # a group has put its own on its parameters
        return getattr(param, "regularizer", None) or default

    def _clipped(self, pairs: Pairs, *, fusible: bool) -> Pairs:
        """Apply the user's own clipping classes and, if asked, the built-in ones."""
        results: Pairs = []
        for group, positions in self._by_group(pairs):
            clip, part = group.get("grad_clip", self._grad_clip), [pairs[position] for position in positions]
            results += call_user(clip, part) if clip is not None and (fusible or not _is_fusible(clip)) else part
        return [(param, grad) for param, grad in results if grad is not None]

    # What follows is Paddle's protocol for subclasses, in which Python updates one parameter at a time.

    _target_block: ClassVar[Callable[[], object]] = staticmethod(lambda: None)
    """Gives the `block` that these methods are handed. They need none, but code written for Paddle may inspect it."""

    def _apply_one_by_one(self, pairs: Pairs) -> None:
        with grad_mode(False):
            pairs = self._clipped([pair for pair in pairs if settled(pair[1]) is not None], fusible=True)
            pairs = [(param, _regularized(param, grad, self._regularizer_for(param))) for param, grad in pairs]
            call_user(self._create_optimization_pass, pairs)

    def _apply_optimize(
        self, loss: Tensor | None, startup_program: object, params_grads: Pairs, param_group_idx: int = 0
    ) -> list[object]:
        with initializing_in(startup_program):
            return self.apply_gradients(self._update_param_group(params_grads))

    def append_regularization_ops(
        self, parameters_and_grads: Pairs, regularization: WeightDecayRegularizer | None = None
    ) -> Pairs:
        """Add to each gradient its parameter's weight decay or, if it has none, that of `regularization`."""
        with grad_mode(False):
            return [
                (param, _regularized(param, grad, getattr(param, "regularizer", None) or regularization))
                for param, grad in parameters_and_grads
            ]

    def _create_optimization_pass(self, parameters_and_grads: Pairs, param_group_idx: int = 0) -> None:
        """Update all parameters from their clipped and regularized gradients."""
        block = type(self)._target_block()
        call_user(self._create_accumulators, block, [param for param, _ in parameters_and_grads])
        for pair in parameters_and_grads:
            call_user(self._append_optimize_op, block, pair)
        call_user(self._finish_update, block, parameters_and_grads)

    def _create_accumulators(self, block: object, parameters: Sequence[Tensor]) -> None:
        """Make the slots and master weights that do not exist yet."""
        for param in self._update_param_group(parameters):
            if param.name not in self._already_create_accumulator:
                has_master = self._multi_precision and param.dtype.is_half
                call_user(self._add_moments_pows, self._create_master_weight(param) if has_master else param)
                self._already_create_accumulator.add(param.name)

    def _add_moments_pows(self, p: Tensor) -> None:
        """Make the slots of a parameter, which may be given by its master weight."""
        param = self._slots.owner_of(p)
        for slot in self._slots_for(param, self._options_for(param, self._group_of(param))):
            self._slots.cell_of(param, slot)

    def _append_optimize_op(self, block: object, param_and_grad: tuple[Tensor, Tensor]) -> None:
        """Update one parameter from its clipped and regularized gradient.

        Subclasses change its rate around this call, so each parameter keeps an update under its own settings.
        """
        param, grad = param_and_grad
        member = self._member(param, grad, self._group_of(param), regularizes=False)
        latest = self._cache.setdefault("by_parameter", {})
        if param not in latest or latest[param].members[0].settings != member.settings:
            latest[param] = Update(self._required_rule(), [member], [])
        latest[param](self._global_learning_rate(), [grad])

    def _finish_update(self, block: object, parameters_and_grads: Pairs) -> None:
        """Called after each step."""

    def _update_param_group(self, parameters: Any) -> Any:
        """A group's parameters, or the list itself. A group's options are read when its parameters are updated."""
        return parameters["params"] if isinstance(parameters, dict) else parameters

    def _create_master_weight(self, param: Tensor) -> Tensor:
        return self._slots.master_of(param)

    def _is_dtype_fp16_or_bf16(self, dtype: DTypeLike) -> bool:
        return as_dtype(dtype).is_half

    def _add_accumulator(
        self,
        name: str,
        param: Tensor,
        dtype: DTypeLike | None = None,
        fill_value: float = 0.0,
        shape: Sequence[int] | None = None,
        type: object = None,
        device: str | None = None,
    ) -> Tensor:
        """`type` and `device` are Paddle's hints for storage. A slot is always dense, and beside its parameter."""
        slot = SlotSpec(name, fill_value, None if shape is None else tuple(shape), as_dtype(dtype or param.dtype))
        return self._slots.cell_of(self._slots.owner_of(param), slot)

    def _get_accumulator(self, name: str, param: Tensor) -> Tensor:
        key = self._slots.owner_of(param), name
        if key not in self._slots.cells:
            raise KeyError(f"{param.name} has no accumulator {name!r}")
        return self._slots.cells[key]

    _get_accumulator_master = _get_accumulator

    def _create_param_lr(self, param_and_grad: tuple[Tensor, Tensor]) -> Tensor:
        param = param_and_grad[0]
        scale = Optimizer._rate_scale(self, param)  # subclasses of AdamW apply its lr_ratio themselves
        return (self._global_learning_rate() * scale).astype(widened_dtype(param.dtype))

    def _set_auxiliary_var(self, key: str, val: object) -> None:
        """Leave a note for the step. While "found_inf" is true, steps are skipped."""
        effect("sets an optimizer's state")
        self._auxiliary_vars = self._auxiliary_vars | {key: val}

    def _get_auxiliary_var(self, key: str) -> object:
        return self._auxiliary_vars.get(key)
