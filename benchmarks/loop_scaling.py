"""Time and peak memory of a compiled loop and its gradient, against the number of trips.

    python benchmarks/loop_scaling.py

Each trip writes its state to a tensor array. Both figures for one trip should stay level as the loop grows.
"""

import resource

from measuring import in_new_process, median_seconds, parser_for

import oarlock as paddle

WIDTH = 32


def peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def measure(trips):
    weight = paddle.randn([WIDTH, WIDTH]) / WIDTH**0.5
    weight.stop_gradient = False

    @paddle.jit.to_static(full_graph=True)
    def gradient(state, count):
        states, trip = paddle.tensor.create_array("float32"), paddle.zeros([], "int64")
        while trip < count:
            state = paddle.tanh(state @ weight + 0.1)
            paddle.tensor.array_write(state, trip, states)
            trip = trip + 1
        return paddle.grad(paddle.stack(states).mean(), weight)[0]

    start, count = paddle.randn([4, WIDTH]), paddle.to_tensor(trips)
    gradient(start, paddle.to_tensor(2))
    before = peak_bytes()
    return median_seconds(lambda: gradient(start, count), 0.3), peak_bytes() - before


def main():
    parser = parser_for(__doc__)
    parser.add_argument("trips", nargs="*", type=int, default=[1_000, 10_000, 100_000])
    trip_counts = parser.parse_args().trips
    print("| Trips | Time, ms | us a trip | Growth of peak memory, MB | KB a trip |\n|--:|--:|--:|--:|--:|")
    for trips in trip_counts:
        seconds, growth = in_new_process(measure, trips)
        time = f"{seconds * 1e3:.1f} | {seconds * 1e6 / trips:.2f}"
        print(f"| {trips:,} | {time} | {growth / 1e6:.1f} | {growth / 1e3 / trips:.2f} |", flush=True)


if __name__ == "__main__":
    main()
