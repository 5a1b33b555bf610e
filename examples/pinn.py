"""Solve a damped oscillator's equation with a physics-informed network, and plot it beside the exact solution.

    oarlock run examples/pinn.py

The equation is u'' + 2 d u' + (d^2 + w^2) u = 0, with u(0) = 1 and u'(0) = -d, so that u = exp(-d t) cos(w t).
"""

import argparse
from pathlib import Path

import paddle
from paddle import nn

DAMPING, FREQUENCY = 1.5, 10.0


def plot(path, times, exact, learned):
    def curve(values, style):
        points = " ".join(f"{20 + 560 * t:.1f},{160 - 130 * u:.1f}" for t, u in zip(times, values))
        return f'<polyline points="{points}" fill="none" {style}/>'

    parts = [
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 600 300" font-family="sans-serif">',
        '<rect width="600" height="300" fill="white"/><path d="M20 10V290M20 160H590" stroke="gray"/>',
        curve(exact, 'stroke="lightgray" stroke-width="7"'),
        curve(learned, 'stroke="royalblue" stroke-width="2"'),
        '<text x="580" y="30" text-anchor="end">u(t) from 0 to 1: exact in grey, learned in blue</text></svg>',
    ]
    path.write_text("\n".join(parts))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--plot", type=Path, default=Path("pinn.svg"))
    options = parser.parse_args()

    paddle.seed(0)
    net = nn.Sequential(nn.Linear(1, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 1))
    schedule = paddle.optimizer.lr.CosineAnnealingDecay(0.01, options.steps)
    optimizer = paddle.optimizer.Adam(schedule, parameters=net.parameters())

    def solution(t):
        return 1 - DAMPING * t + paddle.tanh(5 * t) ** 2 * net(6 * t - 3)  # meets both initial conditions

    @paddle.jit.to_static(full_graph=True)
    def step():
        t = paddle.rand([128, 1])
        t.stop_gradient = False
        u = solution(t)
        (speed,) = paddle.grad(u, t, create_graph=True)
        (acceleration,) = paddle.grad(speed, t, create_graph=True)
        loss = ((acceleration + 2 * DAMPING * speed) / (DAMPING**2 + FREQUENCY**2) + u).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        schedule.step()
        return loss

    for number in range(1, options.steps + 1):
        loss = step()
        if number in (1, options.steps) or number % 500 == 0:
            print(f"step {number}: loss {float(loss):.6f}", flush=True)

    t = paddle.linspace(0, 1, 200)
    exact, learned = paddle.exp(-DAMPING * t) * paddle.cos(FREQUENCY * t), solution(t[:, None])[:, 0]
    plot(options.plot, t.tolist(), exact.tolist(), learned.tolist())
    print(f"largest error: {float((learned - exact).abs().max()):.4f}; the plot is in {options.plot}")


if __name__ == "__main__":
    main()
