"""A pool lasts for what can still be read from it, and no longer."""

import os
import secrets
import signal
import subprocess
import sys
import threading
import time
from multiprocessing.connection import Client, Listener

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


@pytest.mark.parametrize("is_read", [True, False])
def test_what_a_worker_sent_from_its_own_pool_outlasts_its_kill(context, name, is_read):
    here, there = context.Pipe(duplex=False)
    worker = started(context, workers.send_from_own_pool_and_die, there, name)
    there.close()
    worker.join(PATIENCE)
    assert worker.exitcode == -signal.SIGKILL
    assert is_numbered(here.recv()) if is_read else not has_ended(name)
    here.close()
    wait_until(lambda: has_ended(name))


def test_so_does_what_a_client_sent_before_its_immediate_exit(name):
    script = """
import os, sys, pinpool
from multiprocessing.connection import Client
Client(sys.argv[1]).send(pinpool.Pool.create(sys.argv[2]).array([1, 2, 3]))
os._exit(0)
"""
    with Listener() as listener:
        subprocess.run([sys.executable, "-c", script, listener.address, name], check=True)
        with listener.accept() as connection:
            assert connection.recv().tolist() == [1, 2, 3]
    wait_until(lambda: has_ended(name))


def test_so_does_what_a_worker_sent_while_a_helper_of_its_own_was_a_member(fork):
    here, there = fork.Pipe(duplex=False)

    def send_beside_helper():
        array = numbered(pinpool.Pool.create())
        helper = started(fork, signal.pause)
        there.send(array)
        helper.kill()
        helper.join()
        os._exit(0)

    finish(started(fork, send_beside_helper))
    assert is_numbered(here.recv())


def test_a_worker_can_fork_while_its_queue_starts_a_keeper(fork):
    def put_and_fork(delay):
        queue = fork.Queue()
        queue.put(numbered(pinpool.Pool.create()))
        time.sleep(delay)
        finish(started(fork, queue.get))

    for step in range(24):
        finish(started(fork, put_and_fork, step / 20_000))


def test_a_keeper_ends_when_its_tcp_client_dies_with_a_reply_unread(fork, name):
    def send_and_sleep(address):
        connection = Client(address)
        workers.send_from_own_pool(connection, name)
        signal.pause()

    with Listener(("127.0.0.1", 0)) as listener:
        client = started(fork, send_and_sleep, listener.address)
        with listener.accept() as connection:
            connection.send(connection.recv())
            client.kill()
            wait_until(lambda: has_ended(name))


def test_a_keeper_is_no_child_of_the_worker_that_starts_it(fork, name):
    here, there = fork.Pipe()

    def send_and_wait():
        workers.send_from_own_pool(there, name)
        with pytest.raises(ChildProcessError):
            os.waitpid(-1, os.WNOHANG)

    finish(started(fork, send_and_wait))
    assert is_numbered(here.recv())


def test_a_server_that_has_changed_its_user_gets_or_gives_up_what_its_workers_sent(name):
    """No process can look into another of such a program."""
    script = """
        import ctypes, multiprocessing, os, workers
        from support import finish, has_ended, is_numbered, started, wait_until
        libc, fork = ctypes.CDLL(None), multiprocessing.get_context("fork")
        assert libc.prctl(4, 0) == 0  # PR_SET_DUMPABLE
        if os.geteuid() == 0:  # The keeper must lack CAP_SYS_PTRACE.
            assert libc.prctl(24, 19) == 0  # PR_CAPBSET_DROP

        def send(has_reading_end):
            if not has_reading_end:
                here.close()
            workers.send_from_own_pool(there, sys.argv[1])

        for has_reading_end in True, False:
            for is_read in True, False:
                here, there = fork.Pipe(duplex=False)
                finish(started(fork, send, has_reading_end))
                there.close()
                with pinpool.Pool.open(sys.argv[1]) as pool:
                    assert pool.stats().in_use > 0
                assert not is_read or is_numbered(here.recv())
                here.close()
                wait_until(lambda: has_ended(sys.argv[1]))
    """
    run_python(script, name)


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
