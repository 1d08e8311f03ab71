import gc
import multiprocessing

import pytest
from hypothesis import settings

import pinpool

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


@pytest.fixture
def pool():
    with pinpool.Pool.create(size="16MiB") as made:
        yield made
        gc.collect()
        made.check()


@pytest.fixture
def channel(pool):
    with pool.sender("test") as sender, pool.receiver("test") as receiver:
        yield sender, receiver


@pytest.fixture(params=["fork", "forkserver", "spawn"])
def context(request):
    return multiprocessing.get_context(request.param)


@pytest.fixture
def fork():
    return multiprocessing.get_context("fork")


@pytest.fixture(autouse=True)
def no_process_outlasts_its_test():
    yield
    for process in multiprocessing.active_children():
        process.kill()
        process.join()
