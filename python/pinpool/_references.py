"""References: a ticket and its pool's name, as bytes that can be found again in a pickle.

One that multiprocessing makes has a carrier at every moment: the process that has its bytes in
hand, the pipe or socket that they are in, or the process that they are the arguments of. The pool
cancels it once that carrier has gone.
"""

import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from . import _native
from ._errors import Error, NotFoundError

Pickled = bytes | bytearray | memoryview

THIS_PROCESS = _native.Carrier.this_member()

# The program itself carries the bytes of a reference with the second mark, so nothing moves it.
_FOLLOWED, _UNFOLLOWED = b"\x93pinpool ticket+", b"\x93pinpool ticket-"
_TICKET = slice(len(_FOLLOWED), len(_FOLLOWED) + 24)
# The ticket is followed by the name's length.
_PATTERN = re.compile(b"\x93pinpool ticket[+-].{24}(.)", re.DOTALL)


class _InHand(NamedTuple):
    pool: _native.PoolHandle
    has_arrived: bool


in_hand: dict[bytes, _InHand] = {}
"""The references that this process carries. Each keeps it in their pool."""
os.register_at_fork(after_in_child=in_hand.clear)


def visit(name: str) -> _native.PoolHandle:
    """The pool of that name, from which something has arrived."""
    try:
        return _native.visit_pool(name)
    except NotFoundError as cause:
        raise NotFoundError(
            f"something arrived from the pool {name!r}, which ended when its last process was "
            "killed, left or closed it; make the pool in a process that outlasts the senders"
        ) from cause


def issue(held: _native.HeldBlock, carrier: _native.Carrier) -> bytes:
    name = held.pool_name.encode()
    mark = _FOLLOWED if carrier is THIS_PROCESS else _UNFOLLOWED
    reference = mark + _native.issue_ticket(held, carrier) + bytes([len(name)]) + name
    if carrier is THIS_PROCESS:
        in_hand[reference] = _InHand(_native.pool_of(held), has_arrived=False)
    return reference


def _pool_name(reference: bytes) -> str:
    return reference[_TICKET.stop + 1 :].decode(errors="replace")


def _give_up(reference: bytes) -> _native.PoolHandle:
    """Takes it out of hand, if it is there, and gives its pool."""
    entry = in_hand.pop(reference, None)
    return entry.pool if entry else visit(_pool_name(reference))


def redeem(reference: bytes) -> _native.HeldBlock:
    pool = _give_up(reference)
    try:
        return _native.redeem_ticket(pool, reference[_TICKET])
    except NotFoundError as cause:
        raise NotFoundError(
            f"an array of the pool {_pool_name(reference)!r} has been unpickled before, has "
            "expired, or was reclaimed; a pickle that has one by reference can be loaded once"
        ) from cause


def find_all(pickled: Pickled) -> list[bytes]:
    found = _PATTERN.finditer(pickled)
    return [bytes(pickled[each.start() : each.end() + each[1][0]]) for each in found]


def take(references: Iterable[bytes]) -> None:
    """For references whose bytes have just arrived."""
    for reference in references:
        if not reference.startswith(_FOLLOWED):
            continue
        try:
            pool = visit(_pool_name(reference))
            if _native.move_ticket(pool, reference[_TICKET], THIS_PROCESS):
                in_hand[reference] = _InHand(pool, has_arrived=True)
        except Error:
            continue  # Loading it will raise the same.


def hand_over(references: Iterable[bytes], carrier: _native.Carrier) -> list[_native.PoolHandle]:
    """Passes over those that are not in hand, and gives the pools of the others."""
    pools = []
    for reference in references:
        if entry := in_hand.pop(reference, None):
            _native.move_ticket(entry.pool, reference[_TICKET], carrier)
            pools.append(entry.pool)
    return pools


def leave_unloaded_behind() -> None:
    """For an orderly exit: the program may have stored the bytes that it never loaded."""
    arrived = [reference for reference, entry in in_hand.copy().items() if entry.has_arrived]
    hand_over(arrived, _native.Carrier.lasting(None))


def discard(references: Iterable[bytes]) -> None:
    """Passes over those that have been redeemed, or whose pool has ended."""
    for reference in references:
        try:
            _native.discard_ticket(_give_up(reference), reference[_TICKET])
        except Error:
            continue
