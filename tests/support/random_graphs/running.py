"""Runs a program in its mode."""

import linecache
import tempfile
import zlib

import numpy as np

import oarlock as paddle
import oarlock.nn.functional as F
from oarlock.core.control.scan import scan

CALLS = [0, 0, 1, 2, 0]
"""Which of the three sizes each call has."""


def defined(source):
    """Its file name follows from its text, so that a second run of a seed finds its schedules in the disk cache."""
    name, scope = f"program_{zlib.crc32(source.encode())}.py", {"paddle": paddle, "F": F, "scan": scan}
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    exec(compile(source, name, "exec"), scope)
    return scope["function"]


def loss_of(outputs):
    return sum(paddle.sin(output + number).mean() for number, output in enumerate(outputs))


class Model(paddle.nn.Layer):
    def __init__(self, function, leaves, weights):
        super().__init__()
        self.function, self.input_names = function, [name for name in leaves if name not in weights]
        self.weights = {
            name: self.create_parameter(a.shape, dtype=a.dtype, default_initializer=paddle.nn.initializer.Assign(a))
            for name, a in weights.items()
        }
        for name, weight in self.weights.items():
            self.add_parameter(name, weight)

    def forward(self, *inputs):
        return self.function(**dict(zip(self.input_names, inputs)), **self.weights)


def results(program, dtype, draw, folder, is_compiled):
    """What each call gives, by name."""
    source, leaves = program.source()
    function, mode = defined(source), program.mode
    weights = {name: program.data(name, 0, draw, dtype) for name in leaves if name[0] == "w"}
    names = [name for name in leaves if name not in weights]
    feeds = [[program.data(name, size, 10 * draw + call, dtype) for name in names] for call, size in enumerate(CALLS)]
    declared = [[a if a == b == c else None for a, b, c in zip(*program.leaves[name][0])] for name in names]
    specs = [(shape, str(array.dtype), name) for shape, array, name in zip(declared, feeds[0], names)]
    if is_compiled and mode == "static":
        run = static_runner(lambda: Model(function, leaves, weights), specs)
    elif is_compiled and mode == "predictor":
        run = predictor_runner(Model(function, leaves, weights), specs, tempfile.mkdtemp(dir=folder))
    else:
        run = dynamic_runner(Model(function, leaves, weights), program, is_compiled and mode != "eager")
    return {
        f"call {call}, {name}": np.array(value) for call, feed in enumerate(feeds) for name, value in run(feed).items()
    }


def numbered(outputs):
    return {f"output {number}": output for number, output in enumerate(outputs)}


def dynamic_runner(model, program, is_compiled):
    trains = program.mode == "step" and model.weights
    optimizer = program.optimizer(model.parameters()) if trains else None

    def step(*inputs):
        outputs = model(*inputs)
        if trains:
            loss_of(outputs).backward()
            optimizer.step()
            optimizer.clear_grad()
        return outputs

    call = paddle.jit.to_static(step, full_graph=program.mode == "full graph") if is_compiled else step

    def run(feed):
        inputs = [paddle.to_tensor(array, stop_gradient=array.dtype.kind != "f") for array in feed]
        outputs = call(*inputs)
        if trains:
            return numbered(outputs) | model.weights
        model.clear_gradients()
        loss_of(outputs).backward()
        sources = dict(zip(model.input_names, inputs)) | model.weights
        gradients = {f"gradient of {name}": t.grad for name, t in sources.items() if t.grad is not None}
        return numbered(outputs) | gradients

    return run


def static_runner(make_model, specs):
    main, startup = paddle.static.Program(), paddle.static.Program()
    with paddle.static.program_guard(main, startup):
        model, inputs = make_model(), [paddle.static.data(name, shape, dtype) for shape, dtype, name in specs]
        inputs[0].stop_gradient = False
        outputs = paddle.jit.to_static(model, full_graph=True)(*inputs)
        sources = {specs[0][2]: inputs[0]} | model.weights
        gradients = zip(sources, paddle.static.gradients(loss_of(outputs), list(sources.values())))
        fetched = numbered(outputs) | {f"gradient of {name}": value for name, value in gradients if value is not None}
    executor = paddle.static.Executor()
    executor.run(startup)
    names = [name for _, _, name in specs]
    return lambda feed: dict(zip(fetched, executor.run(main, dict(zip(names, feed)), list(fetched.values()))))


def predictor_runner(model, specs, folder):
    paddle.jit.save(model, f"{folder}/model", [paddle.static.InputSpec(*spec) for spec in specs])
    predictor = paddle.inference.create_predictor(paddle.inference.Config(f"{folder}/model"))
    return lambda feed: numbered(predictor.run([paddle.to_tensor(array) for array in feed]))
