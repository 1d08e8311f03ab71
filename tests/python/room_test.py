"""Pools that grow, and senders that find theirs full."""

import asyncio
import errno
import signal
import threading

import numpy as np
import pytest
import workers
from support import MIB, PATIENCE, finish, numbered, run_python, started

import pinpool


def test_a_pool_without_a_size_starts_small_and_grows():
    pool = pinpool.Pool.create()
    stats = pool.stats()
    assert stats.committed + stats.bookkeeping < 8 * MIB
    arrays = [pool.zeros(50 * MIB, np.uint8) for _ in range(6)]
    assert 300 * MIB <= pool.stats().size < 330 * MIB and not any(map(np.any, arrays))


@pytest.mark.parametrize("is_async", [False, True])
def test_weights_that_fill_the_soft_limit_do_not_stop_a_channel(is_async):
    pool = pinpool.Pool.create(stall_timeout=0.1)
    weights = pool.empty(62 * MIB, np.uint8)
    sender, receiver = pool.sender("c"), pool.receiver("c")
    for step in range(3):
        array = np.full(8 * MIB, step, np.uint8)
        asyncio.run(sender.send_async(array)) if is_async else sender.send(array)
        received = receiver.receive()
        assert (received == step).all()
    assert weights in pool and pool.stats().size <= 80 * MIB


def test_a_call_that_may_wait_does_so_at_64_mib():
    pool, arrays = pinpool.Pool.create(), []
    with pytest.raises(pinpool.OutOfMemoryError, match="stops growing the pool at 64 MiB"):
        while True:
            arrays.append(pool.empty(MIB, np.uint8, timeout=0.01))
    assert (len(arrays), pool.stats().size) == (64, 64 * MIB)
    with pytest.raises(pinpool.OutOfMemoryError):
        pool.sender("test").send(np.zeros(MIB, np.uint8), timeout=0)
    threading.Timer(0.05, arrays.pop).start()
    pool.empty(MIB, np.uint8, timeout=PATIENCE)
    assert pool.stats().size == 64 * MIB


def test_blocks_beyond_that_pass_a_consumer_that_keeps_the_last_one():
    pool = pinpool.Pool.create()
    receiver, sender = pool.receiver("test"), pool.sender("test")

    def produce():
        with sender:
            for size in (50, 100, 90, 100, 100, 70):
                sender.send(np.zeros(size * MIB, np.uint8), PATIENCE)

    threading.Thread(target=produce).start()
    assert [len(array) // MIB for array in receiver] == [50, 100, 90, 100, 100, 70]
    assert pool.stats().high_water <= 216 * MIB


def test_large_lasting_arrays_leave_room_for_calls_that_wait():
    pool = pinpool.Pool.create()
    weights = pool.empty(200 * MIB, np.uint8)
    frames = [pool.empty(MIB, np.uint8, timeout=1) for _ in range(60)]
    assert pool.stats().in_use == weights.nbytes + len(frames) * MIB


@pytest.mark.parametrize("variable", ["PINPOOL_SIZE", "PINPOOL_MAX_SIZE"])
def test_a_variable_counts_as_a_size(variable):
    script = "print(pinpool.Pool.create().stats().max_size // MIB)"
    assert run_python(script, **{variable: "3MiB"}) == "3\n"


def test_a_pool_keeps_within_the_address_space_limit():
    script = """
        import resource
        now = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (now + 1024 * MIB,) * 2)
        pool = pinpool.Pool.create()
        inside, outside = pool.empty(200 * MIB, np.uint8), np.empty(200 * MIB, np.uint8)
        try:
            pool.empty(1024 * MIB, np.uint8)
        except MemoryError as error:
            print("max_size" in str(error))
    """
    assert run_python(script) == "True\n"


@pytest.mark.parametrize("wrap", [np.asarray, lambda array: {"array": array}])
def test_a_send_that_waits_for_room_hears_of_a_dead_receiver(pool, fork, wrap):
    sender = pool.sender("test")
    process = started(fork, workers.sleep_with, pool.receiver("test"))
    with pytest.raises(pinpool.OutOfMemoryError):
        while True:
            sender.send(wrap(np.zeros(3 * MIB, np.uint8)), timeout=0.1)
    process.kill()
    with pytest.raises(pinpool.PeerGoneError):
        while True:
            sender.send(wrap(np.zeros(3 * MIB, np.uint8)), PATIENCE)
    finish(process, -signal.SIGKILL)


def test_a_sender_that_fails_when_full_does_not_wait_for_room(pool):
    everything = pool.allocate(16 * MIB)
    with pytest.raises(pinpool.OutOfMemoryError, match="16 MiB is in use") as caught:
        pool.sender("test", when_full="fail").send(np.zeros(9))
    assert caught.value.errno == errno.ENOMEM
    del everything


@pytest.mark.parametrize("wrap", [np.asarray, lambda array: [array]])
def test_a_sender_that_drops_makes_room_in_the_pool(pool, wrap):
    receiver, sender = pool.receiver("test"), pool.sender("test", when_full="drop_oldest")
    sender.send(b"no block")
    for number in range(20):
        sender.send(wrap(np.full(3 * MIB, number, np.uint8)))
    sender.close()
    assert [int(np.ravel(each)[0]) for each in receiver] == list(range(15, 20))
    assert receiver.dropped == 16


def test_it_also_frees_the_arrays_within_dropped_objects(pool):
    receiver, sender = pool.receiver("test"), pool.sender("test", when_full="drop_oldest")
    for number in range(15):
        sender.send((number, numbered(pool)))
    sender.send(np.zeros(4 * MIB, np.uint8))
    assert 3 < receiver.dropped < 15


def test_it_drops_nothing_where_that_frees_too_little(pool):
    receiver, sender = pool.receiver("test"), pool.sender("test", when_full="drop_oldest")
    kept = [pool.empty(7 * MIB, np.uint8) for _ in range(2)]
    for item in (*kept, b"no block", numbered(pool)):
        sender.send(item)
    with pytest.raises(pinpool.OutOfMemoryError):
        sender.send(np.zeros(3 * MIB, np.uint8))
    assert receiver.dropped == 0


def test_one_large_message_does_not_double_what_small_ones_may_queue():
    pool = pinpool.Pool.create()
    receiver, sender = pool.receiver("test"), pool.sender("test")
    sender.send(np.zeros(100 * MIB, np.uint8))
    receiver.receive()
    with pytest.raises(pinpool.OutOfMemoryError):
        while True:
            sender.send(np.zeros(2 * MIB, np.uint8), timeout=0)
    assert pool.stats().size <= 120 * MIB
