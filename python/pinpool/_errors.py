"""The exceptions, and which of the library's statuses each stands for."""


class Error(Exception):
    """A failure of the library. The message has the cause, the figures and the remedy."""

    status: str = "system_error"
    """The library's name for the kind of failure, such as "permission_denied"."""
    errno: int | None = None
    """That of the system call that failed, if one did."""
    received: object = None
    """The block and the bytes of a message that arrived but could not be made an array."""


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
    """There is no such pool, or a pickled reference has been used or reclaimed."""

    status = "not_found"


class AlreadyExistsError(Error):
    """The pool's name is taken."""

    status = "already_exists"


class PeerGoneError(Error):
    """A process on the channel's other side has died (errno is EOWNERDEAD), or all have gone."""

    status = "peer_gone"


class TimedOutError(Error, TimeoutError):
    """The call's timeout has passed, or a stopped process is in the way."""

    status = "timed_out"


# In the order of pinpool::Status.
_STATUSES = (
    "ok",
    "invalid_argument",
    "out_of_memory",
    "limit_reached",
    "not_found",
    "already_exists",
    "permission_denied",
    "unsupported",
    "peer_gone",
    "timed_out",
    "corrupt",
    "system_error",
    "busy",
    "interrupted",
)
_CLASSES = {kind.status: kind for kind in Error.__subclasses__()}


def from_status(number: int, message: bytes, errno: int) -> Error:
    """The extension raises what this gives."""
    status = _STATUSES[number]
    error = _CLASSES.get(status, Error)(message.decode(errors="backslashreplace"))
    error.status = status
    error.errno = errno or None
    return error
