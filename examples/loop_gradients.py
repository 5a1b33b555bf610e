"""Aim a throw by Newton's method, differentiating through a loop that runs until the ball lands.

    oarlock run examples/loop_gradients.py

The number of trips depends on the data. The loop and its gradient are one compiled call.
"""

import paddle

GRAVITY, DRAG, TIME_STEP, TARGET = 9.81, 0.02, 0.001, 30.0


def distance(speed):
    """How far a ball flies through the air when it is thrown at 45 degrees."""
    position, velocity = paddle.zeros([2]), speed * paddle.to_tensor([0.5, 0.5]).sqrt()
    while position[1] >= 0:
        velocity = velocity - TIME_STEP * (DRAG * velocity.norm() * velocity + paddle.to_tensor([0.0, GRAVITY]))
        position = position + TIME_STEP * velocity
    return position[0] - position[1] * velocity[0] / velocity[1]  # back along the last step, to the ground


@paddle.jit.to_static(full_graph=True)
def distance_and_slope(speed):
    reached = distance(speed)
    return reached, paddle.grad(reached, speed)[0]


def main():
    speed = 10.0
    for _ in range(5):
        reached, slope = map(float, distance_and_slope(paddle.to_tensor(speed, stop_gradient=False)))
        print(f"thrown at {speed:.3f} m/s, it lands at {reached:.3f} m")
        speed += (TARGET - reached) / slope
    print(paddle.jit.stats(distance_and_slope))


if __name__ == "__main__":
    main()
