"""What the tests run in other processes, which need not import pytest for it."""

import os
import signal

import numpy as np
from support import PATIENCE, is_numbered, numbered

import pinpool


def negate(array):
    np.negative(array, out=array)
    return array


def negate_each(inbox, outbox):
    while (array := inbox.get()) is not None:
        outbox.put(negate(array))


def try_to_write(array):
    try:
        array.flags.writeable = True
    except ValueError:
        return "refused"
    return "allowed"


def put_numbered(pool, queue):
    queue.put(numbered(pool))


def send_and_leave(name, connection):
    with pinpool.Pool.open(name) as pool:
        connection.send(numbered(pool))


def send_numbered(pool, sender):
    with sender:
        sender.send(numbered(pool))


def from_own_pool():
    return numbered(pinpool.Pool.create(size="2MiB"))


def hold_until_killed(connection):
    arrays = connection.recv()
    connection.send(len(arrays))
    signal.pause()


def send_and_die(pool, outlet):
    outlet.send(numbered(pool))
    os.kill(os.getpid(), signal.SIGKILL)


def check_when_told(array, connection):
    assert connection.poll(PATIENCE)
    assert is_numbered(array)


def churn(pool, channel, connection):
    """Allocates, sends, receives and pickles until it is killed."""
    sender, receiver = pool.sender(channel), pool.receiver(channel)
    connection.send(None)
    while True:
        sender.send(pool.empty(50_000, timeout=None))
        connection.send(receiver.receive()[::2])


def sleep_with(*arguments):
    signal.pause()


def receive_and_check(connection):
    assert is_numbered(connection.recv())


def take_bytes_and_sleep(connection):
    connection.recv_bytes()
    connection.send(None)
    signal.pause()


def send_from_own_pool_and_die(connection, name):
    send_from_own_pool(connection, name)
    os.kill(os.getpid(), signal.SIGKILL)


def put_from_own_pools(queue):
    queue.put(from_own_pool())
    with pinpool.Pool.create() as closed:
        queue.put(numbered(closed))


def send_from_own_pool(connection, name):
    connection.send(numbered(pinpool.Pool.create(name)))


def keep(array, kept=[]):  # noqa: B006 - it outlasts the call
    kept[:] = [array]


def send_when_told(nested, go):
    assert go.wait(PATIENCE)
    with nested["ends"][0] as sender:
        sender.send("late")


def refuse():
    raise ImportError("it is not installed here")


class Unloadable:
    def __reduce__(self):
        return refuse, ()


class SlowToLoad:
    def __reduce__(self):
        return signal.pause, ()
