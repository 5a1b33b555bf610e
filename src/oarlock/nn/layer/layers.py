"""Layer: a tree of parameters, buffers and sublayers with a `forward`."""

from __future__ import annotations

import re
import textwrap
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self, TypeAlias

from oarlock.core.autodiff.gradients import clear_gradient
from oarlock.core.conversion import as_tensor
from oarlock.core.notices import call_forward, call_user, changes, created, observe, observe_attribute
from oarlock.core.state import unrecorded
from oarlock.core.tensor import Tensor
from oarlock.core.traits import passes_arguments_on, takes_sequences
from oarlock.device.placement import move_in_place
from oarlock.device.places import DeviceLike, as_place
from oarlock.framework.param_attr import InitializerLike, ParamAttrLike
from oarlock.framework.parameter import Parameter, parameter_in_scope
from oarlock.ir import DTypeLike, as_dtype, dtypes
from oarlock.nn.layer import weights
from oarlock.nn.layer.registry import Hook, HookRemoveHelper, Registry
from oarlock.support import unique_name

__all__ = ["Layer"]

_MEMBERS = ("_parameters", "_sub_layers", "_buffers")
_REGISTRIES = (*_MEMBERS, "_forward_pre_hooks", "_forward_post_hooks", "_state_dict_hooks")
_ABSENT = object()


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


def _snake_case(name: str) -> str:
    return re.sub("([a-z])([A-Z])", r"\1_\2", re.sub("(.)([A-Z][a-z]+)", r"\1_\2", name)).lower()


def _joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


LayerTypes: TypeAlias = "type[Layer] | list[type[Layer]] | tuple[type[Layer], ...]"


def _is_same(old: object, new: object) -> bool:
    return old is new or (type(old) is type(new) and type(new) in (int, float, str) and old == new)


