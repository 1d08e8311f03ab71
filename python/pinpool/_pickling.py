"""Makes multiprocessing, and no other pickler, send what lies in a pool by reference."""

import importlib
import sys
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np

from . import _arrays, _native
from ._blocks import Block
from ._channels import Endpoint, Receiver, Sender
from ._errors import NotFoundError
from ._pools import Pool, reach


def _reach(name: str) -> _native.PoolHandle:
    try:
        return reach(name)
    except NotFoundError as cause:
        raise NotFoundError(
            f"something arrived from the pool {name!r}, which ended when its last process left or "
            "closed it; make the pool in a process that outlasts the senders"
        ) from cause


def _load_block(name: str, ticket: bytes) -> _native.HeldBlock:
    pool = _reach(name)
    try:
        return pool.redeem(ticket)
    except NotFoundError as cause:
        raise NotFoundError(
            f"an array of the pool {name!r} has been unpickled before, or was reclaimed as "
            "unreceived; each pickle that multiprocessing makes of one can be loaded once"
        ) from cause


def _load_array(*view: Any) -> Any:
    return _arrays.make_array(_arrays.View(*view))


def _load_storage(held: _native.HeldBlock, offset: int, size: int) -> Any:
    torch = importlib.import_module("torch")
    block = Block(held, False)
    return torch.frombuffer(block, dtype=torch.uint8, count=size, offset=offset).untyped_storage()


def _load_pool(name: str) -> Pool:
    return Pool._of(_reach(name), name)


def _load_end(side: type[Endpoint], name: str, channel: str, options: dict[str, str]) -> Endpoint:
    return side(_reach(name), name, channel, options)


def _reduce_array(array: Any) -> Any:
    view = _arrays.find_view(array)
    if view is None:
        return NotImplemented
    held, dtype, *layout = view
    # A name is much faster to pickle than a type.
    return _load_array, (held, dtype.char if dtype.isbuiltin == 1 else dtype, *layout)


def _reduce_storage(storage: Any) -> Any:
    # PyTorch pickles the rest of a tensor. It would move these bytes to a segment of its own.
    start, size = storage.data_ptr(), storage.nbytes()
    held = _native.locate(start, start + size) if size and storage.device.type == "cpu" else None
    return NotImplemented if held is None else (_load_storage, (held, start - held.address, size))


def _reduce_held(held: _native.HeldBlock) -> Any:
    # A pickler does this once for each object, so all views of a block share one ticket.
    return _load_block, (held.pool_name, held.issue_ticket())


def _reduce_block(block: Block) -> Any:
    return Block, (block._held, block.readonly)


def _reduce_pool(pool: Pool) -> Any:
    pool._opened()  # Raises if it is closed.
    return _load_pool, (pool.name,)


def _reduce_end(end: Endpoint) -> Any:
    end._end.handle()  # Raises if it is closed.
    return _load_end, (type(end), end._pool_name, end._channel, end._options)


def install() -> None:
    ForkingPickler.register(_native.HeldBlock, _reduce_held)
    ForkingPickler.register(Block, _reduce_block)
    ForkingPickler.register(Pool, _reduce_pool)
    ForkingPickler.register(Sender, _reduce_end)
    ForkingPickler.register(Receiver, _reduce_end)

    # Not registered, since PyTorch registers its own way whenever it is imported, and since other
    # arrays must go on as before.
    earlier = getattr(ForkingPickler, "reducer_override", None)

    def reducer_override(pickler: ForkingPickler, item: object) -> Any:
        reduced = NotImplemented
        if type(item) is np.ndarray:
            reduced = _reduce_array(item)
        elif type(item) is getattr(sys.modules.get("torch"), "UntypedStorage", None):
            reduced = _reduce_storage(item)
        return earlier(pickler, item) if earlier and reduced is NotImplemented else reduced

    ForkingPickler.reducer_override = reducer_override  # type: ignore[method-assign,assignment]
