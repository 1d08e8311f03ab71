"""Blocks: the bytes under every array of a pool."""

from typing import Any

import numpy as np

from . import _native


class Block(_native.Buffer):
    """Bytes of a pool, for memoryview, NumPy, PyTorch and whatever takes a buffer or DLPack.

    They are freed when no process has the block, or any view of it, any more.
    """

    __slots__ = ()

    def toreadonly(self) -> "Block":
        """The same bytes, as a block whose views refuse writes."""
        return Block(self._held, True)

    def __dlpack__(self, **terms: Any) -> Any:
        return np.frombuffer(memoryview(self), np.uint8).__dlpack__(**terms)

    def __dlpack_device__(self) -> tuple[int, int]:
        return (1, 0)  # kDLCPU

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle may outlast the pool, so it gets a copy of the bytes."""
        return (bytes if self.readonly else bytearray), (bytes(self),)

    def __repr__(self) -> str:
        kind = "read-only pinpool.Block" if self.readonly else "pinpool.Block"
        return f"<{kind} of {len(self)} bytes in {self._held.pool_name!r}>"
