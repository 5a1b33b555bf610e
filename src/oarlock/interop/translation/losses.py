"""Loss functions. Those that are absent here are stored as plain arithmetic."""

from __future__ import annotations

from typing import Any

from oarlock import tensor as T
from oarlock.core.tensor import Tensor
from oarlock.interop.translation.table import rule
from oarlock.nn import functional as F

rule("bce_loss", "X Label")(lambda x, label: F.binary_cross_entropy(x, label, reduction="none"))
rule("huber_loss", "X Y | delta")(lambda x, label, delta: F.smooth_l1_loss(x, label, "none", delta))
rule("kldiv_loss", "X Target | reduction log_target", "Loss")(F.kl_div)
rule("legacy:log_loss", "Predicted Labels | epsilon", "Loss")(F.log_loss)


@rule(
    "cross_entropy_with_softmax softmax_with_cross_entropy",
    "Logits Label | soft_label use_softmax ignore_index axis",
    "Softmax Loss",
)
def _cross_entropy(x: Tensor, label: Tensor, use_softmax: bool = True, axis: int = -1, **options: Any) -> Any:
    loss = F.cross_entropy(x, label, reduction="none", axis=axis, use_softmax=use_softmax, **options)
    return F.softmax(x, axis) if use_softmax else x, loss if loss.ndim == x.ndim else T.unsqueeze(loss, axis)


@rule("sigmoid_cross_entropy_with_logits", "X Label pos_weight | normalize ignore_index")
def _sigmoid_cross_entropy(
    x: Tensor, label: Tensor, scale: Tensor | None, normalize: bool = False, ignore_index: int = -100
) -> Tensor:
    """`scale` is not the API's `pos_weight`: the program has already blended that with the label."""
    losses = F.binary_cross_entropy_with_logits(x, label, reduction="none")
    if scale is not None:
        losses = losses - (scale - 1) * F.log_sigmoid(x)
    counts = label != ignore_index
    losses = T.where(counts, losses, T.zeros_like(losses))
    result: Tensor = losses / T.clip(T.sum(counts), 1).astype(x.dtype) if normalize else losses
    return result


@rule("hsigmoid_loss hierarchical_sigmoid", "X Label W Bias PathTable PathCode | num_classes")
def _hierarchical_sigmoid(x: Tensor, label: Tensor, *tree: Any, num_classes: int) -> Tensor:
    return F.hsigmoid_loss(x, label, num_classes, *tree)


@rule("warpctc", "Logits Label LogitsLength LabelLength | blank norm_by_times", "Loss")
def _ctc(logits: Tensor, labels: Tensor, lengths: Any, label_lengths: Any, **options: Any) -> Tensor:
    if lengths is None or label_lengths is None:
        raise NotImplementedError("LoD sequences are not supported")
    return T.unsqueeze(F.ctc_loss(logits, labels, lengths, label_lengths, reduction="none", **options), 1)


@rule("warprnnt", "input label input_lengths label_lengths | blank fastemit_lambda", "loss")
def _transducer(*operands: Any, **options: Any) -> Tensor:
    options["reduction"] = "none"
    return F.rnnt_loss(*operands, **options)