class Layer:
    """The base of all networks. Parameters, tensors and layers assigned to its attributes become its members."""

    training: bool
    _parameters: Registry
    _sub_layers: Registry
    _buffers: Registry
    _forward_pre_hooks: Registry
    _forward_post_hooks: Registry
    _state_dict_hooks: Registry
    _non_persistable_buffer_names_set: set[str]
    _keeps_float32 = False
    """Whether `amp.decorate` leaves its parameters as they are."""
    _revision = 0
    _called_attributes = ("forward",)
    """What a call reads besides its fingerprint, for a capture to guard."""
    _library_reads_attributes = False
    """Whether its plain attributes may be read by code that a capture does not see into."""

    def __init_subclass__(cls, **kwargs: object) -> None:
        super().__init_subclass__(**kwargs)
        if cls.__module__.startswith("oarlock."):
            cls._library_reads_attributes = True

    _full_name: str

    def __init__(self, name_scope: str | None = None, dtype: DTypeLike = "float32") -> None:
        created(self)
        with unrecorded():  # a replay makes no layer and skips its number, which only weights' names would show
            full_name = unique_name.generate(name_scope or _snake_case(type(self).__name__))
        vars(self).update(
            {name: Registry(self) for name in _REGISTRIES},
            training=True,
            _revision=self._revision + 1,
            _full_name=full_name,
            _dtype=dtype,
            _non_persistable_buffer_names_set=set(),
            _cast_to_low_precision=True,
        )

    @property
    def _fingerprint(self) -> tuple[int, bool]:
        return self._revision, self.training

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        """What calling the layer computes."""
        raise NotImplementedError(f"{type(self).__name__} does not define forward()")

    @takes_sequences
    @passes_arguments_on
    def __call__(self, /, *inputs: Any, **kwargs: Any) -> Any:
        if not (self._forward_pre_hooks or self._forward_post_hooks):
            return call_forward(self, inputs, kwargs)
        observe(self)
        post_hooks = [_as_hook(hook) for hook in self._forward_post_hooks.values()]
        try:
            for hook in map(_as_hook, list(self._forward_pre_hooks.values())):
                if hook.with_kwargs:
                    inputs, kwargs = call_user(hook.function, self, inputs, kwargs) or (inputs, kwargs)
                elif (changed := call_user(hook.function, self, inputs)) is not None:
                    inputs = changed if isinstance(changed, tuple) else (changed,)
            outputs = call_forward(self, inputs, kwargs)
        except Exception:
            self._run_post_hooks([hook for hook in post_hooks if hook.always_call], inputs, kwargs, None)
            raise
        return self._run_post_hooks(post_hooks, inputs, kwargs, outputs)

    def _run_post_hooks(self, hooks: list[Hook], inputs: object, kwargs: object, outputs: object) -> Any:
        for hook in hooks:
            changed = call_user(hook.function, self, inputs, *([kwargs] if hook.with_kwargs else []), outputs)
            outputs = outputs if changed is None else changed
        return outputs

    def register_forward_pre_hook(
        self, hook: Callable[..., object], *, prepend: bool = False, with_kwargs: bool = False
    ) -> HookRemoveHelper:
        """Call `hook(layer, inputs)` before each forward. What it returns replaces the inputs."""
        return HookRemoveHelper(self._forward_pre_hooks, Hook(hook, with_kwargs), prepend)

    def register_forward_post_hook(
        self,
        hook: Callable[..., object],
        *,
        prepend: bool = False,
        with_kwargs: bool = False,
        always_call: bool = False,
    ) -> HookRemoveHelper:
        """Call `hook(layer, inputs, outputs)` after each forward. What it returns replaces the outputs."""
        return HookRemoveHelper(self._forward_post_hooks, Hook(hook, with_kwargs, always_call), prepend)

    def register_state_dict_hook(self, hook: Callable[..., object]) -> HookRemoveHelper:
        """Call `hook(state_dict)` on each state dict. What it returns replaces the dict."""
        return HookRemoveHelper(self._state_dict_hooks, Hook(hook))

    # Members

    def __getattr__(self, name: str) -> Any:
        fields = vars(self)
        for kind in _MEMBERS:
            if name in fields.get(kind, ()):
                return fields[kind][name]
        if name in _REGISTRIES:
            raise AttributeError(f"{type(self).__name__}.__init__ must call super().__init__() first")
        return object.__getattribute__(self, name)  # raises, and shows a property's own AttributeError

    def __setattr__(self, name: str, value: Any) -> None:
        fields = vars(self)
        if name == "__class__":
            changes(self, "sets the class of a layer")
            fields["_revision"] = self._revision + 1
        if name == "__class__" or hasattr(getattr(type(self), name, None), "__set__"):
            object.__setattr__(self, name, value)
            return
        if name in _REGISTRIES and name in fields:
            fields[name].replace(value)
            return
        held_in = self._registry_of(name)
        kind = self._kind_of_member(name, value, held_in)
        if kind == held_in and _is_same(fields.get(name, _ABSENT), value):
            return
        changes(self, f"sets the attribute {name} of a layer")
        if kind == held_in == "_buffers" and not self._library_may_read(name):
            self._buffers.rebind(name, value)
        elif kind is not None:
            self._adopt(kind, name, value)
            if kind == "_buffers" and held_in != kind:
                self._non_persistable_buffer_names_set.add(name)
        elif self._library_may_read(name) and name != "training":
            fields["_revision"] = self._revision + 1
        fields[name] = value

    def _keeps_fingerprint(self, name: str, value: object) -> bool:
        """Whether setting this attribute changes nothing that the library's code reads unseen."""
        held_in = self._registry_of(name)
        if name in _REGISTRIES or self._kind_of_member(name, value, held_in) != held_in:
            return False
        is_users = held_in in (None, "_buffers") and name != "training" and not self._library_may_read(name)
        return is_users or _is_same(vars(self).get(name, _ABSENT), value)

    def _library_may_read(self, name: str) -> bool:
        """It knows nothing of an attribute that the user is adding."""
        return self._library_reads_attributes and (name in vars(self) or hasattr(type(self), name))

    def _registry_of(self, name: str) -> str | None:
        return next((kind for kind in _MEMBERS if name in vars(self).get(kind, ())), None)

    def _members(self, kind: str) -> Registry:
        """A buffer can be given another tensor while the fingerprint stays."""
        members: Registry = vars(self)[kind]
        if kind == "_buffers" and members:
            observe_attribute(self, kind)
        return members

    def _kind_of_member(self, name: str, value: object, held_in: str | None) -> str | None:
        if isinstance(value, Parameter | Layer):
            return "_parameters" if isinstance(value, Parameter) else "_sub_layers"
        if held_in is None:
            return "_buffers" if isinstance(value, Tensor) and "_buffers" in vars(self) else None
        if value is None or (held_in == "_buffers" and isinstance(value, Tensor)):
            return held_in
        wanted = {"_parameters": "Parameter", "_sub_layers": "Layer", "_buffers": "Tensor"}[held_in]
        raise TypeError(f"{name} holds a {wanted}, so it must be given a {wanted} or None, not {type(value).__name__}")

    def _adopt(self, kind: str, name: str, member: Any) -> None:
        if kind not in vars(self):
            raise ValueError(f"{type(self).__name__}.__init__ must call super().__init__() before adding members")
        for other in _MEMBERS:
            if other != kind:
                vars(self)[other].pop(name, None)
        vars(self)[kind][name] = member

    def __delattr__(self, name: str) -> None:
        changes(self, f"deletes the attribute {name} of a layer")
        vars(self)["_revision"] = self._revision + 1
        for kind in _MEMBERS:
            if name in vars(self).get(kind, ()):
                del vars(self)[kind][name]
                self._non_persistable_buffer_names_set.discard(name)
                return
        object.__delattr__(self, name)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        for kind in _REGISTRIES:
            vars(self)[kind] = Registry(self)
            vars(self)[kind].update(state[kind])

    def _check_new_member(self, kind: str, name: str, member: object, wanted: type) -> None:
        if not isinstance(name, str):
            raise TypeError(f"a member's name must be a string, not {type(name).__name__}")
        if not name or "." in name:
            raise KeyError(f"a member's name must not be empty or hold a dot, but is {name!r}")
        if name not in getattr(self, kind) and hasattr(self, name):
            raise KeyError(f"the layer already has an attribute {name!r}")
        if member is not None and not isinstance(member, wanted):
            raise TypeError(f"{name} must be a {wanted.__name__} or None, not {type(member).__name__}")

    def add_parameter(self, name: str, parameter: Parameter | None) -> Any:
        """Make a parameter a member, and return it."""
        self._check_new_member("_parameters", name, parameter, Parameter)
        self._parameters[name] = parameter
        return parameter

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Make a parameter a member."""
        self.add_parameter(name, param)

    def add_sublayer(self, name: str, sublayer: Layer | None) -> Any:
        """Make a layer a member, and return it."""
        if sublayer is not None and not isinstance(sublayer, Layer):
            raise TypeError(f"a sublayer must be a Layer or None, not {type(sublayer).__name__}")
        self._adopt("_sub_layers", name, sublayer)
        return sublayer

    def add_module(self, name: str, module: Layer | None) -> Any:
        """`add_sublayer`, with PyTorch's spelling."""
        return self.add_sublayer(name, module)

    def register_buffer(self, name: str, tensor: Tensor | None, persistable: bool = True) -> None:
        """Keep a tensor that is not trained. A persistable one is part of the state dict."""
        self._check_new_member("_buffers", name, tensor, Tensor)
        changes(self, "registers a buffer")
        vars(self)["_revision"] += 1
        self._buffers[name] = tensor
        if persistable:
            self._non_persistable_buffer_names_set.discard(name)
        else:
            self._non_persistable_buffer_names_set.add(name)

    def create_parameter(
        self,
        shape: Sequence[int],
        attr: ParamAttrLike = None,
        dtype: DTypeLike | None = None,
        is_bias: bool = False,
        default_initializer: InitializerLike | None = None,
        device: DeviceLike = None,
    ) -> Any:
        """A parameter named after this layer, or None if `attr` is False. Assign it to make it a member."""
        parameter = parameter_in_scope(self._full_name, shape, attr, dtype, is_bias, default_initializer)
        if parameter is not None and device is not None:
            move_in_place(parameter, device)
        return parameter

    def create_tensor(
        self, name: str | None = None, persistable: bool | None = None, dtype: DTypeLike | None = None
    ) -> Tensor:
        """An empty tensor named after this layer."""
        tensor = as_tensor([], dtype)
        tensor.name = f"{self._full_name}.{name or unique_name.generate('_generated_var')}"
        tensor.persistable = bool(persistable)
        return tensor

    def full_name(self) -> str:
        """The unique name, such as `linear_0`, with which its parameters' names begin."""
        return self._full_name

    # Walking the tree

    def named_children(self) -> Iterator[tuple[str, Layer]]:
        """Each direct sublayer once, with its name."""
        observe(self)
        return _without_repeats(list(self._sub_layers.items()), set())

    def children(self) -> Iterator[Layer]:
        """Each direct sublayer once."""
        return (layer for _, layer in self.named_children())

    def named_sublayers(
        self,
        prefix: str = "",
        include_self: bool = False,
        layers_set: set[Layer] | None = None,
        remove_duplicate: bool = True,
    ) -> Iterator[tuple[str, Layer]]:
        """All layers below this one, depth first, with their dotted names."""
        observe(self)
        seen = set() if layers_set is None else layers_set
        if self in seen:
            return
        if remove_duplicate:
            seen.add(self)
        if include_self:
            yield prefix, self
        for name, layer in list(self._sub_layers.items()):
            if layer is not None:
                yield from layer.named_sublayers(_joined(prefix, str(name)), True, seen, remove_duplicate)

    def sublayers(self, include_self: bool = False) -> list[Layer]:
        """All layers below this one, depth first."""
        return [layer for _, layer in self.named_sublayers(include_self=include_self)]

    def named_modules(
        self, memo: set[Layer] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Layer]]:
        """This layer and all below it, with their dotted names."""
        return self.named_sublayers(prefix, True, memo, remove_duplicate)

    def modules(self) -> Iterator[Layer]:
        """This layer and all below it."""
        return iter(self.sublayers(include_self=True))

    def _named_members(self, kind: str, prefix: str, deep: bool, unique: bool) -> Iterator[tuple[str, Any]]:
        observe(self)
        layers = self.named_sublayers(prefix, True, None, unique) if deep else [(prefix, self)]
        members = [(_joined(path, name), item) for path, layer in layers for name, item in layer._members(kind).items()]
        return _without_repeats(members, set() if unique else None)

    def named_parameters(
        self, prefix: str = "", include_sublayers: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """The parameters, with their dotted names."""
        return self._named_members("_parameters", prefix, include_sublayers, remove_duplicate)

    def parameters(self, include_sublayers: bool = True) -> list[Parameter]:
        """The parameters, frozen ones included, each once."""
        return [parameter for _, parameter in self.named_parameters(include_sublayers=include_sublayers)]

    def named_buffers(
        self, prefix: str = "", include_sublayers: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """The buffers, with their dotted names."""
        return self._named_members("_buffers", prefix, include_sublayers, remove_duplicate)

    def buffers(self, include_sublayers: bool = True) -> list[Tensor]:
        """The buffers, each once."""
        return [buffer for _, buffer in self.named_buffers(include_sublayers=include_sublayers)]

    def _member_at(self, kind: str, target: str) -> Any:
        path, _, name = target.rpartition(".")
        owner = self.get_sublayer(path)
        observe(owner)
        if name not in vars(owner)[kind]:
            raise AttributeError(f"{type(owner).__name__} has no {name!r} among its {kind.replace('_', '')}")
        return owner._members(kind)[name]

    def get_sublayer(self, target: str) -> Layer:
        """The layer with this dotted name."""
        return self._member_at("_sub_layers", target) if target else self

    def get_parameter(self, target: str) -> Parameter:
        """The parameter with this dotted name."""
        parameter: Parameter = self._member_at("_parameters", target)
        return parameter

    def get_buffer(self, target: str) -> Tensor:
        """The buffer with this dotted name."""
        buffer: Tensor = self._member_at("_buffers", target)
        return buffer

    def set_sublayer(self, target: str, layer: Layer, strict: bool = False) -> None:
        """Put a layer at a dotted name. With `strict`, one must be there already."""
        if not target:
            raise ValueError("the name of the sublayer to set must not be empty")
        if strict:
            self.get_sublayer(target)
        path, _, name = target.rpartition(".")
        self.get_sublayer(path).add_sublayer(name, layer)

    def apply(self, fn: Callable[[Layer], object]) -> Self:
        """Call `fn` on every layer of the tree, children first."""
        for layer in self.children():
            layer.apply(fn)
        call_user(fn, self)
        return self

    # Modes and gradients

    def train(self, mode: bool = True) -> Self:
        """Put the whole tree in training mode, or with False in evaluation mode."""
        if not isinstance(mode, bool):
            raise ValueError(f"mode must be a bool, not {type(mode).__name__}")
        return self._set_training(mode)

    def eval(self) -> Self:
        """Put the whole tree in evaluation mode: no dropout, and batch norm uses its running statistics."""
        return self._set_training(False)

    def _set_training(self, mode: bool) -> Self:
        for layer in self.sublayers(include_self=True):
            layer.training = mode
        return self

    def clear_gradients(self, set_to_zero: bool = True) -> None:
        """Make every trainable parameter's gradient zeros, or None."""
        for parameter in self.parameters():
            if parameter.trainable:
                clear_gradient(parameter, set_to_zero)

    def zero_grad(self, set_to_none: bool = True) -> None:
        """`clear_gradients`, with None as the default."""
        self.clear_gradients(not set_to_none)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freeze or unfreeze every parameter."""
        for parameter in self.parameters():
            parameter.stop_gradient = not requires_grad
        return self

    # State

    def _collect_state(self, found: Any, deep: bool, prefix: str, use_hook: bool, all_buffers: bool) -> Any:
        observe(self)
        left_out = () if all_buffers else self._non_persistable_buffer_names_set
        buffers = [(name, buffer) for name, buffer in self._members("_buffers").items() if name not in left_out]
        for name, tensor in (*self._parameters.items(), *buffers):
            if tensor is not None:
                found[prefix + name] = tensor
        for name, layer in self._sub_layers.items() if deep else ():
            if layer is not None:
                found.update(layer._collect_state(OrderedDict(), deep, f"{prefix}{name}.", use_hook, all_buffers))
        for hook in list(self._state_dict_hooks.values()) if use_hook else ():
            changed = call_user(_as_hook(hook).function, found)
            found = found if changed is None else changed
        return found

    def state_dict(
        self,
        destination: dict[str, Tensor] | None = None,
        include_sublayers: bool = True,
        structured_name_prefix: str = "",
        use_hook: bool = True,
        keep_vars: bool = True,
        *,
        prefix: str = "",
    ) -> dict[str, Tensor]:
        """The parameters and persistable buffers by dotted name: the tensors themselves, not copies."""
        found = OrderedDict() if destination is None else destination
        found = self._collect_state(found, include_sublayers, prefix or structured_name_prefix, use_hook, False)
        return found if keep_vars else weights.detached_values(found)

    def to_static_state_dict(
        self,
        destination: dict[str, Tensor] | None = None,
        include_sublayers: bool = True,
        structured_name_prefix: str = "",
        use_hook: bool = True,
        keep_vars: bool = True,
    ) -> dict[str, Tensor]:
        """Like `state_dict`, with the buffers that are not persistable too."""
        found = OrderedDict() if destination is None else destination
        found = self._collect_state(found, include_sublayers, structured_name_prefix, use_hook, True)
        return found if keep_vars else weights.detached_values(found)

    def set_state_dict(
        self, state_dict: Mapping[str, object], use_structured_name: bool = True
    ) -> tuple[list[str], list[str]]:
        """Copy values in, with a warning for each that is absent or misshapen. Returns (missing, unexpected) keys."""
        targets = self._collect_state(OrderedDict(), True, "", False, False)
        return weights.load(targets if use_structured_name else {t.name: t for t in targets.values()}, state_dict)

    def load_state_dict(
        self, state_dict: Mapping[str, object], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Like `set_state_dict`, but with `strict` a key that does not match is an error."""
        if assign:
            raise NotImplementedError("load_state_dict copies values; assign=True is not supported")
        targets = self._collect_state(OrderedDict(), True, "", False, False)
        keys = IncompatibleKeys(*weights.load(targets, state_dict, warns=False))
        if strict and any(keys):
            raise RuntimeError(f"the state dict does not match {type(self).__name__}: {keys}")
        return keys

    # Dtypes and devices

    def _convert(self, dtype: DTypeLike, only_floats: bool = True, excluded: LayerTypes | None = None) -> Self:
        target = as_dtype(dtype)
        skipped = tuple(excluded) if isinstance(excluded, list | tuple) else excluded or ()
        for layer in self.sublayers(include_self=True):
            if not isinstance(layer, skipped):
                layer._dtype = target.label
                for tensor in (*layer.parameters(False), *layer.buffers(False)):
                    if tensor.dtype.is_floating_point or not only_floats:
                        weights.convert(tensor, target)
        return self

    def to(
        self,
        device: DeviceLike = None,
        dtype: DTypeLike | None = None,
        blocking: bool | None = None,
        non_blocking: bool | None = None,
    ) -> Self:
        """Move the parameters and buffers to a device, and convert the floating-point ones to a dtype."""
        if isinstance(device, Tensor):
            device, dtype = device.place, dtype or device.dtype
        elif isinstance(device, dtypes.DType) or (isinstance(device, str) and device in dtypes.BY_LABEL):
            device, dtype = None, device
        if device is not None:
            place = as_place(device)
            for tensor in (*self.parameters(), *self.buffers()):
                move_in_place(tensor, place)
        return self if dtype is None else self._convert(dtype)

    def astype(self, dtype: DTypeLike) -> Self:
        """Convert all parameters and buffers, integer ones included."""
        return self._convert(dtype, only_floats=False)

    def cpu(self) -> Self:
        """`to` the CPU."""
        return self.to("cpu")

    def cuda(self, device: DeviceLike = None) -> Self:
        """`to` a GPU."""
        if isinstance(device, int):
            device = f"gpu:{device}"
        return self.to("gpu" if device is None else device)

    def double(self) -> Self:
        """Convert to float64."""
        return self._convert(dtypes.float64)

    def half(self) -> Self:
        """Convert to float16."""
        return self._convert(dtypes.float16)

    def float(self, excluded_layers: LayerTypes | None = None) -> Self:
        """Convert to float32, except layers of the given types."""
        return self._convert(dtypes.float32, excluded=excluded_layers)

    def float16(self, excluded_layers: LayerTypes | None = None) -> Self:
        """Convert to float16, except layers of the given types."""
        return self._convert(dtypes.float16, excluded=excluded_layers)

    def bfloat16(self, excluded_layers: LayerTypes | None = None) -> Self:
        """Convert to bfloat16, except layers of the given types."""
        return self._convert(dtypes.bfloat16, excluded=excluded_layers)

    def extra_repr(self) -> str:
        """What `repr` shows between the parentheses."""
        return ""

    def __repr__(self) -> str:
        extra = self.extra_repr()
        lines = [f"({name}): {layer!r}" for name, layer in self._sub_layers.items()]
        if not lines and "\n" not in extra:
            return f"{type(self).__name__}({extra})"
        body = textwrap.indent("\n".join([*extra.splitlines(), *lines]), "  ")
        return f"{type(self).__name__}(\n{body}\n)"

    set_dict = load_dict = set_state_dict
    register_module = add_module
    get_submodule, set_submodule = get_sublayer, set_sublayer
    register_forward_hook = register_forward_post_hook
    create_variable = create_tensor

    def type(self, dst_type: DTypeLike) -> Self:
        """`astype`, with PyTorch's spelling."""
        return self.astype(dst_type)


def _as_hook(entry: Any) -> Hook:
    return entry if isinstance(entry, Hook) else Hook(entry)


def _without_repeats(members: list[tuple[str, Any]], seen: set[int] | None) -> Iterator[tuple[str, Any]]:
    for name, member in members:
        if member is not None and (seen is None or id(member) not in seen):
            if seen is not None:
                seen.add(id(member))
            yield name, member
