"""NumPy arrays and PyTorch tensors over blocks: finding where one lies, and making it again."""

import math
import operator
import sys
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, SupportsIndex

import numpy as np

from . import _native
from ._blocks import Block
from ._errors import InvalidArgumentError

# A Wait is a timeout that several steps of one call share.
Timeout = float | _native.Wait | None
Shape = SupportsIndex | Iterable[SupportsIndex]

# A cache line, which is also what PyTorch's own allocator gives.
ALIGNMENT = 64


class View(NamedTuple):
    """Where an array lies in its block. The offset and the strides are in bytes."""

    held: _native.HeldBlock
    dtype: Any
    offset: int
    shape: Sequence[int]
    strides: Sequence[int]
    readonly: bool


def is_torch(item: object, kind: str) -> bool:
    """Whether it is a torch.<kind>. PyTorch takes seconds to import, so this never does that."""
    return isinstance(item, getattr(sys.modules.get("torch"), kind, ()))


def is_plain_tensor(tensor: Any) -> bool:
    """Whether its bytes, type, shape and strides tell its values."""
    return (
        tensor.is_cpu
        and tensor.layout == sys.modules["torch"].strided
        and not (tensor.is_quantized or tensor.is_nested or tensor.is_conj() or tensor.is_neg())
    )


def find_view(array: Any) -> View | None:
    """None unless it has elements, and all are in one block. It goes by their addresses."""
    if isinstance(array, np.ndarray):
        if array.dtype.hasobject:
            return None
        address, readonly = array.__array_interface__["data"]
        itemsize, strides = array.itemsize, array.strides
    elif is_plain_tensor(array):
        address, readonly = array.data_ptr(), False
        itemsize = array.element_size()
        strides = tuple(stride * itemsize for stride in array.stride())
    else:
        return None

    shape = tuple(array.shape)
    first, end = address, address + itemsize
    for length, stride in zip(shape, strides, strict=True):
        if stride < 0:
            first += stride * (length - 1)
        else:
            end += stride * (length - 1)
    held = _native.locate(first, end) if first >= 0 and end < 2**64 and 0 not in shape else None
    if held is None:
        return None
    return View(held, array.dtype, address - held.address, shape, strides, readonly)


def find_block(item: Any) -> _native.HeldBlock | None:
    """That of an array, a tensor or a Block, if it lies in one."""
    if isinstance(item, Block):
        return item._held
    if not isinstance(item, np.ndarray) and not is_torch(item, "Tensor"):
        raise TypeError(f"this {type(item).__name__} is no array, tensor or Block")
    view = find_view(item)
    return view.held if view else None


def make_array(view: View) -> Any:
    """A tensor for one of PyTorch's types, and else a NumPy array."""
    held, dtype, offset, shape, strides, readonly = view
    if is_torch(dtype, "dtype"):
        return _make_tensor(view)
    return np.ndarray(shape, dtype, Block(held, readonly), offset, strides)


def _make_tensor(view: View) -> Any:
    torch = sys.modules["torch"]
    if 0 in view.shape:
        return torch.empty(view.shape, dtype=view.dtype, device="cpu")
    itemsize = view.dtype.itemsize
    start = view.held.address + view.offset
    if any(step < 0 or step % itemsize for step in (start, *view.strides)):
        raise InvalidArgumentError(
            f"PyTorch takes neither negative strides nor unaligned elements, and this {view.dtype} "
            f"has offset {view.offset} and strides {tuple(view.strides)}, in bytes"
        )
    strides = [stride // itemsize for stride in view.strides]
    last = sum(stride * (length - 1) for length, stride in zip(view.shape, strides, strict=True))
    elements = torch.frombuffer(
        Block(view.held, False), dtype=view.dtype, count=last + 1, offset=view.offset
    )
    # Not as_strided, after which autograd would take it for a view of another tensor.
    return elements.set_(elements.untyped_storage(), 0, view.shape, strides)


def _lengths(shape: Shape) -> tuple[int, ...]:
    try:
        lengths: tuple[int, ...] = (operator.index(shape),)  # type: ignore[arg-type]
    except TypeError:
        lengths = tuple(map(operator.index, shape))  # type: ignore[arg-type]
    if min(lengths, default=0) < 0:
        raise InvalidArgumentError(f"the shape {lengths} has a negative length")
    return lengths


def allocate_bytes(
    pool: _native.PoolHandle, size: int, alignment: int, timeout: Timeout
) -> _native.HeldBlock:
    if not (0 <= size < 2**64 and 0 <= alignment < 2**64):
        raise InvalidArgumentError(
            f"cannot allocate {size} bytes aligned to {alignment}: both are from 0 to 2**64 - 1"
        )
    return pool.allocate(size, alignment, timeout)


def allocate_view(pool: _native.PoolHandle, shape: Shape, dtype: Any, timeout: Timeout) -> View:
    """Its elements lie row by row."""
    lengths = _lengths(shape)
    if is_torch(dtype, "dtype"):
        # PyTorch crashes on such a tensor that has no scale.
        if str(dtype).startswith("torch.q"):
            raise TypeError(f"a tensor of {dtype} is more than its bytes; use its int_repr()")
    else:
        dtype = np.dtype(dtype)
        if dtype.hasobject:
            raise TypeError(f"{dtype!r} has pointers, which mean nothing in another process")
        if dtype.shape or not dtype.itemsize:
            # NumPy knows what types such as "(3,)f4" and "U" stand for.
            sample = np.empty(0, dtype)
            lengths, dtype = lengths + sample.shape[1:], sample.dtype
    itemsize = step = dtype.itemsize
    strides = []
    for length in reversed(lengths):
        strides.append(step)
        step *= length or 1
    held = allocate_bytes(pool, itemsize * math.prod(lengths), ALIGNMENT, timeout)
    return View(held, dtype, 0, lengths, strides[::-1], False)


def copy_into_pool(pool: _native.PoolHandle, source: Any, timeout: Timeout) -> View:
    is_tensor = is_torch(source, "Tensor")
    source = source.detach() if is_tensor else np.asarray(source)
    view = allocate_view(pool, source.shape, source.dtype, timeout)
    if is_tensor:
        make_array(view).copy_(source)
    else:
        np.copyto(make_array(view), source)
    return view
