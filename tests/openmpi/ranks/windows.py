"""Scenes that work on other ranks' windows, of each kind, and check the outcome."""

import contextlib
import random
from array import array
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate, pairwise

from common import MIB, NEXT, PREVIOUS, WORLD, own, pattern, perform
from mpi4py import MPI


def windows(size):
    """Yields a zeroed window of each kind, with its memory."""
    for memory in (bytearray(size), MPI.Alloc_mem(size), None):
        window = (
            MPI.Win.Create(memory, comm=WORLD) if memory else MPI.Win.Allocate(size, comm=WORLD)
        )
        view = memoryview(window.tomemory())
        view[:] = bytes(size)
        WORLD.Barrier()
        yield window, view
        window.Free()


@contextlib.contextmanager
def locked(window, rank, kind=MPI.LOCK_EXCLUSIVE):
    window.Lock(rank, kind)
    yield
    window.Unlock(rank)


def put_and_get():
    for window, memory in windows(3 * MIB):
        for size in (1, 1000, 100_001, 2 * MIB + 1):
            ours, received = pattern(size, WORLD.rank), own(bytes(size))
            window.Fence()
            window.Put(ours, NEXT, 5)
            window.Fence()
            assert memory.tobytes() == (bytes(5) + pattern(size, PREVIOUS)).ljust(3 * MIB, b"\0")
            window.Fence(MPI.MODE_NOSUCCEED)

            window.Post(WORLD.group.Incl([PREVIOUS]))
            window.Start(WORLD.group.Incl([NEXT]))
            window.Get(received, NEXT, 5)
            window.Complete()
            window.Wait()
            assert received == ours
            with locked(window, WORLD.rank, MPI.LOCK_SHARED):
                window.Rget(received, WORLD.rank, 5).Wait()
            assert received == pattern(size, PREVIOUS)


def datatypes():
    count = 500
    spread = MPI.LONG_LONG.Create_vector(count, 1, 2).Commit()
    for window, memory in windows(16 * count):
        ours = array("q", range(WORLD.rank, WORLD.rank + count))
        window.Fence()
        window.Put(ours, NEXT, (0, 1, spread))
        window.Fence()
        window.Accumulate(ours, NEXT, (0, 1, spread))
        window.Fence()
        assert list(memory.cast("q")[::2]) == [2 * (PREVIOUS + at) for at in range(count)]
        assert not any(memory.cast("q")[1::2])


def batches():
    """Puts, gets and additions of mixed sizes wait for one flush, so that they share batches."""
    sizes = [1, 7, 100, 256, 257, 1024, 1025, 5000, 16_384, 49_152, 49_153]
    part = 300_000
    for window, _ in windows(2 * part + 8):
        choices = random.Random(1)
        window.Lock_all()
        before, fetched = bytes(part), array("q", [0])
        for turn in range(120):
            ours, received = bytearray(pattern(part, turn)), bytearray(part)
            written, read = turn % 2 * part, (turn + 1) % 2 * part
            longest = 1 + turn % len(sizes)
            ends = accumulate(choices.choices(sizes[:longest], k=200))
            for at, end in pairwise([0, *(end for end in ends if end < part), part]):
                window.Put(memoryview(ours)[at:end], NEXT, written + at)
                window.Get(memoryview(received)[at:end], NEXT, read + at)
            window.Fetch_and_op(array("q", [1]), fetched, NEXT, 2 * part)
            window.Flush(NEXT)
            assert (received, fetched[0]) == (before, turn)
            before = ours
        window.Unlock_all()


def dynamic():
    window, memory = MPI.Win.Create_dynamic(comm=WORLD), own(pattern(100_000, WORLD.rank))
    window.Attach(memory)
    addresses = WORLD.allgather(MPI.Get_address(memory))
    received = bytearray(len(memory))
    with locked(window, NEXT):
        window.Get(received, NEXT, addresses[NEXT])
    assert received == pattern(len(memory), NEXT)
    WORLD.Barrier()
    window.Detach(memory)
    window.Free()


def counters():
    """All ranks count in rank 0's memory, on two threads each, and no number may come twice."""
    turns = 50

    def by_addition(window):
        fetched = array("q", [0])
        window.Fetch_and_op(array("q", [1]), fetched, 0, 0)
        window.Flush(0)
        return fetched[0]

    def by_swapping(window, code, at):
        guess, fetched = -1, array(code, [0])
        while fetched[0] != guess:
            guess = fetched[0]
            window.Compare_and_swap(array(code, [guess + 1]), array(code, [guess]), fetched, 0, at)
            window.Flush(0)
        return guess

    def under_a_lock(window):
        fetched = array("q", [0])
        with locked(window, 0):
            window.Get(fetched, 0, 16)
            window.Flush(0)
            window.Put(array("q", [fetched[0] + 1]), 0, 16)
        return fetched[0]

    for window, _ in windows(32):
        window.Lock_all()
        with ThreadPoolExecutor(2) as workers:
            added = list(workers.map(by_addition, [window] * turns))
        narrow = [by_swapping(window, "i", 8) for _ in range(turns)]
        wide = [by_swapping(window, "q", 24) for _ in range(turns)]
        window.Unlock_all()
        WORLD.Barrier()
        for tickets in (added, narrow, wide, [under_a_lock(window) for _ in range(turns)]):
            assert sorted(WORLD.allreduce(tickets)) == list(range(turns * WORLD.size))


def operations():
    """Each operation must act on a window as on local memory, and leave the next word alone.

    Returns the cases that do not.
    """
    wrong = set()
    arithmetic = (MPI.SUM, MPI.PROD, MPI.MIN, MPI.MAX)
    logic = (MPI.BAND, MPI.BOR, MPI.BXOR, MPI.LAND, MPI.LOR, MPI.LXOR)
    cases = [(code, op) for code in "iIqQ" for op in arithmetic + logic]
    cases += [(code, op) for code in "fd" for op in arithmetic]
    for window, _ in windows(16):
        for code, op in cases:
            high = {"I": 1 << 31, "Q": 1 << 63}.get(code, -7)
            for old, operand in ((high, 6), (6, high), (0, 3)):
                expected, fetched = array(code, [old, 9]), array(code, [0, 0])
                with locked(window, NEXT):
                    window.Put(expected, NEXT)
                    window.Flush(NEXT)
                    window.Fetch_and_op(
                        array(code, [operand]), memoryview(fetched)[:1], NEXT, 0, op
                    )
                    window.Flush(NEXT)
                    was_fetched = list(fetched) == [old, 0]
                    window.Get(fetched, NEXT)
                op.Reduce_local(array(code, [operand]), memoryview(expected)[:1])
                if not was_fetched or fetched != expected:
                    wrong.add(f"{cases.index((code, op))}{code}")
    return sorted(wrong)


perform(put_and_get, datatypes, batches, dynamic, counters, operations)
