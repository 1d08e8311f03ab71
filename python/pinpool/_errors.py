"""The exceptions, and which of the library's statuses each stands for."""


class Error(Exception):
    """A failure of the library. The message has the cause, the figures and the remedy."""

    status: str = "system_error"
    """The library's name for the kind of failure. Each has a subclass."""
    errno: int | None = None
    """That of the system call that failed, if one did."""
    received: object = None
    """The block and the bytes of a message that arrived but could not be unpacked."""


class InvalidArgumentError(Error, ValueError):
    """A bad option, size or descriptor, or a call on something closed."""

    status = "invalid_argument"


class OutOfMemoryError(Error, MemoryError):
    """The pool, or the host, has no room."""

    status = "out_of_memory"


class LimitReachedError(Error):
    """A stated limit, or a full channel with when_full="fail"."""

    status = "limit_reached"


class NotFoundError(Error, LookupError):
    """There is no such pool, or a pickled reference has been used or cancelled."""

    status = "not_found"


class AlreadyExistsError(Error):
    """The pool's name is taken."""

    status = "already_exists"


class PermissionDeniedError(Error, PermissionError):
    """The pool does not admit this user, or the system refuses a call."""

    status = "permission_denied"


class UnsupportedError(Error):
    """This host, or this kind of pool, cannot do that."""

    status = "unsupported"


class PeerGoneError(Error):
    """A process on the channel's other side has died (errno is EOWNERDEAD), or all have gone."""

    status = "peer_gone"


class TimedOutError(Error, TimeoutError):
    """The call's timeout has passed, or a stopped process is in the way."""

    status = "timed_out"


class CorruptError(Error):
    """Something has overwritten the pool's bookkeeping."""

    status = "corrupt"


class SystemCallError(Error):
    """A system call has failed for a reason that no other class stands for; see `errno`."""

    status = "system_error"


class BusyError(Error):
    """Another process has it, such as the exclusive side of a channel."""

    status = "busy"


class InterruptedCallError(Error):
    """A signal has ended a system call that could not be made again."""

    status = "interrupted"


# They are defined in the order of pinpool::Status, which begins with "ok".
_CLASSES = dict(enumerate(Error.__subclasses__(), 1))


def from_status(number: int, message: bytes, errno: int) -> Error:
    """The extension raises what this gives."""
    error = _CLASSES[number](message.decode(errors="backslashreplace"))
    error.errno = errno or None
    return error
