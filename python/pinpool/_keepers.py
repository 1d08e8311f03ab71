"""Starts a keeper: a process that stays in a pool for what has been sent and not yet read."""

import contextlib
import multiprocessing
import os
import subprocess
from collections.abc import Iterable

from . import _native, _paths

_IMPORTER = os.getpid()


def start(pool_name: str, inherited: Iterable[int] = ()) -> None:
    """Returns once a keeper has joined, or has found nothing to keep."""
    subprocess.run(
        [_paths.KEEPER, pool_name],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        pass_fds=tuple(inherited),
        cwd="/",
        start_new_session=True,  # A Ctrl-C that ends the workers may spare the reader.
        check=False,
    )


def _may_be_read_after_our_end(descriptor: int) -> bool:
    """False of a pipe that a program's first process has made for itself and its workers."""
    is_worker = multiprocessing.parent_process() is not None or os.getpid() != _IMPORTER
    return is_worker or os.get_inheritable(descriptor) or _native.has_address(descriptor)


def ensure_for(pools: Iterable[_native.PoolHandle], descriptor: int) -> None:
    """Call before references are written to `descriptor`: a kill or os._exit() runs no finalizer."""
    for name in {pool.name for pool in pools if pool.is_only_member()}:
        if not _may_be_read_after_our_end(descriptor):
            return
        # Without a keeper the message is still good for as long as this process lives.
        with contextlib.suppress(OSError):
            # This is no end of the pipe, but lets the keeper ask it for a reader that /proc hides.
            pipe = os.open(f"/proc/thread-self/fd/{descriptor}", os.O_PATH)
            try:
                start(name, [pipe])
            finally:
                os.close(pipe)
