"""The two sides of a channel."""

import errno
from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np

from . import _arrays, _descriptors, _native
from ._blocks import Block
from ._errors import Error, InvalidArgumentError, PeerGoneError
from ._options import checked_name

_Self = TypeVar("_Self", bound="Endpoint")


class Endpoint:
    """What a Sender and a Receiver have in common. Many threads may use one at once."""

    _end: "_native.SendingEnd | _native.ReceivingEnd"
    _open: Any

    def __init__(
        self, pool: _native.PoolHandle, pool_name: str, channel: str, options: dict[str, str]
    ) -> None:
        self._end = self._open(pool, checked_name(channel, "channel"), options)
        self._pool_name = pool_name
        self._channel = channel
        self._options = options

    @property
    def capacity(self) -> int:
        """How many messages may wait."""
        return self._end.capacity()

    @property
    def peers(self) -> int:
        """How many live processes have the other side open."""
        return self._end.peers()

    @property
    def dropped(self) -> int:
        """How many messages senders with when_full="drop_oldest" have discarded."""
        return self._end.dropped()

    def fileno(self) -> int:
        """For select and asyncio: it is readable when a call may not have to wait."""
        return self._end.descriptor()

    def close(self) -> None:
        """Also ends the calls in which other threads wait."""
        self._end.close()

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("only multiprocessing can pickle a side of a channel")

    def __repr__(self) -> str:
        return f"<pinpool.{type(self).__name__} of {self._channel!r} in {self._pool_name!r}>"


class Sender(Endpoint):
    """What Pool.sender gives."""

    _end: _native.SendingEnd
    _open = _native.SendingEnd

    def send(self, item: Any, timeout: float | None = None) -> None:
        """Sends an array, a tensor, a Block, up to 40 bytes, or a tuple of a Block and such bytes.

        What lies in this pool goes by reference, and stays usable here. Any other array is copied
        into the pool first. Raises TimedOutError if the channel stays full for `timeout` seconds.
        """
        if isinstance(item, np.ndarray) or _arrays.is_torch(item, "Tensor"):
            self._send_array(item, timeout)
        elif isinstance(item, bytes):
            self._end.send(None, item, timeout)
        elif isinstance(item, Block):
            self._send_block(item, b"", timeout)
        elif isinstance(item, tuple) and list(map(type, item)) == [Block, bytes]:
            self._send_block(item[0], item[1], timeout)
        else:
            raise TypeError(
                "a channel carries an array, a tensor, a Block, bytes, or a tuple of a Block and "
                f"bytes, and not this {type(item).__name__}"
            )

    def _send_array(self, array: Any, timeout: float | None) -> None:
        if type(array) is not np.ndarray and hasattr(array, "mask"):
            raise TypeError("a channel would lose this array's mask; send its data and its mask")
        wait: _arrays.Timeout = timeout
        view = _arrays.find_view(array)
        if view is None or view.held.pool_name != self._pool_name:
            if timeout is not None:
                wait = _native.Wait(timeout)
            view = _arrays.copy_into_pool(self._end.handle(), array, wait)
        self._end.send(view.held, _descriptors.encode(view), wait)

    def _send_block(self, block: Block, inline: bytes, timeout: float | None) -> None:
        if block._held.pool_name != self._pool_name:
            raise InvalidArgumentError(
                f"{self!r} cannot send {block!r}, which lies in another pool"
            )
        if block.readonly:
            raise InvalidArgumentError(
                "only an array's descriptor can say that it is read-only; send numpy.asarray(block)"
            )
        self._end.send(block._held, inline, timeout)


class Receiver(Endpoint):
    """What Pool.receiver gives."""

    _end: _native.ReceivingEnd
    _open = _native.ReceivingEnd

    def receive(self, timeout: float | None = None, *, readonly: bool = False) -> Any:
        """Takes the oldest message, and gives what was sent.

        With `readonly` that refuses writes, so a tensor comes as a NumPy array. Raises
        TimedOutError if nothing comes for `timeout` seconds. Once the channel is empty, raises
        PeerGoneError if a sender has died or all have gone.
        """
        held, inline = self._end.receive(timeout)
        if held is None:
            return inline
        if not inline:
            return Block(held, readonly)
        try:
            view = _descriptors.decode(held, inline, readonly)
            if view is not None:
                return _arrays.make_array(view)
        except Error as error:
            error.received = (Block(held, readonly), inline)
            raise
        return Block(held, readonly), inline

    def __iter__(self) -> Iterator[Any]:
        """Receives until all senders have closed. A sender's death raises PeerGoneError."""
        while True:
            try:
                yield self.receive()
            except PeerGoneError as error:
                if error.errno == errno.EOWNERDEAD:
                    raise
                return
