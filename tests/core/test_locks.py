import threading
from concurrent.futures import ThreadPoolExecutor

from oarlock.core.locks import cached_property


def test_threads_compute_a_cached_property_at_once_and_agree_on_it():
    both_inside = threading.Barrier(2)

    class Owner:
        @cached_property
        def token(self):
            both_inside.wait(timeout=30)  # a lock would keep the second thread out
            return object()

    owner = Owner()
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: owner.token, range(2))
    assert first is second is owner.token
