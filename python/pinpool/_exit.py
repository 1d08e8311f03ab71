"""Keeps a pool beyond the exit of its last user, for what that has sent and nobody has read yet."""

import os
import subprocess
from multiprocessing import util

from . import _native, _paths

# Multiprocessing runs finalizers of negative priority once its children have ended, the highest
# first, and flushes its queues at -5. Unlike atexit, it also runs them in its own children.
AFTER_CHILDREN_HAVE_ENDED = -50
_LAST = -100


def _start_keepers() -> None:
    for name in _native.leave_tickets_behind():
        keeper = subprocess.Popen(
            [_paths.KEEPER, name],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd="/",
        )
        assert keeper.stdout is not None
        with keeper.stdout:
            keeper.stdout.read()
        keeper.returncode = 0  # Or Python would warn that it is still running.


def _register(_: object = None) -> None:
    util.Finalize(None, _start_keepers, exitpriority=_LAST)


def install() -> None:
    _register()
    # A finalizer runs only in the process that made it, and multiprocessing clears its children's.
    os.register_at_fork(after_in_child=_register)
    util.register_after_fork(_register, _register)
