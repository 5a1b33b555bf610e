"""Inception v3 (Szegedy, Vanhoucke, Ioffe, Shlens and Wojna, 2016)."""

from __future__ import annotations

from typing import Any

from oarlock import nn
from oarlock import tensor as T
from oarlock.core.tensor import Tensor
from oarlock.vision.models.parts import Pretrained, classic_dropout, conv_block, named, uniform, with_weights

__all__ = ["InceptionV3", "inception_v3"]

Branch = dict[str, nn.Layer]
"""Layers that run in turn, by their names in the block."""
_ROW, _COLUMN = (1, 7), (7, 1)


def _halving(inputs: int, outputs: int) -> nn.Sequential:
    return conv_block(inputs, outputs, 3, 2, pads=False)


def _numbered(name: str, *layers: nn.Layer) -> Branch:
    return {f"{name}_{number}": layer for number, layer in enumerate(layers, 1)}


def _averaged(inputs: int, outputs: int) -> Branch:
    return {"branch_pool": nn.AvgPool2D(3, 1, 1, exclusive=False), "branch_pool_conv": conv_block(inputs, outputs)}


class _InceptionBlock(nn.Layer):
    """Branches that read one input, and whose channels are joined."""

    def __init__(self, *branches: Branch) -> None:
        super().__init__()
        self._branches = [list(branch) for branch in branches]
        for branch in branches:
            for name, layer in branch.items():
                self.add_sublayer(name, layer)

    def forward(self, x: Tensor) -> Tensor:
        results = []
        for names in self._branches:
            y = x
            for name in names:
                y = getattr(self, name)(y)
            results.append(y)
        return T.concat(results, 1)


def _fine_block(inputs: int, pooled: int) -> _InceptionBlock:
    return _InceptionBlock(
        {"branch1x1": conv_block(inputs, 64)},
        _numbered("branch5x5", conv_block(inputs, 48), conv_block(48, 64, 5)),
        _numbered("branch3x3dbl", conv_block(inputs, 64), conv_block(64, 96, 3), conv_block(96, 96, 3)),
        _averaged(inputs, pooled),
    )


def _first_reduction(inputs: int) -> _InceptionBlock:
    return _InceptionBlock(
        {"branch3x3": _halving(inputs, 384)},
        _numbered("branch3x3dbl", conv_block(inputs, 64), conv_block(64, 96, 3), _halving(96, 96)),
        {"branch_pool": nn.MaxPool2D(3, 2)},
    )


def _factorized(inputs: int, width: int, *kernels: tuple[int, int]) -> list[nn.Layer]:
    """Down to `width` channels, then through one-dimensional kernels, of which the last gives 192."""
    inner = [conv_block(inputs, width), *[conv_block(width, width, kernel) for kernel in kernels[:-1]]]
    return [*inner, conv_block(width, 192, kernels[-1])]


def _middle_block(inputs: int, width: int) -> _InceptionBlock:
    return _InceptionBlock(
        {"branch1x1": conv_block(inputs, 192)},
        _numbered("branch7x7", *_factorized(inputs, width, _ROW, _COLUMN)),
        _numbered("branch7x7dbl", *_factorized(inputs, width, _COLUMN, _ROW, _COLUMN, _ROW)),
        _averaged(inputs, 192),
    )


def _second_reduction(inputs: int) -> _InceptionBlock:
    return _InceptionBlock(
        _numbered("branch3x3", conv_block(inputs, 192), _halving(192, 320)),
        _numbered("branch7x7x3", *_factorized(inputs, 192, _ROW, _COLUMN), _halving(192, 192)),
        {"branch_pool": nn.MaxPool2D(3, 2)},
    )


class _CoarseBlock(nn.Layer):
    """Two of its branches fork into a row and a column."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.branch1x1, self.branch3x3_1 = conv_block(inputs, 320), conv_block(inputs, 384)
        self.branch3x3_2a, self.branch3x3_2b = conv_block(384, 384, (1, 3)), conv_block(384, 384, (3, 1))
        self.branch3x3dbl_1, self.branch3x3dbl_2 = conv_block(inputs, 448), conv_block(448, 384, 3)
        self.branch3x3dbl_3a, self.branch3x3dbl_3b = conv_block(384, 384, (1, 3)), conv_block(384, 384, (3, 1))
        self.branch_pool, self.branch_pool_conv = _averaged(inputs, 192).values()

    def forward(self, x: Tensor) -> Tensor:
        short, long = self.branch3x3_1(x), self.branch3x3dbl_2(self.branch3x3dbl_1(x))
        forks = (
            self.branch3x3_2a(short),
            self.branch3x3_2b(short),
            self.branch3x3dbl_3a(long),
            self.branch3x3dbl_3b(long),
        )
        return T.concat([self.branch1x1(x), *forks, self.branch_pool_conv(self.branch_pool(x))], 1)


class InceptionV3(nn.Layer):
    """Made for images of 299 by 299 pixels, and needs at least 75. It has no auxiliary classifier."""

    def __init__(self, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__()
        self.num_classes, self.with_pool = num_classes, with_pool
        self.inception_stem = named(
            conv_1a_3x3=_halving(3, 32),
            conv_2a_3x3=conv_block(32, 32, 3, pads=False),
            conv_2b_3x3=conv_block(32, 64, 3),
            max_pool=nn.MaxPool2D(3, 2),
            conv_3b_1x1=conv_block(64, 80),
            conv_4a_3x3=conv_block(80, 192, 3, pads=False),
            last_pool=nn.MaxPool2D(3, 2),
        )
        blocks = [_fine_block(192, 32), _fine_block(256, 64), _fine_block(288, 64), _first_reduction(288)]
        blocks += [*[_middle_block(768, width) for width in (128, 160, 160, 192)], _second_reduction(768)]
        self.inception_block_list = nn.LayerList([*blocks, _CoarseBlock(1280), _CoarseBlock(2048)])
        if with_pool:
            self.avg_pool = nn.AdaptiveAvgPool2D(1)
        if num_classes > 0:
            self.dropout, self.fc = classic_dropout(0.2), nn.Linear(2048, num_classes, uniform(2048))

    def forward(self, x: Tensor) -> Tensor:
        x = self.inception_stem(x)
        for block in self.inception_block_list:
            x = block(x)
        x = self.avg_pool(x) if self.with_pool else x
        logits: Tensor = self.fc(self.dropout(x.flatten(1))) if self.num_classes > 0 else x
        return logits


def inception_v3(pretrained: Pretrained = False, **kwargs: Any) -> InceptionV3:
    """An `InceptionV3`, optionally with ImageNet weights."""
    return with_weights(InceptionV3(**kwargs), "inception_v3", pretrained)
