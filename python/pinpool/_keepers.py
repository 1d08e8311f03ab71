"""Starts a keeper: a process that stays in a pool for what has been sent and not yet read."""

import contextlib
import multiprocessing
import os
import stat
from collections.abc import Iterable

from . import _native, _paths

_IMPORTER = os.getpid()


def start(pool_name: str, pipe: str = os.devnull) -> None:
    """Returns once a keeper has joined, or has found nothing to keep.

    The keeper holds the file at `pipe` without opening it, and so can ask it whether it has a
    reader, even one that /proc hides.
    """
    files = [(0, pipe, os.O_PATH), (1, os.devnull, os.O_WRONLY), (2, os.devnull, os.O_WRONLY)]
    # Not subprocess, which waits for the end of a pipe that another thread's fork may keep open.
    starter = os.posix_spawn(
        _paths.KEEPER,
        [os.fspath(_paths.KEEPER), pool_name],
        os.environ,
        file_actions=[(os.POSIX_SPAWN_OPEN, *each, 0) for each in files],
    )
    with contextlib.suppress(ChildProcessError):  # The program may ignore SIGCHLD.
        os.waitpid(starter, 0)


def _may_be_read_after_our_end(descriptor: int) -> bool:
    """False only if this is a program's first process, and has made the pipe for its workers."""
    is_worker = multiprocessing.parent_process() is not None or os.getpid() != _IMPORTER
    came_through_exec = os.get_inheritable(descriptor)
    return is_worker or came_through_exec or _native.has_address(descriptor)


def ensure_for(pools: Iterable[_native.PoolHandle], descriptor: int) -> None:
    """Call before references go to `descriptor`: a kill or os._exit() runs no finalizer."""
    for name in {pool.name for pool in pools if pool.may_end_with_this_process()}:
        if not _may_be_read_after_our_end(descriptor):
            return
        # Without a keeper the message is still good for as long as this process lives.
        with contextlib.suppress(OSError):
            is_pipe = stat.S_ISFIFO(os.fstat(descriptor).st_mode)
            start(name, f"/proc/thread-self/fd/{descriptor}" if is_pipe else os.devnull)
