"""Batches of a PyTorch DataLoader, assembled in a pool."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

from . import _arrays
from ._errors import OutOfMemoryError
from ._pools import Pool


class Collate:
    """A DataLoader's collate_fn, which gives what the default does, with its tensors in a pool.

    A worker waits up to `timeout` seconds for room, and then raises OutOfMemoryError.
    """

    def __init__(self, pool: Pool, *, timeout: float | None = 10) -> None:
        if not isinstance(pool, Pool):
            raise TypeError(f"Collate takes a pinpool.Pool, and not this {type(pool).__name__}")
        self._pool = pool
        self._timeout = timeout

    def __call__(self, samples: list[Any]) -> Any:
        # PyTorch documents these two as the way to extend its collation.
        collation = importlib.import_module("torch.utils.data._utils.collate")
        ways = {
            kind: functools.partial(self._collate_field, default)
            for kind, default in collation.default_collate_fn_map.items()
        }
        try:
            return collation.collate(samples, collate_fn_map=ways)
        except OutOfMemoryError as cause:
            raise OutOfMemoryError(
                f"{cause}; a loader needs room for num_workers * prefetch_factor + 2 batches, and "
                "pool.reclaim(unreceived=True) frees those that an abandoned epoch left"
            ) from None

    def _collate_field(self, default: Callable[..., Any], values: list[Any], **terms: Any) -> Any:
        first = values[0]
        if _can_lie_in_pool(first):
            shape = (len(values), *first.shape)
            batch = self._pool.empty(shape, first.dtype, timeout=self._timeout)
            return importlib.import_module("torch").stack(values, out=batch)
        batch = default(values, **terms)
        # Labels too, since PyTorch would make a segment and pass a descriptor for each such tensor.
        if _can_lie_in_pool(batch) and batch not in self._pool:
            view = _arrays.copy_into_pool(self._pool._opened(), batch, self._timeout)
            return _arrays.make_array(view)
        return batch


def _can_lie_in_pool(item: Any) -> bool:
    return (
        _arrays.is_torch(item, "Tensor")
        and _arrays.is_plain_tensor(item)
        and not item.requires_grad
    )
