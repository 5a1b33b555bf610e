"""A training step of a two-layer LSTM, against the number of time steps.

    python benchmarks/recurrent_scaling.py

The time for one time step should stay level as the sequence grows. `joint` compiles forward and backward as one
program, and `split` as two. The first call includes compiling whatever the cache on disk lacks.
"""

from measuring import in_new_process, median_seconds, parser_for, seconds_of

import oarlock as paddle

BATCH, WIDTH = 16, 128


def measure(steps, form):
    network = paddle.nn.LSTM(WIDTH, WIDTH, num_layers=2)
    optimizer = paddle.optimizer.SGD(0.01, parameters=network.parameters())
    x = paddle.randn([BATCH, steps, WIDTH])
    forward = paddle.jit.to_static(network, full_graph=True) if form == "split" else network

    def step():
        forward(x)[0].square().mean().backward()
        optimizer.step()
        optimizer.clear_grad()

    run = step if form == "split" else paddle.jit.to_static(step)
    first = seconds_of(run)
    for _ in range(3):  # the optimizer's state and the cleared gradients settle
        run()
    return first, median_seconds(run, 1.0)


def main():
    parser = parser_for(__doc__)
    parser.add_argument("steps", nargs="*", type=int, default=[100, 200, 400, 1_000])
    lengths = parser.parse_args().steps
    print("| Form | Time steps | First call, s | Step, ms | us a time step |\n|---|--:|--:|--:|--:|")
    for form in ("joint", "split"):
        for steps in lengths:
            first, seconds = in_new_process(measure, steps, form)
            print(
                f"| {form} | {steps:,} | {first:.1f} | {seconds * 1e3:.1f} | {seconds * 1e6 / steps:.0f} |", flush=True
            )


if __name__ == "__main__":
    main()
