"""What `to_static` costs on each call, in its replay tier and in its retrace tier.

python benchmarks/call_overhead.py
"""

import random
import timeit

from measuring import median_seconds, parser_for, race_workload

import oarlock as paddle

WARM_CALLS = 4


def replay_against_add(calls):
    @paddle.jit.to_static(full_graph=True)
    def tiny(x, y):
        return x * y + 1

    x, y = paddle.ones([4]), paddle.ones([4])
    add, replay = (min(timeit.repeat(call, number=calls)) / calls for call in (lambda: x + y, lambda: tiny(x, y)))
    print(f"one eager add {add * 1e6:.1f} us, a replayed call {replay * 1e6:.1f} us: {replay / add:.2f}x")
    print(f"  {paddle.jit.stats(tiny)}")


def retrace_against_eager(name, duration):
    workload, adapter = race_workload(name)
    model = adapter.Model(workload)
    optimizer = paddle.optimizer.Adam(workload.rate, parameters=model.parameters())
    batch = [paddle.to_tensor(array) for array in workload.batches[0]]

    def forward(batch):
        random.random()  # no guard covers this, so the Python must run on every call
        return model(batch)

    def step_time(loss_of):
        def step():
            loss_of(batch).backward()
            optimizer.step()
            optimizer.clear_grad(set_to_zero=False)

        for _ in range(WARM_CALLS):
            step()
        return median_seconds(step, duration)

    converted = paddle.jit.to_static(forward)
    eager, retrace = step_time(forward), step_time(converted)
    print(f"a {name} step: eager {eager * 1e3:.1f} ms, retraced {retrace * 1e3:.1f} ms: {retrace / eager:.2f}x")
    print(f"  {paddle.jit.stats(converted)}")


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--calls", type=int, default=20_000, help="of the tiny function, in each round")
    parser.add_argument("--workload", default="transformer", help="the race's workload to retrace")
    parser.add_argument("--seconds", type=float, default=3, help="for each timing of the workload")
    options = parser.parse_args()
    replay_against_add(options.calls)
    retrace_against_eager(options.workload, options.seconds)


if __name__ == "__main__":
    main()
