"""Batches of a PyTorch DataLoader, assembled in a pool."""

import functools
import importlib
import time
from collections.abc import Callable
from typing import Any

from . import _arrays, _native, _objects
from ._errors import OutOfMemoryError
from ._pools import Pool

_LARGE_BLOCK = 1 << 20
# A growth lasts, so it is put off by a few times as long as it takes.
_SECONDS_PER_BYTE, _LONGEST_DELAY = 0.004 / _LARGE_BLOCK, 0.02


class Collate:
    """A DataLoader's collate_fn, whose batches lie in a pool.

    Without `collate_fn` it gives what PyTorch's default does, stacked straight into the pool.
    Otherwise it gives what that function does, as pool.put() would copy it.

    A pool that may grow does so for a batch. If it cannot, a worker waits up to `timeout` seconds
    for room, and then raises OutOfMemoryError.
    """

    def __init__(
        self,
        pool: Pool,
        collate_fn: Callable[[Any], Any] | None = None,
        *,
        timeout: float | None = 10,
    ) -> None:
        if not isinstance(pool, Pool):
            raise TypeError(f"Collate takes a pinpool.Pool, and not this {type(pool).__name__}")
        if collate_fn is not None and not callable(collate_fn):
            raise TypeError(f"collate_fn is a function, and not this {type(collate_fn).__name__}")
        self._pool = pool
        self._collate_fn = collate_fn
        self._timeout = timeout

    def __call__(self, samples: Any) -> Any:
        if self._collate_fn is not None:
            return self._put(self._collate_fn(samples))
        # PyTorch documents these two as the way to extend its collation.
        collation = importlib.import_module("torch.utils.data._utils.collate")
        ways = {
            kind: self._stack
            if default is collation.collate_tensor_fn
            else functools.partial(self._collate_field, default)
            for kind, default in collation.default_collate_fn_map.items()
        }
        return collation.collate(samples, collate_fn_map=ways)

    def _wait_briefly_for_room(self, size: int) -> None:
        """A trainer orders a batch just before it drops the last, whose room spares a growth."""
        deadline = time.monotonic() + min(size * _SECONDS_PER_BYTE, _LONGEST_DELAY)
        while time.monotonic() < deadline:
            stats = self._pool.stats()
            if stats.size - stats.in_use >= size:
                return
            time.sleep(0.0002)

    def _allocate(self, size: int) -> _native.HeldBlock:
        if size >= _LARGE_BLOCK:
            self._wait_briefly_for_room(size)
        # A loader bounds its own batches. Waiting at a soft limit could only make it hang, with the
        # room in later batches that the trainer cannot take before this one.
        try:
            return self._pool._allocator(0)(size)
        except OutOfMemoryError:
            pass
        try:
            return self._pool._allocator(self._timeout)(size)
        except OutOfMemoryError as cause:
            raise OutOfMemoryError(
                f"{cause}; a loader needs room for num_workers * prefetch_factor + 2 batches"
            ) from None

    def _put(self, batch: Any) -> Any:
        return _objects.put(batch, self._pool.name, self._allocate, False)

    def _stack(self, tensors: Any, **terms: Any) -> Any:
        torch, first = importlib.import_module("torch"), tensors[0]
        if first.is_nested or first.layout != torch.strided:
            return torch.utils.data.default_collate(tensors)  # It has the error for these.
        dtype, plain = first.dtype, torch.Tensor
        # Only then is the result a plain tensor of that type, whose elements lie row by row.
        if (
            _arrays.is_plain_tensor(first)
            and first.is_contiguous()
            and all(type(t) is plain and t.dtype is dtype and not t.requires_grad for t in tensors)
        ):
            view = _arrays.allocate_view(self._allocate, (len(tensors), *first.shape), dtype)
            return torch.stack(tensors, out=_arrays.make_array(view))
        return self._move(torch.stack(tensors))

    def _collate_field(self, default: Callable[..., Any], values: Any, **terms: Any) -> Any:
        # Labels too, since PyTorch would make a segment and pass a descriptor for each such tensor.
        return self._move(default(values, **terms))

    def _move(self, batch: Any) -> Any:
        """Copies a tensor into the pool, unless it is there or a copy would not be its equal."""
        if (
            not _arrays.is_torch(batch, "Tensor")
            or not _arrays.is_plain_tensor(batch)
            or batch.requires_grad
            or batch in self._pool
        ):
            return batch
        if type(batch) is importlib.import_module("torch").Tensor and batch.is_contiguous():
            return _arrays.make_array(_arrays.copy_into_pool(self._allocate, batch))
        return self._put(batch)
