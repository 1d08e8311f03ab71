"""Times the passing of fresh arrays between two processes; docs/benchmarks.md has the method."""

import argparse
import functools
import itertools
import json
import platform
import statistics
import sys
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection
from multiprocessing.synchronize import Semaphore
from pathlib import Path

import contestants
import numpy as np
from contestants import CONTEXT, Array, Contestant

KIB, MIB = 1 << 10, 1 << 20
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
PATIENCE = 60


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


def produce(way: Contestant, room: Semaphore, window: int, count: int, report: Connection) -> None:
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
    report.send(seconds_for(range(count, 2 * count)))


def measure(kind: type[Contestant], size: int, window: int, count: int) -> float:
    """Microseconds for each array, in two new processes."""
    way, room = kind(size, window), CONTEXT.Semaphore(window)
    result, report = CONTEXT.Pipe(duplex=False)
    processes = [
        CONTEXT.Process(target=produce, args=(way, room, window, count, report), daemon=True),
        CONTEXT.Process(target=consume, args=(way, room, count), daemon=True),
    ]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
        if process.exitcode != 0:
            sys.exit(f"a process of {kind.__name__} failed")
    return float(result.recv()) / count * 1e6


def rows_of(size: int, window: int, count: int, rounds: int) -> Iterator[dict[str, object]]:
    """As bench/report.py reads them. A ratio tells how many times as fast pinpool is."""
    times: dict[str, list[float]] = {name: [] for name in EVERYONE}
    for _ in range(rounds):
        for name, kind in EVERYONE.items():
            times[name].append(measure(kind, size, window, count))

    for name, peer in itertools.product(OURS, PEERS):
        pairs = zip(times[peer], times[name], strict=True)
        yield {
            "group": "Python",
            "key": f"python_{size}_{window}_{name}_{peer}",
            "work": f"{size // KIB:,} KiB by {name}, {window} under way",
            "unit": "µs",
            "pinpool": statistics.median(times[name]),
            "peer": statistics.median(times[peer]),
            "peer_name": peer,
            "ratio": statistics.median(theirs / ours for theirs, ours in pairs),
            "higher_is_better": True,
        } | ({"target": TARGETS[peer]} if size == MIB and peer in TARGETS else {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="where the figures go, for bench/report.py")
    parser.add_argument("--rounds", type=int, default=7, help="how often each takes its turn")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds is 1 or more")
    versions = f"Python {platform.python_version()}, NumPy {np.__version__}"
    rows = [row for work in ROWS for row in rows_of(*work, arguments.rounds)]
    arguments.file.write_text(json.dumps({"versions": versions, "rows": rows}))


if __name__ == "__main__":
    main()
