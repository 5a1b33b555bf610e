"""Many small reads, writes and views of one tensor: ten times the count should take about ten times as long."""

import time

import oarlock as paddle

WIDTH = 256


def sliced(count):
    queue = paddle.ones([count + 5, WIDTH])
    for _ in range(count):
        queue = queue[1:]
    queue[0] = 3.0


def unbound(count):
    paddle.stack(paddle.ones([count, WIDTH]).requires_grad_().unbind()).sum().backward()


def scattered(count):
    total, rows = paddle.zeros([count, WIDTH]), paddle.ones([2, WIDTH]).requires_grad_()
    for position in range(count):
        total.scatter_(paddle.to_tensor([position, 0]), rows)
    total.sum().backward()


def recurrent(count):
    states = paddle.ones([count, WIDTH]).requires_grad_() * 1
    for position in range(1, count):
        states[position] = states[position - 1] * 0.5
    states.sum().backward()


def seconds(function, count):
    function(count)  # each new shape's operations are planned once
    start = time.process_time()
    function(count)
    return time.process_time() - start


if __name__ == "__main__":
    for function in (sliced, unbound, scattered, recurrent):
        short, long = seconds(function, 1_000), seconds(function, 10_000)
        print(f"{function.__name__:10} 1,000: {short:.3f} s   10,000: {long:.3f} s   ratio {long / short:.1f}")
