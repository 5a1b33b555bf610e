"""What the small benchmarks share."""

import argparse
import multiprocessing
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from oarlock.compat import alias


def parser_for(description):
    return argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)


def seconds_of(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def median_seconds(action, duration):
    """The median time of a call, over as many as fit in `duration` seconds, and at least three."""
    times, end = [], time.perf_counter() + duration
    while len(times) < 3 or time.perf_counter() < end:
        times.append(seconds_of(action))
    return statistics.median(times)


def in_new_process(function, *arguments):
    """Call a function where no earlier measurement has left memory or compiled code behind."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def race_workload(name):
    """One of the race's workloads, and the module that runs it on oarlock."""
    alias.install()
    sys.path.insert(0, str(Path(__file__).with_name("race")))
    import on_paddle
    from sets import WORKLOADS

    return WORKLOADS[name](), on_paddle
