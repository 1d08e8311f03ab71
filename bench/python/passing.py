"""Times the passing of fresh arrays between two processes."""

import functools
import itertools
import time
from collections.abc import Iterator
from multiprocessing.synchronize import Semaphore

import contestants
from contestants import Array, Contestant
from rows import CONTEXT, KIB, MIB, PATIENCE, Row, compare, run_apart, take_turns

OURS: dict[str, type[Contestant]] = {
    "channel": contestants.PoolAndChannel,
    "pool+Queue": contestants.PoolAndQueue,
}
PEERS: dict[str, type[Contestant]] = {
    "Queue": contestants.PlainQueue,
    "shared_memory": contestants.SegmentPerArray,
    "no library": contestants.ReusedBuffers,
}
EVERYONE = OURS | PEERS
# How many times as fast as each peer 1 MiB is to pass.
TARGETS = {"Queue": 10, "shared_memory": 5}
# The size, how many arrays may be under way, and how many are timed.
ROWS = [(MIB, 1, 200), (MIB, 4, 200), (64 * KIB, 4, 500), (16 * MIB, 4, 12)]


def fill(number: int, array: Array) -> None:
    array.fill(number)


def check(number: int, array: Array) -> None:
    # The first element catches an old array, and the maximum reads every byte.
    if array[0] != number or array.max() != number:
        raise RuntimeError(f"array {number} arrived with other contents")


def consume(way: Contestant, room: Semaphore, count: int) -> None:
    for number in range(2 * count):
        way.take(functools.partial(check, number))
        room.release()


def produce(way: Contestant, room: Semaphore, window: int, count: int) -> float:
    def wait_for_room() -> None:
        if not room.acquire(timeout=PATIENCE):
            raise TimeoutError("the consumer has stopped")

    def seconds_for(numbers: range) -> float:
        start = time.perf_counter()
        for number in numbers:
            wait_for_room()
            way.give(functools.partial(fill, number))
        for _ in range(window):
            wait_for_room()
        seconds = time.perf_counter() - start
        for _ in range(window):
            room.release()
        return seconds

    seconds_for(range(count))  # Warms up.
    return seconds_for(range(count, 2 * count))


def measure(kind: type[Contestant], size: int, window: int, count: int) -> float:
    """Microseconds for each array, in two new processes."""
    way, room = kind(size, window), CONTEXT.Semaphore(window)
    seconds = run_apart(
        lambda: produce(way, room, window, count), lambda: consume(way, room, count)
    )
    return seconds / count * 1e6


def rows_of(size: int, window: int, count: int, rounds: int) -> Iterator[Row]:
    """A ratio tells how many times as fast pinpool is."""
    times = take_turns(EVERYONE, lambda kind: measure(kind, size, window, count), rounds)
    for name, peer in itertools.product(OURS, PEERS):
        yield {
            "group": "Python",
            "key": f"python_{size}_{window}_{name}_{peer}",
            "work": f"{size // KIB:,} KiB by {name}, {window} under way",
            "unit": "µs",
            **compare(times[name], times[peer], inverse=True),
            "peer_name": peer,
            "higher_is_better": True,
        } | ({"target": TARGETS[peer]} if size == MIB and peer in TARGETS else {})


def all_rows(rounds: int) -> Iterator[Row]:
    for work in ROWS:
        yield from rows_of(*work, rounds)
