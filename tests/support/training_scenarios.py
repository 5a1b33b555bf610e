"""Short uses of the training API, each a function of the `paddle` module that returns plain data.

Running this file under PaddlePaddle 3.3.1 writes training_scenarios.json, the figures that the tests expect.
"""

import importlib
import json
from functools import partial
from pathlib import Path

import numpy as np

FIGURES = Path(__file__).with_suffix(".json")


def _plain(item):
    if isinstance(item, dict):
        return {key: _plain(value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return [_plain(value) for value in item]
    if hasattr(item, "tolist"):
        return _plain(item.tolist())
    return float(f"{item:.7g}") if isinstance(item, float) else item


def _train(paddle, make, steps=7, **weight_attr):
    rng = np.random.default_rng(0)
    with paddle.utils.unique_name.guard():
        line = paddle.nn.Linear(2, 2, weight_attr=paddle.ParamAttr(**weight_attr))
        for param in line.parameters():
            param.set_value(rng.normal(size=param.shape).astype("float32"))
        optimizer = make(line)
        for _ in range(steps):
            (line(paddle.to_tensor(rng.normal(size=(4, 2)).astype("float32"))) ** 2).mean().backward()
            optimizer.step()
            optimizer.clear_grad()
    return {"parameters": line.parameters(), "state": optimizer.state_dict()}


def _optimizer(name, options, paddle, **weight_attr):
    options = options(paddle) if callable(options) else options
    kind = getattr(paddle.optimizer, name)
    return _train(paddle, lambda line: kind(learning_rate=0.05, parameters=line.parameters(), **options), **weight_attr)


def _groups(name, first, paddle):
    def make(line):
        groups = [{"params": [line.weight], "learning_rate": 0.5, **first}, {"params": [line.bias]}]
        clip = paddle.nn.ClipGradByGlobalNorm(0.5)
        return getattr(paddle.optimizer, name)(0.05, parameters=groups, weight_decay=0.1, grad_clip=clip)

    return _train(paddle, make, learning_rate=3.0)


def _attributes(name, paddle):
    options = {"weight_decay": 0.1, "grad_clip": paddle.nn.ClipGradByGlobalNorm(0.1)}
    return _optimizer(
        name, options, paddle, learning_rate=2.0, regularizer=paddle.regularizer.L1Decay(0.3), need_clip=False
    )


def _lbfgs(search, paddle):
    point = paddle.create_parameter([3], "float64", default_initializer=paddle.nn.initializer.Constant(0.5))
    optimizer = paddle.optimizer.LBFGS(0.5, max_iter=3, line_search_fn=search, parameters=[point])

    def closure():
        optimizer.clear_grad()
        loss = (paddle.to_tensor([1.0, 2.0, 5.0], "float64") * (point - 2) ** 2).sum() + (point**4).sum()
        loss.backward()
        return loss

    return [[float(optimizer.step(closure)) for _ in range(2)], point]


def _model_average(paddle):
    point = paddle.create_parameter([1], "float32")
    average, seen = paddle.incubate.ModelAverage(0.5, [point], min_average_window=2, max_average_window=4), []
    for step in range(12):
        point.set_value(np.float32([step**2]))
        point.sum().backward()
        average.step()
        with average.apply():
            seen.append(point.item())
    return [seen, point]


OPTIMIZERS = {
    "SGD": ("SGD", {}),
    "SGD L1": ("SGD", lambda p: {"weight_decay": p.regularizer.L1Decay(0.2)}),
    "SGD clip value": ("SGD", lambda p: {"grad_clip": p.nn.ClipGradByValue(0.3, -0.1)}),
    "SGD clip norm": ("SGD", lambda p: {"grad_clip": p.nn.ClipGradByNorm(0.4), "weight_decay": 0.2}),
    "Momentum": ("Momentum", {"weight_decay": 0.1}),
    "Momentum Nesterov": ("Momentum", lambda p: {"use_nesterov": True, "grad_clip": p.nn.ClipGradByGlobalNorm(0.6)}),
    "Adam": ("Adam", {"weight_decay": 0.1, "epsilon": 0.01}),
    "Adam amsgrad": ("Adam", {"amsgrad": True, "beta2": 0.5}),
    "AdamW": ("AdamW", {"weight_decay": 0.3, "apply_decay_param_fun": lambda name: "w_" in name}),
    "Adamax": ("Adamax", {"epsilon": 0.01}),
    "Adagrad": ("Adagrad", {"initial_accumulator_value": 0.5, "epsilon": 0.01}),
    "Adadelta": ("Adadelta", {"epsilon": 0.01}),
    "RMSProp": ("RMSProp", {"epsilon": 0.01}),
    "RMSProp centered": ("RMSProp", {"centered": True, "momentum": 0.5}),
    "Lamb": ("Lamb", {"lamb_weight_decay": 0.1, "exclude_from_weight_decay_fn": lambda param: param.ndim == 1}),
    "Lamb always": ("Lamb", {"lamb_weight_decay": 0.0, "always_adapt": True}),
    "NAdam": ("NAdam", {"momentum_decay": 0.1}),
    "RAdam": ("RAdam", {"beta2": 0.9}),
    "Rprop": ("Rprop", {"learning_rate_range": (0.02, 0.08)}),
    "ASGD": ("ASGD", {"batch_num": 3}),
}

SCHEDULES = {
    "Noam": lambda lr: lr.NoamDecay(16, 4),
    "Piecewise": lambda lr: lr.PiecewiseDecay([2, 5], [0.3, 0.2, 0.1]),
    "NaturalExp": lambda lr: lr.NaturalExpDecay(0.5, 0.2),
    "InverseTime": lambda lr: lr.InverseTimeDecay(0.5, 0.2, last_epoch=3),
    "Polynomial": lambda lr: lr.PolynomialDecay(0.5, 6, power=2.0),
    "Polynomial cycle": lambda lr: lr.PolynomialDecay(0.5, 4, cycle=True),
    "Warmup": lambda lr: lr.LinearWarmup(0.4, 3, 0.0, 0.5),
    "Warmup cosine": lambda lr: lr.LinearWarmup(lr.CosineAnnealingDecay(0.5, 6), 3, 0.1, 0.5),
    "Exponential": lambda lr: lr.ExponentialDecay(0.5, 0.8),
    "MultiStep": lambda lr: lr.MultiStepDecay(0.5, [2, 7], 0.5),
    "Step": lambda lr: lr.StepDecay(0.5, 3),
    "Lambda": lambda lr: lr.LambdaDecay(0.5, lambda epoch: 1 / (epoch + 2)),
    "Multiplicative": lambda lr: lr.MultiplicativeDecay(0.5, lambda epoch: epoch / (epoch + 2)),
    "Cosine": lambda lr: lr.CosineAnnealingDecay(0.5, 4, 0.1),
    "WarmRestarts": lambda lr: lr.CosineAnnealingWarmRestarts(0.5, 2, 2, 0.1),
    "OneCycle": lambda lr: lr.OneCycleLR(0.5, 12),
    "OneCycle three": lambda lr: lr.OneCycleLR(0.5, 12, anneal_strategy="linear", three_phase=True),
    "Cyclic": lambda lr: lr.CyclicLR(0.1, 0.5, 2, 3, "triangular2"),
    "Cyclic exp": lambda lr: lr.CyclicLR(0.1, 0.5, 3, mode="exp_range", exp_gamma=0.9),
    "Cyclic custom": lambda lr: lr.CyclicLR(0.1, 0.5, 2, scale_fn=lambda cycle: 1 / cycle),
    "Linear": lambda lr: lr.LinearLR(0.5, 5, 0.2, 0.9),
}


def _schedule(make, paddle):
    schedule, rates = make(paddle.optimizer.lr), []
    for _ in range(12):
        rates.append(schedule())
        schedule.step()
    return [rates, schedule.state_dict()]


def _plateau(paddle):
    schedule, rates = paddle.optimizer.lr.ReduceOnPlateau(1.0, factor=0.5, patience=1, cooldown=1, min_lr=0.2), []
    for loss in (5, 4, 4, 4, 4, 4, 4, 3, 3, 3, 3, 3, 3):
        schedule.step(paddle.to_tensor(float(loss)))
        rates.append(schedule())
    return [rates, schedule.state_dict()]


def _metrics(paddle):
    rng = np.random.default_rng(1)
    scores, labels = paddle.to_tensor(rng.random((20, 5), "float32")), paddle.to_tensor(rng.integers(0, 5, (20, 1)))
    accuracy = paddle.metric.Accuracy((1, 3))
    batches = [accuracy.update(accuracy.compute(scores, y)) for y in (labels, paddle.eye(5)[4 - labels[:, 0]])]
    chances, truth = np.append(rng.random(29), 0.5), np.append(rng.integers(0, 2, 29), 1)
    binary = [paddle.metric.Precision(), paddle.metric.Recall(), paddle.metric.Auc(num_thresholds=10)]
    for metric, preds in zip(binary, (chances, chances, np.stack([1 - chances, chances], 1))):
        metric.update(preds, truth)
    totals = [[metric.name(), metric.accumulate()] for metric in (accuracy, *binary)]
    return [batches, totals, paddle.metric.accuracy(scores, labels, k=2)]


def _samplers(paddle):
    io = paddle.io
    data = io.TensorDataset([paddle.arange(11)])
    np.random.seed(3)
    samplers = [
        io.BatchSampler(data, shuffle=True, batch_size=4),
        io.BatchSampler(data, batch_size=4, drop_last=True),
        io.RandomSampler(data, replacement=True, num_samples=5),
        io.WeightedRandomSampler(np.array([0.1, 0.5, 2.0, 1.0]), 6),
        *[io.DistributedBatchSampler(data, 3, 3, rank, shuffle=True) for rank in range(3)],
        io.DistributedBatchSampler(data, 4, 2, 1, drop_last=True),
    ]
    return [[len(sampler), list(sampler), list(sampler)] for sampler in samplers]


def _collation(paddle):
    class Samples(paddle.io.Dataset):
        def __len__(self):
            return 3

        def __getitem__(self, index):
            return {"x": np.full(2, index, "uint8"), "pair": (index, index / 2), "name": f"n{index}"}

    batch = next(iter(paddle.io.DataLoader(Samples(), batch_size=2)))
    return [batch, [str(field.dtype) for field in (batch["x"], *batch["pair"])], type(batch["pair"]).__name__]


def _network(paddle):
    nn = paddle.nn
    features = [
        nn.Conv2D(2, 4, 3, groups=2),
        nn.BatchNorm2D(4),
        nn.LeakyReLU(),
        nn.AvgPool2D(2),
        nn.AdaptiveAvgPool2D(1),
    ]
    return nn.Sequential(*features, nn.Flatten(), nn.Linear(4, 3))


def _sizes(paddle):
    return [paddle.summary(_network(paddle), (1, 2, 8, 8)), paddle.flops(_network(paddle), [1, 2, 8, 8])]


def _fit(make_callbacks, options, paddle):
    rng, seen = np.random.default_rng(2), []
    net = paddle.nn.Linear(2, 3)
    net.weight.set_value(rng.normal(size=(2, 3)).astype("float32"))
    train, held_out = (
        paddle.io.TensorDataset(
            [paddle.to_tensor(x) for x in (rng.random((n, 2), "float32"), rng.integers(0, 3, (n, 1)))]
        )
        for n in (10, 4)
    )

    class Recorder(paddle.callbacks.Callback):
        def on_epoch_end(self, epoch, logs=None):
            seen.append([epoch, dict(logs), self.model._optimizer.get_lr()])

    model = paddle.Model(net)
    model.prepare(
        paddle.optimizer.SGD(0.5, net.parameters()), paddle.nn.CrossEntropyLoss(), paddle.metric.Accuracy((1, 2))
    )
    model.fit(
        train,
        held_out,
        4,
        shuffle=False,
        verbose=0,
        callbacks=[Recorder(), *make_callbacks(paddle.callbacks)],
        **options,
    )
    return [seen, net.weight, model.evaluate(held_out, 3, verbose=0), model.predict(held_out, 3, verbose=0)]


def _plateau_rates(paddle):
    """Only the rates: Paddle reports the reduced ones, but goes on training with the first."""
    seen, *_ = _fit(
        lambda c: [c.ReduceLROnPlateau(patience=1, min_delta=5, cooldown=2, verbose=0)], {"epochs": 6}, paddle
    )
    return [rate for _, _, rate in seen]


SCENARIOS = {
    **{f"optimizer {title}": partial(_optimizer, *case) for title, case in OPTIMIZERS.items()},
    "optimizer groups Momentum": partial(_groups, "Momentum", {"weight_decay": 0.3, "momentum": 0.5}),
    "optimizer groups AdamW": partial(_groups, "AdamW", {"weight_decay": 0.3, "beta1": 0.5}),
    **{f"optimizer attributes {name}": partial(_attributes, name) for name in ("Momentum", "AdamW")},
    **{f"optimizer LBFGS {search}": partial(_lbfgs, search) for search in (None, "strong_wolfe")},
    "optimizer ModelAverage": _model_average,
    **{f"schedule {title}": partial(_schedule, make) for title, make in SCHEDULES.items()},
    "schedule Plateau": _plateau,
    "io samplers": _samplers,
    "io collation": _collation,
    "hapi metrics": _metrics,
    "hapi sizes": _sizes,
    "hapi accumulation": partial(_fit, lambda c: [], {"epochs": 2, "accumulate_grad_batches": 2}),
    "hapi early stop": partial(_fit, lambda c: [c.EarlyStopping(patience=2, min_delta=5, verbose=0)], {"epochs": 9}),
    "hapi plateau": _plateau_rates,
}


def run(name, paddle):
    return _plain(SCENARIOS[name](paddle))


def expected(name):
    return json.loads(FIGURES.read_text())[name]


if __name__ == "__main__":
    real = importlib.import_module("paddle")
    assert real.__name__ == "paddle", "the figures must come from Paddle itself"
    real.Tensor.__int__ = lambda tensor: int(tensor.item())  # or its flops() fails under NumPy 2.4
    FIGURES.write_text("{\n" + ",\n".join(f"{json.dumps(n)}: {json.dumps(run(n, real))}" for n in SCENARIOS) + "\n}\n")
