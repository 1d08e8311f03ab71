"""Keyword arguments as the text that the library's parser reads."""

import os
from collections.abc import Mapping, Sequence

Option = bool | int | float | str | os.PathLike[str] | Sequence[int | str] | None


def _as_text(value: Option) -> str:
    if isinstance(value, float):
        if abs(value) >= 1e16:  # With an exponent, or "inf": all its digits would be too many.
            return str(value)
        return str(int(value)) if value.is_integer() else f"{value:.9f}"
    if isinstance(value, list | tuple):
        return ":".join(map(str, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


def as_texts(options: Mapping[str, Option]) -> dict[str, str]:
    """Those that are None keep their defaults."""
    return {key: _as_text(value) for key, value in options.items() if value is not None}


def checked_name(name: object, of: str) -> str:
    if not isinstance(name, str):
        raise TypeError(f"a {of}'s name is a str, and not this {type(name).__name__}")
    name.encode()  # Raises if it has a lone surrogate.
    return name
