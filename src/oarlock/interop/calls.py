"""Calls Paddle's operations by name, through the rules that read saved models."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from oarlock.core.signatures import REQUIRED, OpParameter, Signature, has_signature, signature_of
from oarlock.core.state import local
from oarlock.core.tensor import Tensor
from oarlock.interop.translation import find_rule, overwritten_operand
from oarlock.ir import as_dtype
from oarlock.tensor.keywords import delivered


def is_callable(name: str) -> bool:
    """Whether `call_operation` knows a name, which may start with `pd_op.` and end in `_`."""
    bare = name.removeprefix("pd_op.").removesuffix("_")
    rule = find_rule(bare, is_legacy=False)
    return rule is not None and not rule.is_structural and has_signature(bare)


def call_operation(name: str, /, *args: object, **kwargs: object) -> Any:
    """Do an operation, or record it, given its operands and attributes in Paddle's order or by Paddle's names.

    It gives what `_C_ops` gives: one result, or a tuple. One that only Paddle's gradient kernels read is None.
    """
    if not is_callable(name):
        raise NotImplementedError(f"oarlock has no operation named {name!r}")
    name = name.removeprefix("pd_op.")
    signature, rule = signature_of(name.removesuffix("_")), find_rule(name, is_legacy=False)
    assert rule is not None
    values = _bound(signature, args, kwargs)
    slots: dict[int | str, object] = {each.name: values[each.name] for each in signature.attributes}
    slots.update({position: values[each.name] for position, each in enumerate(signature.operands)})
    position = overwritten_operand(name)
    target = None if position is None else slots[position]
    if position is not None and isinstance(target, Tensor):
        slots[position] = target.new_cell()  # so that the gradient reads the old value

    def run(**values: object) -> list[Any]:
        return rule.apply(functools.partial(_first_given, slots), training=not values.get("is_test", False))

    recording = local.state.recording
    results = run(**values) if recording is None else recording.api_call(signature, run, (), values)
    if target is not None:
        results[0] = delivered(results[0], target)
    count = sum(not result.is_hidden for result in signature.results)
    return results[0] if count == 1 else (*results, *[None] * count)[:count]


def call_legacy_operation(name: str, operands: Sequence[object], attrs: Mapping[str, object]) -> list[Any]:
    """The results of an operation whose attributes have their names in legacy programs. The order is PIR's."""
    rule = find_rule(name, is_legacy=True)
    assert rule is not None
    slots: dict[int | str, object] = dict(enumerate(operands))
    slots.update(attrs.items())
    return rule.apply(functools.partial(_first_given, slots), training=not attrs.get("is_test", False))


def _first_given(slots: Mapping[int | str, object], spellings: Sequence[int | str]) -> object:
    return next((slots[slot] for slot in spellings if slots.get(slot) is not None), None)


def _bound(signature: Signature, args: Sequence[object], kwargs: Mapping[str, object]) -> dict[str, object]:
    names = [parameter.name for parameter in signature.parameters]
    if len(args) > len(names) or not kwargs.keys() <= set(names[len(args) :]):
        raise TypeError(f"{signature.name} takes {', '.join(names)}")
    given = dict(zip(names, args)) | dict(kwargs)
    return {each.name: _checked(signature, each, given.get(each.name, each.default)) for each in signature.parameters}


def _checked(signature: Signature, parameter: OpParameter, value: Any) -> object:
    if value is None or value is REQUIRED:  # an attribute is then left to the rule
        if parameter.type in ("Tensor", "Tensors"):
            raise TypeError(f"{signature.name} needs a tensor as its {parameter.name}")
        return None
    if parameter.type == "dtype":
        return None if str(value).endswith("UNDEFINED") else as_dtype(value)
    if parameter.is_list and isinstance(value, Tensor if parameter.is_tensor else int | float):
        return [value]
    return list(value) if isinstance(value, list | tuple) else value
