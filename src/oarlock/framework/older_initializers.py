"""The initializers under the names and parameters that scripts from before Paddle 2.0 use."""

from __future__ import annotations

from oarlock.framework.initializers import (
    Assign,
    Constant,
    KaimingUniform,
    Normal,
    TruncatedNormal,
    Uniform,
    XavierUniform,
)

__all__ = [
    "ConstantInitializer",
    "MSRAInitializer",
    "NormalInitializer",
    "NumpyArrayInitializer",
    "TruncatedNormalInitializer",
    "UniformInitializer",
    "XavierInitializer",
]

NumpyArrayInitializer = Assign


def _expect_unset(initializer: object, **arguments: object) -> None:
    for name, value in arguments.items():
        if value:
            raise NotImplementedError(f"{type(initializer).__name__} does not support {name}={value!r}")


class ConstantInitializer(Constant):
    """`Constant`."""

    def __init__(self, value: float = 0.0, force_cpu: bool = False) -> None:
        _expect_unset(self, force_cpu=force_cpu)
        super().__init__(value)


class UniformInitializer(Uniform):
    """`Uniform`. `diag_step` and `diag_val` describe the `diag_num` fixed elements, of which there must be none."""

    def __init__(
        self,
        low: float = -1.0,
        high: float = 1.0,
        seed: int = 0,
        diag_num: int = 0,
        diag_step: int = 0,
        diag_val: float = 1.0,
    ) -> None:
        _expect_unset(self, seed=seed, diag_num=diag_num)
        super().__init__(low, high)


class NormalInitializer(Normal):
    """`Normal`, with mean `loc` and standard deviation `scale`."""

    def __init__(self, loc: float = 0.0, scale: float = 1.0, seed: int = 0) -> None:
        _expect_unset(self, seed=seed)
        super().__init__(loc, scale)


class TruncatedNormalInitializer(TruncatedNormal):
    """`TruncatedNormal`, with mean `loc` and standard deviation `scale`."""

    def __init__(self, loc: float = 0.0, scale: float = 1.0, seed: int = 0, a: float = -2.0, b: float = 2.0) -> None:
        _expect_unset(self, seed=seed)
        super().__init__(loc, scale, a, b)


class XavierInitializer(XavierUniform):
    """`XavierUniform`, or `XavierNormal` if `uniform` is false."""

    def __init__(
        self,
        uniform: bool = True,
        fan_in: float | None = None,
        fan_out: float | None = None,
        seed: int = 0,
        gain: float = 1.0,
    ) -> None:
        _expect_unset(self, seed=seed)
        super().__init__(fan_in, fan_out, gain)
        self._uniform = uniform


class MSRAInitializer(KaimingUniform):
    """`KaimingUniform`, or `KaimingNormal` if `uniform` is false."""

    def __init__(
        self,
        uniform: bool = True,
        fan_in: float | None = None,
        seed: int = 0,
        negative_slope: float = 0,
        nonlinearity: str = "relu",
        mode: str = "fan_in",
    ) -> None:
        _expect_unset(self, seed=seed)
        super().__init__(fan_in, negative_slope, nonlinearity, mode)
        self._uniform = uniform
