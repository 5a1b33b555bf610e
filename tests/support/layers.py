"""Running a layer in the modes, which trace only functions of their arguments."""

import contextlib
from unittest import mock


def converted(convert, layer):
    """`convert(layer)`, with the parameters passed as hidden arguments so that gradients reach them."""
    members = [(part, name) for part in layer.sublayers(include_self=True) for name in part._parameters]
    members = [(part, name) for part, name in members if getattr(part, name) is not None]

    def function(weights, *args, **kwargs):
        with contextlib.ExitStack() as stack:
            for (part, name), weight in zip(members, weights):
                stack.enter_context(mock.patch.dict(vars(part), {name: weight[0]}))
            return layer(*args, **kwargs)

    # The extra axis is the one that the symbolic mode looks at, so the weights keep their sizes.
    return lambda *args, **kwargs: convert(function)([getattr(*member)[None] for member in members], *args, **kwargs)
