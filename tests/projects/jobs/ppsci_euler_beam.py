"""PaddleScience: a fourth-order beam equation through Solver, then export and predict.

The argument `to_static` adds a run with Solver(to_static=True), which Paddle 3.3.1 cannot do.
"""

import sys

import numpy as np
import paddle
import ppsci
from common import expect, fill
from ppsci.autodiff import hessian, jacobian

STEPS = 12
beam = ppsci.geometry.Interval(0, 1)


def train(to_static):
    ppsci.utils.misc.set_random_seed(1)
    model = fill(ppsci.arch.MLP(("x",), ("u",), 3, 20))
    loader = {"dataset": "IterableNamedArrayDataset", "iters_per_epoch": 1}
    equation = ppsci.equation.Biharmonic(dim=1, q=-1.0, D=1.0)
    inside = ppsci.constraint.InteriorConstraint(
        equation.equations, {"biharmonic": 0}, beam, {**loader, "batch_size": 100}, ppsci.loss.MSELoss(), evenly=True
    )
    conditions = {
        "held": lambda d: d["u"][0:1],
        "level": lambda d: jacobian(d["u"], d["x"])[1:2],
        "moment": lambda d: hessian(d["u"], d["x"])[2:3],
        "shear": lambda d: jacobian(hessian(d["u"], d["x"]), d["x"])[3:4],
    }
    ends = ppsci.constraint.BoundaryConstraint(
        conditions,
        dict.fromkeys(conditions, 0),
        beam,
        {**loader, "batch_size": 4},
        ppsci.loss.MSELoss("sum"),
        evenly=True,
    )
    solver = ppsci.solver.Solver(
        model,
        {"EQ": inside, "BC": ends},
        "out",
        ppsci.optimizer.Adam(1e-3)(model),
        epochs=1,
        iters_per_epoch=STEPS,
        device="cpu",
        equation={"beam": equation},
        to_static=to_static,
    )
    solver.train()
    return solver


points = np.linspace(0, 1, 5, dtype="float32")[:, None]
solver = train(False)
eager = solver.predict({"x": points}, return_numpy=True)["u"]
expect("prediction", eager, atol=1e-4)

solver.export([{"x": paddle.static.InputSpec([None, 1], "float32", name="x")}], "exported/beam")
predictor = paddle.inference.create_predictor(paddle.inference.Config("exported/beam.json", "exported/beam.pdiparams"))
predictor.get_input_handle("x").copy_from_cpu(points)
predictor.run()
np.testing.assert_allclose(predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu(), eager, atol=1e-5)

if "to_static" in sys.argv:
    np.testing.assert_allclose(train(True).predict({"x": points}, return_numpy=True)["u"], eager, atol=1e-4)
