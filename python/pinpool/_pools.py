"""Pools."""

import collections
import dataclasses
import operator
import os
import secrets
from typing import TYPE_CHECKING, Any, TypeVar, overload

import numpy as np
import numpy.typing as npt

from . import _arrays, _native
from ._blocks import Block
from ._channels import Receiver, Sender
from ._errors import InvalidArgumentError
from ._options import Option, as_texts, checked_name

if TYPE_CHECKING:
    import torch

Name = str | os.PathLike[str]
_Scalar = TypeVar("_Scalar", bound=np.generic)

# The pools that this process joined because something of theirs arrived. Without this, a worker
# would join and leave for each array; without a limit, it would keep every pool alive.
_visited: collections.deque[tuple[str, _native.PoolHandle]] = collections.deque(maxlen=4)


@dataclasses.dataclass(frozen=True)
class Stats:
    """All but `members` are in bytes."""

    size: int
    """What can be allocated without growing."""
    max_size: int
    in_use: int
    """The pages under blocks, and those that threads keep for blocks of up to 16 KiB."""
    high_water: int
    committed: int
    bookkeeping: int
    page_size: int
    piece_size: int
    members: int
    """How many are alive."""


def _resolved(name: Name) -> str:
    """A socket's path must mean the same in a worker with another working directory."""
    text = checked_name(os.fspath(name) if isinstance(name, os.PathLike) else name, "pool")
    return os.path.abspath(text) if "/" in text or isinstance(name, os.PathLike) else text


def reach(name: str) -> _native.PoolHandle:
    """The pool of that name, which this process joins unless it is a member."""
    handle = _native.find_pool(name)
    if handle is None:
        handle = _native.open_pool(name, {}, 0)
        _visited.append((name, handle))
    return handle


class Pool:
    """Memory that processes share. It lasts until the last of them has let go, or has died.

    Options are those of the library, such as max_size="1GiB" or huge_pages="preferred".
    """

    _handle: _native.PoolHandle | None
    _name: str

    def __init__(self) -> None:
        raise TypeError("use Pool.create, Pool.open or Pool.open_or_create")

    @classmethod
    def _of(cls, handle: _native.PoolHandle, name: str) -> "Pool":
        pool = object.__new__(cls)
        pool._handle = handle
        pool._name = name
        return pool

    @classmethod
    def create(
        cls, name: Name | None = None, *, size: int | str | None = None, **options: Option
    ) -> "Pool":
        """Makes a pool of `size` bytes, by default 64 MiB. Without a name it gets a random one."""
        name = f"python-{secrets.token_hex(8)}" if name is None else _resolved(name)
        return cls._of(_native.create_pool(name, as_texts({"size": size, **options}), False), name)

    @classmethod
    def open(cls, name: Name, *, timeout: float | None = 0, **options: Option) -> "Pool":
        """Joins a pool. Raises NotFoundError if it has not appeared after `timeout` seconds."""
        name = _resolved(name)
        return cls._of(_native.open_pool(name, as_texts(options), timeout), name)

    @classmethod
    def open_or_create(
        cls, name: Name, *, size: int | str | None = None, **options: Option
    ) -> "Pool":
        """Joins the pool as it is, or else makes it. Callers that race get the same one."""
        name = _resolved(name)
        return cls._of(_native.create_pool(name, as_texts({"size": size, **options}), True), name)

    @property
    def name(self) -> str:
        return self._name

    def _opened(self) -> _native.PoolHandle:
        if self._handle is None:
            raise InvalidArgumentError(f"the pool {self._name!r} is closed")
        return self._handle

    def allocate(self, size: int, *, alignment: int = 0, timeout: float | None = 0) -> Block:
        """A block that is not zeroed. `alignment` is a power of two, or 0 for malloc's.

        Raises OutOfMemoryError if others have not made room after `timeout` seconds.
        """
        size, alignment = operator.index(size), operator.index(alignment)
        return Block(_arrays.allocate_bytes(self._opened(), size, alignment, timeout), False)

    @overload
    def empty(
        self,
        shape: _arrays.Shape,
        dtype: type[_Scalar] | np.dtype[_Scalar],
        *,
        timeout: float | None = 0,
    ) -> npt.NDArray[_Scalar]: ...
    @overload
    def empty(
        self, shape: _arrays.Shape, dtype: npt.DTypeLike = float, *, timeout: float | None = 0
    ) -> npt.NDArray[Any]: ...
    @overload
    def empty(
        self, shape: _arrays.Shape, dtype: "torch.dtype", *, timeout: float | None = 0
    ) -> "torch.Tensor": ...
    def empty(self, shape: _arrays.Shape, dtype: Any = float, *, timeout: float | None = 0) -> Any:
        """As numpy.empty, in a new block. One of PyTorch's types gives a tensor."""
        return _arrays.make_array(_arrays.allocate_view(self._opened(), shape, dtype, timeout))

    def __contains__(self, item: object) -> bool:
        """Whether an array, a tensor or a Block lies in this pool, and so travels by reference."""
        held = _arrays.find_block(item)
        return held is not None and held.pool_name == self._name

    def sender(self, channel: str, **options: Option) -> Sender:
        """Opens a channel's sending side. Whichever side comes first makes the channel."""
        return Sender(self._opened(), self._name, channel, as_texts(options))

    def receiver(self, channel: str, **options: Option) -> Receiver:
        """Opens a channel's receiving side. Each message goes to one receiver."""
        return Receiver(self._opened(), self._name, channel, as_texts(options))

    def stats(self) -> Stats:
        return Stats(**self._opened().stats())

    def reclaim(self, *, unreceived: bool = False, end_quarantine: bool = False) -> None:
        """Lets go of what dead processes held.

        With `unreceived`, also of what this process, or one that has gone, sent through
        multiprocessing and nobody has read, and of what waits in channels that have no receiver.
        With `end_quarantine`, also of what dead processes held that had page-locked the pool.
        """
        self._opened().reclaim(bool(unreceived), bool(end_quarantine))

    def trim(self) -> int:
        """Returns free pages to the system, and tells how many bytes."""
        return self._opened().trim()

    def check(self) -> None:
        """Raises Error if something has overwritten the pool's bookkeeping."""
        self._opened().check()

    def page_lock(self, device: int | None = None) -> None:
        """Page-locks the pool for CUDA, for as long as this process is in it.

        `device` is the GPU whose context holds the pins, which serve every GPU.
        """
        _native.page_lock(self._opened(), as_texts({"device": device}))

    def close(self) -> None:
        """Leaves the pool, as soon as this process has no array, block or channel of it."""
        handle, self._handle = self._handle, None
        if handle is None:
            return
        handle.mark_closed()
        for visit in [visit for visit in list(_visited) if visit[0] == self._name]:
            _visited.remove(visit)

    def __enter__(self) -> "Pool":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("only multiprocessing can pickle a Pool; elsewhere, open it by its name")

    def __repr__(self) -> str:
        return f"<{'closed ' if self._handle is None else ''}pinpool.Pool {self._name!r}>"
