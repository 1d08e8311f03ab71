"""Keeping blocks for work that a GPU has yet to do."""

from typing import Any

from . import _arrays, _native
from ._errors import InvalidArgumentError


def _handle_of(stream: Any) -> int:
    if hasattr(stream, "__cuda_stream__"):
        stream = stream.__cuda_stream__()[1]
    # The first is PyTorch's, and the second CuPy's.
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if not isinstance(handle, int) or not 0 <= handle < 2**64:
        raise TypeError(f"{stream!r} is neither a CUDA stream nor the handle of one")
    return handle


def keep_for_stream(array: Any, stream: Any) -> None:
    """Keeps the block of an array, a tensor or a Block until the stream's present work is done.

    Call it after starting an asynchronous copy; the array may then be dropped at once.
    """
    held, handle = _arrays.find_block(array), _handle_of(stream)
    if held is not None:
        _native.keep_for_stream(held, handle)
    elif 0 not in array.shape:
        raise InvalidArgumentError("cannot keep an array that does not lie in a pool")
