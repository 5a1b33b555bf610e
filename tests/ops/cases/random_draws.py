from oarlock.tensor import random

CASES = []
TESTED_ELSEWHERE = [getattr(random, name) for name in random.__all__]
