"""How the memory and time of attention and its gradient grow with the length: 4 heads of size 64, causal."""

import resource

from measuring import in_new_process, median_seconds, parser_for

import oarlock as paddle
import oarlock.nn.functional as F

HEADS, SIZE = 4, 64


def fused(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


def by_hand(q, k, v):
    q, k, v = (x.transpose([0, 2, 1, 3]) for x in (q, k, v))
    hidden = paddle.triu(paddle.full([q.shape[2]] * 2, -1e9), 1)
    return F.softmax(paddle.matmul(q, k, transpose_y=True) * SIZE**-0.5 + hidden) @ v


def peak_mb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure(attend, length):
    def step_at(length):
        inputs = [paddle.randn([1, length, HEADS, SIZE]) for _ in range(3)]
        for x in inputs:
            x.stop_gradient = False
        step = paddle.jit.to_static(lambda *inputs: paddle.grad(attend(*inputs).square().sum(), inputs))
        return lambda: step(*inputs)

    step_at(16)()  # loads the compiler, which is no part of the growth
    before, step = peak_mb(), step_at(length)
    step()
    return median_seconds(step, 0.3), peak_mb() - before


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--lengths", type=int, nargs="+", default=[1024, 2048, 4096, 8192])
    print("| Tokens | Fused: growth of peak memory, MB | ms | By hand: MB | ms |\n|--:|--:|--:|--:|--:|")
    for length in parser.parse_args().lengths:
        found = [in_new_process(measure, attend, length) for attend in (fused, by_hand)]
        print(f"| {length:,} |", *(f"{mb:.0f} | {seconds * 1e3:,.0f} |" for seconds, mb in found), flush=True)


if __name__ == "__main__":
    main()
