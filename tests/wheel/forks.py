"""usage: forks.py NEIGHBOUR

A child of fork takes holds, and so joins the pool, only if the forking thread has the GIL. The
extension asks that in one way with the stable ABI, and in another without.
"""

import ctypes
import os
import signal
import sys
import threading

import pinpool


def members_after_fork(neighbour: ctypes.CDLL) -> int:
    with pinpool.Pool.create(size="4MiB") as pool:
        array = pool.empty(100)
        child = neighbour.fork_and_pause()
        assert child > 0
        members = pool.stats().members
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        del array
    return members


def spin() -> None:
    while True:
        pass


def main(path: str) -> None:
    assert members_after_fork(ctypes.PyDLL(path)) == 2  # PyDLL keeps the GIL during a call.
    assert members_after_fork(ctypes.CDLL(path)) == 1
    threading.Thread(target=spin, daemon=True).start()
    assert members_after_fork(ctypes.CDLL(path)) == 1  # Now another thread has the GIL.


if __name__ == "__main__":
    main(sys.argv[1])
