"""Pools of shared memory that survive a crash, whose arrays pass between processes without a copy.

Importing this makes multiprocessing send such arrays by reference.
"""

from . import _native, _pickling
from ._batches import Collate
from ._blocks import Block
from ._channels import Receiver, Sender
from ._cuda import keep_for_stream
from ._errors import (
    AlreadyExistsError,
    Error,
    InvalidArgumentError,
    LimitReachedError,
    NotFoundError,
    OutOfMemoryError,
    PeerGoneError,
    TimedOutError,
)
from ._paths import get_include, get_library_dir
from ._pools import Pool, Stats

__all__ = [
    "AlreadyExistsError",
    "Block",
    "Collate",
    "Error",
    "InvalidArgumentError",
    "LimitReachedError",
    "NotFoundError",
    "OutOfMemoryError",
    "PeerGoneError",
    "Pool",
    "Receiver",
    "Sender",
    "Stats",
    "TimedOutError",
    "get_include",
    "get_library_dir",
    "keep_for_stream",
]
__version__: str = _native.version

# Tracebacks, help() and pickles then show the names that programs use.
for _name in __all__:
    globals()[_name].__module__ = __name__

_pickling.install()
