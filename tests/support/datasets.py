"""Datasets and their functions, in a module that a spawned worker can import."""

import os
import random
import signal
import threading

import numpy as np

from oarlock import io


class Computed(io.Dataset):
    def __init__(self, function, length=7):
        self.function, self.length = function, length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.function(index)


class Shared(io.IterableDataset):
    def __iter__(self):
        info = io.get_worker_info()
        return iter(range(7) if info is None else range(info.id, 7, info.num_workers))


def draw(index):
    return np.array([np.random.randint(1000), random.randrange(1000)])


def with_process(index):
    return np.array([index, os.getpid()])


def divide(index):
    return 6 // (2 - index)


class Unpicklable(Exception):
    def __init__(self, code, detail):
        super().__init__(f"{code}: {detail}")


def fail(index):
    raise Unpicklable(index, "bad record")


def be_killed(index):
    os.kill(os.getpid(), signal.SIGKILL)


def leave(index):
    os._exit(3)


def hang(index):
    threading.Event().wait()
