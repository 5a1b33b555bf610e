"""The loss functions as layers."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from oarlock.core import primitives as P
from oarlock.core.tensor import Tensor
from oarlock.framework.param_attr import ParamAttrLike
from oarlock.nn.functional import loss as F
from oarlock.nn.functional.class_losses import adaptive_log_probabilities
from oarlock.nn.functional.loss_reduction import check_reduction
from oarlock.nn.layer.function_layer import FunctionLayer
from oarlock.nn.layer.layers import Layer

__all__ = [
    "AdaptiveLogSoftmaxWithLoss",
    "BCELoss",
    "BCEWithLogitsLoss",
    "CTCLoss",
    "CosineEmbeddingLoss",
    "CrossEntropyLoss",
    "GaussianNLLLoss",
    "HSigmoidLoss",
    "HingeEmbeddingLoss",
    "KLDivLoss",
    "L1Loss",
    "MSELoss",
    "MarginRankingLoss",
    "MultiLabelMarginLoss",
    "MultiLabelSoftMarginLoss",
    "MultiMarginLoss",
    "NLLLoss",
    "PoissonNLLLoss",
    "RNNTLoss",
    "SmoothL1Loss",
    "SoftMarginLoss",
    "TripletMarginLoss",
    "TripletMarginWithDistanceLoss",
]


class _Loss(FunctionLayer):
    """`forward` takes the function's tensors, and adds the layer's options."""

    _extra_reductions: tuple[str, ...] = ()

    def _remember(self, name: str | None, reduction: str, **options: object) -> None:
        check_reduction(reduction, *self._extra_reductions)
        self._configure(name, reduction=reduction, **options)

    def forward(self, *tensors: Tensor | None, **named: Tensor | None) -> Any:
        return type(self)._function(*tensors, **named, **dict(zip(self._arguments, self._values())))


class CrossEntropyLoss(_Loss, function=F.cross_entropy):
    """`cross_entropy` as a layer."""

    def __init__(
        self,
        weight: Tensor | None = None,
        ignore_index: int = -100,
        reduction: str = "mean",
        soft_label: bool = False,
        axis: int = -1,
        use_softmax: bool = True,
        label_smoothing: float = 0.0,
        name: str | None = None,
    ) -> None:
        self._remember(
            name,
            reduction,
            weight=weight,
            ignore_index=ignore_index,
            soft_label=soft_label,
            axis=axis,
            use_softmax=use_softmax,
            label_smoothing=label_smoothing,
        )


class NLLLoss(_Loss, function=F.nll_loss):
    """`nll_loss` as a layer."""

    def __init__(
        self, weight: Tensor | None = None, ignore_index: int = -100, reduction: str = "mean", name: str | None = None
    ) -> None:
        self._remember(name, reduction, weight=weight, ignore_index=ignore_index)


class MSELoss(_Loss, function=F.mse_loss):
    """`mse_loss` as a layer."""

    def __init__(self, reduction: str = "mean") -> None:
        self._remember(None, reduction)


class L1Loss(_Loss, function=F.l1_loss):
    """`l1_loss` as a layer."""

    def __init__(self, reduction: str = "mean", name: str | None = None) -> None:
        self._remember(name, reduction)


class SmoothL1Loss(_Loss, function=F.smooth_l1_loss):
    """`smooth_l1_loss` as a layer."""

    def __init__(
        self, reduction: str = "mean", delta: float = 1.0, is_huber: bool = True, name: str | None = None
    ) -> None:
        self._remember(name, reduction, delta=delta, is_huber=is_huber)


class BCELoss(_Loss, function=F.binary_cross_entropy):
    """`binary_cross_entropy` as a layer."""

    def __init__(self, weight: Tensor | None = None, reduction: str = "mean", name: str | None = None) -> None:
        self._remember(name, reduction, weight=weight)


class BCEWithLogitsLoss(_Loss, function=F.binary_cross_entropy_with_logits):
    """`binary_cross_entropy_with_logits` as a layer."""

    def __init__(
        self,
        weight: Tensor | None = None,
        reduction: str = "mean",
        pos_weight: Tensor | None = None,
        name: str | None = None,
    ) -> None:
        self._remember(name, reduction, weight=weight, pos_weight=pos_weight)


class KLDivLoss(_Loss, function=F.kl_div):
    """`kl_div` as a layer."""

    _extra_reductions = ("batchmean",)

    def __init__(self, reduction: str = "mean", log_target: bool = False) -> None:
        self._remember(None, reduction, log_target=log_target)


class PoissonNLLLoss(_Loss, function=F.poisson_nll_loss):
    """`poisson_nll_loss` as a layer."""

    def __init__(
        self,
        log_input: bool = True,
        full: bool = False,
        epsilon: float = 1e-08,
        reduction: str = "mean",
        name: str | None = None,
    ) -> None:
        self._remember(name, reduction, log_input=log_input, full=full, epsilon=epsilon)


class GaussianNLLLoss(_Loss, function=F.gaussian_nll_loss):
    """`gaussian_nll_loss` as a layer."""

    def __init__(
        self, full: bool = False, epsilon: float = 1e-06, reduction: str = "mean", name: str | None = None
    ) -> None:
        self._remember(name, reduction, full=full, epsilon=epsilon)


class MarginRankingLoss(_Loss, function=F.margin_ranking_loss):
    """`margin_ranking_loss` as a layer."""

    def __init__(self, margin: float = 0.0, reduction: str = "mean", name: str | None = None) -> None:
        self._remember(name, reduction, margin=margin)


class HingeEmbeddingLoss(_Loss, function=F.hinge_embedding_loss):
    """`hinge_embedding_loss` as a layer."""

    def __init__(self, margin: float = 1.0, reduction: str = "mean", name: str | None = None) -> None:
        self._remember(name, reduction, margin=margin)


class CosineEmbeddingLoss(_Loss, function=F.cosine_embedding_loss):
    """`cosine_embedding_loss` as a layer."""

    def __init__(self, margin: float = 0, reduction: str = "mean", name: str | None = None) -> None:
        self._remember(name, reduction, margin=margin)


class SoftMarginLoss(_Loss, function=F.soft_margin_loss):
    """`soft_margin_loss` as a layer."""

    def __init__(self, reduction: str = "mean", name: str | None = None) -> None:
        self._remember(name, reduction)


class MultiLabelSoftMarginLoss(_Loss, function=F.multi_label_soft_margin_loss):
    """`multi_label_soft_margin_loss` as a layer."""

    def __init__(self, weight: Tensor | None = None, reduction: str = "mean", name: str | None = None) -> None:
        self._remember(name, reduction, weight=weight)


class MultiMarginLoss(_Loss, function=F.multi_margin_loss):
    """`multi_margin_loss` as a layer."""

    def __init__(
        self,
        p: int = 1,
        margin: float = 1.0,
        weight: Tensor | None = None,
        reduction: str = "mean",
        name: str | None = None,
    ) -> None:
        self._remember(name, reduction, p=p, margin=margin, weight=weight)


class MultiLabelMarginLoss(_Loss, function=F.multi_label_margin_loss):
    """`multi_label_margin_loss` as a layer."""

    def __init__(self, reduction: str = "mean", name: str | None = None) -> None:
        self._remember(name, reduction)


class TripletMarginLoss(_Loss, function=F.triplet_margin_loss):
    """`triplet_margin_loss` as a layer."""

    def __init__(
        self,
        margin: float = 1.0,
        p: float = 2.0,
        epsilon: float = 1e-06,
        swap: bool = False,
        reduction: str = "mean",
        name: str | None = None,
    ) -> None:
        self._remember(name, reduction, margin=margin, p=p, epsilon=epsilon, swap=swap)


class TripletMarginWithDistanceLoss(_Loss, function=F.triplet_margin_with_distance_loss):
    """`triplet_margin_with_distance_loss` as a layer."""

    def __init__(
        self,
        distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
        margin: float = 1.0,
        swap: bool = False,
        reduction: str = "mean",
        name: str | None = None,
    ) -> None:
        self._remember(name, reduction, distance_function=distance_function, margin=margin, swap=swap)


class RNNTLoss(_Loss, function=F.rnnt_loss):
    """`rnnt_loss` as a layer."""

    def __init__(
        self, blank: int = 0, fastemit_lambda: float = 0.001, reduction: str = "mean", name: str | None = None
    ) -> None:
        self._remember(name, reduction, blank=blank, fastemit_lambda=fastemit_lambda)


class CTCLoss(_Loss, function=F.ctc_loss):
    """`ctc_loss` as a layer."""

    def __init__(self, blank: int = 0, reduction: str = "mean", zero_infinity: bool = False) -> None:
        self._remember(None, reduction, blank=blank, zero_infinity=zero_infinity)

    def forward(self, *tensors: Tensor | None, **named: Tensor | None) -> Any:
        if len(tensors) == 5:  # the function takes it after the options
            return super().forward(*tensors[:4], norm_by_times=tensors[4], **named)
        return super().forward(*tensors, **named)


class HSigmoidLoss(Layer):
    """`hsigmoid_loss` with a classifier for each inner node of the tree."""

    def __init__(
        self,
        feature_size: int,
        num_classes: int,
        weight_attr: ParamAttrLike = None,
        bias_attr: ParamAttrLike = None,
        is_custom: bool = False,
        is_sparse: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__()
        if num_classes < 2 and not is_custom:
            raise ValueError(f"num_classes must be at least 2, not {num_classes}")
        self._num_classes, self._is_sparse = num_classes, is_sparse
        nodes = num_classes if is_custom else num_classes - 1
        self.weight = self.create_parameter([nodes, feature_size], weight_attr)
        self.bias = self.create_parameter([nodes, 1], bias_attr, is_bias=True)

    def forward(
        self, input: Tensor, label: Tensor, path_table: Tensor | None = None, path_code: Tensor | None = None
    ) -> Tensor:
        return F.hsigmoid_loss(
            input, label, self._num_classes, self.weight, self.bias, path_table, path_code, self._is_sparse
        )


class AdaptiveLogSoftmaxWithLoss(Layer):
    """A softmax over many classes, whose rare ones form clusters behind narrower projections."""

    def __init__(
        self,
        in_features: int,
        n_classes: int,
        cutoffs: Sequence[int],
        weight_attr: ParamAttrLike = None,
        bias_attr: ParamAttrLike = None,
        div_value: float = 4.0,
        head_bias: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self.in_features, self.n_classes, self.div_value = in_features, n_classes, div_value
        self.cutoffs = [*cutoffs, n_classes]
        if not cutoffs or any(low >= high for low, high in itertools.pairwise([0, *self.cutoffs])):
            raise ValueError(f"cutoffs must increase from above 0 to below {n_classes}, but are {list(cutoffs)}")
        self.shortlist_size, self.n_clusters = self.cutoffs[0], len(cutoffs)
        self.head_size = self.shortlist_size + self.n_clusters
        self.head_weight = self.create_parameter([in_features, self.head_size], weight_attr)
        self.head_bias = self.create_parameter([self.head_size], bias_attr, is_bias=True) if head_bias else None
        self.tail_weights = []
        for cluster, (low, high) in enumerate(itertools.pairwise(self.cutoffs)):
            width = int(in_features // div_value ** (cluster + 1))
            pair = [self.create_parameter(shape, weight_attr) for shape in ([in_features, width], [width, high - low])]
            self.tail_weights.append(pair)
            for position, weight in enumerate(pair):
                self.add_parameter(f"tail_weight_{cluster}_{position}", weight)

    def forward(self, input: Tensor, label: Tensor) -> tuple[Tensor, Tensor]:
        return F.adaptive_log_softmax_with_loss(
            input, label, self.head_weight, self.tail_weights, self.cutoffs, self.head_bias
        )

    def log_prob(self, input: Tensor) -> Tensor:
        """The log-probability of every class."""
        return adaptive_log_probabilities(input, self.head_weight, self.tail_weights, self.head_bias)

    def predict(self, input: Tensor) -> Tensor:
        """The likeliest class of each row."""
        logs = self.log_prob(input)
        return P.reshape(P.first_position(logs, P.reduce_max(logs, axes=(1,)), 1), shape=(input.shape[0],))
