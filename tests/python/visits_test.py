"""A pool lasts for what can still be read from it, and no longer."""

import secrets
import signal
import threading

import pytest
import workers
from support import (
    MIB,
    PATIENCE,
    finish,
    has_ended,
    is_numbered,
    numbered,
    run_python,
    started,
    wait_until,
)

import pinpool


@pytest.fixture
def name():
    return f"test-{secrets.token_hex(8)}"


def test_a_worker_leaves_a_pool_once_its_users_have_closed_it(context, name):
    with context.Pool(1) as processes:
        with pinpool.Pool.create(name) as pool:
            for _ in range(3):
                processes.apply(len, (numbered(pool),))
                assert pool.stats().members == 2 and not has_ended(name)
        wait_until(lambda: has_ended(name))


def test_the_name_can_be_used_again_at_once(fork, name):
    with fork.Pool(2) as processes:
        for size in range(1, 5):
            with pinpool.Pool.create(name, size=size * MIB) as pool:
                assert processes.apply(is_numbered, (numbered(pool),))
                assert pool.stats().size == size * MIB


def test_a_worker_with_a_view_stays(fork, name):
    with fork.Pool(1) as processes:
        with pinpool.Pool.create(name) as pool:
            processes.apply(workers.keep, (numbered(pool),))
        with pytest.raises(pinpool.AlreadyExistsError):
            pinpool.Pool.create(name)
        processes.apply(workers.keep, (None,))
        wait_until(lambda: has_ended(name))


def test_a_worker_leaves_a_pool_whose_user_was_killed(fork, name):
    here, there = fork.Pipe()

    def own_and_send():
        pool = pinpool.Pool.create(name)
        there.send(numbered(pool))
        signal.pause()

    owner = started(fork, own_and_send)
    assert is_numbered(here.recv())
    owner.kill()
    wait_until(lambda: has_ended(name))


def test_a_worker_idles_in_sixteen_pools_at_most(fork):
    with fork.Pool(1) as processes:
        pools = [pinpool.Pool.create(size=MIB) for _ in range(18)]
        for pool in pools:
            assert processes.apply(len, (pool.allocate(3),)) == 3
        wait_until(lambda: [pool.stats().members for pool in pools] == [1] * 2 + [2] * 16)


def test_a_child_of_fork_does_not_keep_a_pool_that_its_parent_only_visited(fork, name):
    here, there = fork.Pipe()
    owner = started(fork, lambda: (workers.send_from_own_pool(there, name), there.recv()))
    assert is_numbered(here.recv())
    child = started(fork, workers.sleep_with)
    here.send(None)
    finish(owner)
    wait_until(lambda: has_ended(name))
    assert child.is_alive()


def test_what_a_worker_sent_from_its_own_pools_outlasts_it(context):
    queue = context.Queue()
    finish(started(context, workers.put_from_own_pools, queue))
    arrays = [queue.get(timeout=PATIENCE) for _ in range(2)]
    assert list(map(is_numbered, arrays)) == [True] * 2
    names = [array.base._held.pool_name for array in arrays]
    del arrays
    wait_until(lambda: all(map(has_ended, names)))


def test_that_pool_ends_once_nobody_can_read_it(context, name):
    here, there = context.Pipe(duplex=False)
    finish(started(context, workers.send_from_own_pool, there, name))
    assert not has_ended(name)
    here.close()
    wait_until(lambda: has_ended(name))


def test_workers_that_serve_one_task_can_each_make_a_pool(fork):
    with fork.Pool(2, maxtasksperchild=1) as processes:
        arrays = [processes.apply_async(workers.from_own_pool) for _ in range(30)]
        assert all(is_numbered(array.get(PATIENCE)) for array in arrays)


def test_so_can_a_thread_that_outlasts_the_workers_target(fork):
    reader, writer = fork.Pipe()

    def send_late():
        threading.main_thread().join()
        writer.send(numbered(pinpool.Pool.create()))

    finish(started(fork, lambda: threading.Thread(target=send_late).start()))
    assert is_numbered(reader.recv())


def test_one_keeper_serves_all_who_exit(fork):
    reader, writer = fork.Pipe()
    pool = pinpool.Pool.create()
    name, array = pool.name, numbered(pool)
    pool.close()
    for _ in range(5):
        finish(started(fork, writer.send, array))
    with pinpool.Pool.open(name) as pool:
        wait_until(lambda: pool.stats().members == 3)  # This process has joined twice.
    assert all(is_numbered(reader.recv()) for _ in range(5))


def test_a_program_that_exits_with_its_own_queue_unread_leaves_nothing(name):
    script = """
        import multiprocessing
        queue = multiprocessing.Queue()
        queue.put(numbered(pinpool.Pool.create(sys.argv[1])))
    """
    run_python(script, name)
    wait_until(lambda: has_ended(name))
