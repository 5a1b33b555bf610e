"""What the op table cannot say about losses: their layers, extreme inputs and rescaled gradients."""

import inspect

import numpy as np
import pytest
from scipy import special

import oarlock.nn.functional as F
from oarlock import nn, to_tensor
from oarlock.nn.layer import loss, vision

RNG = np.random.default_rng(0)


def leaf(array):
    return to_tensor(np.asarray(array, "float32"), stop_gradient=False)


def gradient(function, array):
    x = leaf(array)
    function(x).backward()
    return x.grad.numpy()


LAYERS = [getattr(module, name) for module in (loss, vision) for name in module.__all__]


@pytest.mark.parametrize(
    "kind", [kind for kind in LAYERS if hasattr(kind, "_function")], ids=lambda kind: kind.__name__
)
def test_a_layer_hands_each_option_to_the_parameter_of_that_name(kind, monkeypatch):
    signature = inspect.signature(kind._function)
    monkeypatch.setattr(kind, "_function", lambda *args, **kwargs: signature.bind(*args, **kwargs).arguments)
    options = {key: "sum" if key == "reduction" else key for key in inspect.signature(kind).parameters if key != "name"}
    tensors = [p.name for p in signature.parameters.values() if p.default is p.empty and p.name not in options]
    assert kind(**options)(*tensors).items() >= {**options, **dict(zip(tensors, tensors))}.items()


def test_a_layer_rejects_an_unknown_reduction_at_once():
    nn.KLDivLoss("batchmean")
    with pytest.raises(ValueError, match="reduction must be"):
        nn.MSELoss("batchmean")


@pytest.mark.parametrize(("label", "is_soft"), [([1], False), ([[0.0, 1.0, 0.0]], True)])
def test_a_masked_class_leaves_cross_entropy_finite(label, is_soft):
    logits = leaf([[0, 0, -np.inf]])
    value = F.cross_entropy(logits, to_tensor(label), soft_label=is_soft)
    value.backward()
    assert value.item() == pytest.approx(np.log(2))
    np.testing.assert_allclose(logits.grad.numpy(), [[0.5, -0.5, 0]], atol=1e-6)


def test_saturated_probabilities_have_finite_gradients():
    grads = gradient(lambda p: F.binary_cross_entropy(p, to_tensor([0.0, 1, 1, 0]), reduction="sum"), [0, 1, 0, 1])
    np.testing.assert_allclose(grads, [0, 0, -1e12, 1e12], rtol=1e-6)


def test_a_half_precision_mean_does_not_overflow():
    x = to_tensor(np.full(1000, 100, "float16"))
    assert F.l1_loss(x, x * 0).item() == 100


def test_ctc_can_divide_gradients_by_time():
    logits, rest = RNG.normal(size=(5, 2, 4)), [to_tensor(item) for item in ([[1, 2], [3, 3]], [5, 4], [2, 2])]
    plain, scaled = (gradient(lambda x, flag=flag: nn.CTCLoss()(x, *rest, flag), logits) for flag in (False, True))
    np.testing.assert_allclose(scaled, plain / [[5], [4]], atol=1e-6)


def test_ctc_of_a_label_without_probability():
    logits, rest = [[[0, -np.inf]]] * 2, [to_tensor(item) for item in ([[1]], [2], [1])]
    assert F.ctc_loss(leaf(logits), *rest).item() == np.inf
    assert F.ctc_loss(leaf(logits), *rest, zero_infinity=True).item() == 0
    assert not gradient(lambda x: F.ctc_loss(x, *rest, zero_infinity=True), logits).any()


def test_fastemit_raises_only_the_gradient_of_labels():
    logs, rest = RNG.normal(size=(1, 3, 3, 3)), [to_tensor(item) for item in ([[1, 2]], [3], [2])]
    plain, eager = (gradient(lambda x, share=share: F.rnnt_loss(x, *rest, 0, share), logs) for share in (0, 0.5))
    np.testing.assert_allclose(eager, plain * [1, 1.5, 1.5], atol=1e-6)


def test_adaptive_softmax_is_a_distribution_and_trains_every_cluster():
    layer, x = nn.AdaptiveLogSoftmaxWithLoss(8, 9, [2, 5], div_value=2.0, head_bias=True), leaf(RNG.normal(size=(3, 8)))
    logs = layer.log_prob(x).numpy()
    np.testing.assert_allclose(special.logsumexp(logs, 1), 0, atol=1e-5)
    assert layer.predict(x).tolist() == logs.argmax(1).tolist()
    layer(x, to_tensor([0, 3, 8]))[1].backward()
    assert [weight.grad.numpy().any() for weight in layer.parameters()] == [True] * 6


def test_hsigmoid_layer_with_zero_weights_costs_one_bit_for_each_level():
    layer = nn.HSigmoidLoss(3, 8, nn.initializer.Constant(0.0))
    np.testing.assert_allclose(
        layer(leaf(np.ones((2, 3))), to_tensor([0, 7])).numpy(), [[3 * np.log(2)]] * 2, rtol=1e-6
    )


@pytest.mark.parametrize(("wanted", "count"), [(2, 3), (6, 6)])
def test_sampled_class_centers_include_every_label(wanted, count):
    renumbered, classes = (x.tolist() for x in F.class_center_sample(to_tensor([7, 2, 7, 4]), 9, wanted))
    assert (renumbered, classes[:3]) == ([2, 0, 2, 1], [2, 4, 7])
    assert len(classes) == len(set(classes) & set(range(9))) == count


def test_tensors_and_layers_given_to_a_loss_are_its_members():
    weighted = nn.BCEWithLogitsLoss(pos_weight=to_tensor([1.0, 2.0])).to(dtype="float64")
    assert weighted.pos_weight.numpy().dtype == np.float64 and not weighted.state_dict()
    learned = nn.TripletMarginWithDistanceLoss(nn.Bilinear(2, 2, 1))
    assert list(learned.state_dict()) == ["distance_function.weight", "distance_function.bias"]
