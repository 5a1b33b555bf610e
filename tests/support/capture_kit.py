"""Fixed inputs and plain-Python snapshots shared by the cases."""

import numpy as np

import oarlock as paddle


def floats(values, grad=False):
    """Build a float32 tensor."""
    return paddle.to_tensor(np.array(values, dtype="float32"), stop_gradient=not grad)


def ints(values):
    """Build an int64 tensor."""
    return paddle.to_tensor(np.array(values, dtype="int64"))


def wave_array(shape, phase=0):
    """Build fixed, irregular values between -1 and 1."""
    steps = np.arange(int(np.prod(shape)))
    return np.sin(1.7 * steps + 0.9 * phase + 0.4).round(2).reshape(shape).astype("float32")


def wave(*shape, phase=0, grad=False):
    """Build a tensor of fixed, irregular values; each phase gives different ones."""
    return floats(wave_array(shape, phase), grad)


def pinned(layer):
    """Replace the random initial weights of a layer with fixed ones."""
    for phase, parameter in enumerate(trainable(layer)):
        parameter.set_value(wave_array(tuple(parameter.shape), phase))
    return layer


def trainable(layer):
    """List the parameters that take gradients."""
    return [parameter for parameter in layer.parameters() if not parameter.stop_gradient]


def snap(value):
    """Copy the current contents of nested tensors into plain Python data."""
    if isinstance(value, paddle.Tensor):
        array = np.array(value.numpy())
        return {"dtype": array.dtype.name, "shape": list(array.shape), "data": array.tolist()}
    if isinstance(value, dict):
        return {str(key): snap(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [snap(item) for item in value]
    if value is None or isinstance(value, (bool, int, float, str)):
        return value
    return f"<{type(value).__name__}>"


def take_grads(tensors):
    """Snapshot and drop the gradients. A missing gradient reads as zeros."""
    found = [snap(paddle.zeros_like(t) if t.grad is None else t.grad) for t in tensors]
    for tensor in tensors:
        if tensor.grad is not None:
            tensor.clear_gradient(False)
    return found


def backprop(out):
    """Run backward with a different weight on each element of the output."""
    if not out.stop_gradient:
        (out * (wave(*out.shape, phase=5) + 2.0)).sum().backward()


def value_and_grads(function, *args, also=()):
    """Call a function; snapshot its output and the gradients of its inputs and of ``also``."""
    leaves = [a for a in args if isinstance(a, paddle.Tensor) and not a.stop_gradient]
    out = function(*args)
    backprop(out)
    return {"out": snap(out), "grads": take_grads([*leaves, *also])}


def raises(function, *args):
    """Tell whether a call fails."""
    try:
        function(*args)
    except Exception:
        return True
    return False


def assert_same(found, expected, where="result"):
    """Compare snapshots: floats within rounding, and everything else exactly."""
    assert type(found) is type(expected), f"{where} is {found!r}, not {expected!r}"
    if isinstance(expected, dict):
        assert found.keys() == expected.keys(), where
        for key in expected:
            assert_same(found[key], expected[key], f"{where}.{key}")
    elif isinstance(expected, list):
        assert len(found) == len(expected), f"{where} is {found!r}, not {expected!r}"
        for position, pair in enumerate(zip(found, expected)):
            assert_same(*pair, f"{where}[{position}]")
    elif isinstance(expected, float):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-6, err_msg=where)
    else:
        assert found == expected, f"{where} is {found!r}, not {expected!r}"
