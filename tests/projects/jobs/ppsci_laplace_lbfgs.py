"""PaddleScience: Laplace's equation on a square, with L-BFGS, then with Adam and an evaluation.

The argument `to_static` adds a run with Solver(to_static=True).
"""

import sys

import numpy as np
import ppsci
from common import expect, fill

square = ppsci.geometry.Rectangle((0.0, 0.0), (1.0, 1.0))
probe = {"x": np.float32([[0.2], [0.5], [0.9]]), "y": np.float32([[0.7], [0.5], [0.1]])}


def exact(d):
    return np.cos(d["x"]) * np.cosh(d["y"])


def solver_for(optimizer, steps, to_static=False):
    ppsci.utils.misc.set_random_seed(1)
    model = fill(ppsci.arch.MLP(("x", "y"), ("u",), 5, 20))
    loader = {"dataset": "IterableNamedArrayDataset", "iters_per_epoch": 1}
    equation = ppsci.equation.Laplace(dim=2)
    value = {"u": lambda d: d["u"]}
    loss = ppsci.loss.MSELoss()
    inside = ppsci.constraint.InteriorConstraint(
        equation.equations, {"laplace": 0}, square, {**loader, "batch_size": 10201}, loss, evenly=True
    )
    edge = ppsci.constraint.BoundaryConstraint(value, {"u": exact}, square, {**loader, "batch_size": 400}, loss)
    validator = ppsci.validate.GeometryValidator(
        value,
        {"u": exact},
        square,
        {"dataset": "IterableNamedArrayDataset", "total_size": 121},
        loss,
        evenly=True,
        metric={"MSE": ppsci.metric.MSE()},
        name="grid",
    )
    return ppsci.solver.Solver(
        model,
        {"EQ": inside, "BC": edge},
        "out",
        optimizer(model),
        epochs=1,
        iters_per_epoch=steps,
        device="cpu",
        equation={"laplace": equation},
        validator={"grid": validator},
        to_static=to_static,
    )


solver = solver_for(ppsci.optimizer.LBFGS(max_iter=3), 1)
solver.train()
expect("after L-BFGS", solver.predict(probe, return_numpy=True)["u"], atol=1e-3)

for to_static in (False, True) if "to_static" in sys.argv else (False,):
    solver = solver_for(ppsci.optimizer.Adam(1e-3), 8, to_static)
    solver.train()
    expect("error", solver.eval()[0])
