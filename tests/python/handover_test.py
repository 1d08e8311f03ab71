"""The side of a channel that a process is given is open from that process's start."""

import asyncio
import dataclasses
import errno
import functools
import logging
import multiprocessing
import signal
import threading
import types

import pytest
import workers
from support import PATIENCE, finish, started, wait_until

import pinpool


@pytest.mark.parametrize("exclusive", [False, True])
def test_a_sender_in_the_arguments_is_open_while_the_child_starts(pool, context, exclusive):
    receiver, go = pool.receiver("test"), context.Event()
    with pool.sender("test", exclusive=exclusive) as sender:
        process = started(context, workers.send_when_told, {"ends": [sender]}, go)
    with pytest.raises(pinpool.TimedOutError):
        receiver.receive(0)
    go.set()
    assert list(receiver) == ["late"]
    finish(process)


def test_so_is_a_receiver(pool, context):
    sender = pool.sender("test", capacity=1)
    with pool.receiver("test") as receiver:
        process = started(context, list, receiver)
    with sender:
        for number in range(3):
            sender.send(number, PATIENCE)
    finish(process)


def test_a_child_that_dies_before_it_has_opened_counts_as_a_death(pool, context):
    receiver = pool.receiver("test")
    with pool.sender("test") as sender:
        process = started(context, workers.sleep_with, workers.SlowToLoad(), sender)
    process.kill()
    finish(process, -signal.SIGKILL)
    with pytest.raises(pinpool.PeerGoneError, match="died") as caught:
        list(receiver)
    assert caught.value.errno == errno.EOWNERDEAD


def test_a_start_that_fails_leaves_nothing_open(pool):
    receiver = pool.receiver("test")
    with pool.sender("test") as sender, pytest.raises(TypeError, match="lock"):
        started(multiprocessing.get_context("spawn"), print, sender, threading.Lock())
    assert list(receiver) == []


def test_a_sender_that_a_fork_merely_inherits_is_not_open(pool, fork):
    receiver = pool.receiver("test")
    with pool.sender("test"):
        process = started(fork, workers.sleep_with)
    assert list(receiver) == [] and process.is_alive()


@dataclasses.dataclass(slots=True)
class Job:
    part: object

    def run(self):
        signal.pause()


@pytest.mark.parametrize(
    "wrap",
    [
        Job,
        lambda end: Job(end).run,
        lambda end: functools.partial(print, end),
        lambda end: {1: end},
    ],
)
def test_a_fork_finds_a_sender_within_its_arguments(pool, fork, wrap):
    receiver, loop = pool.receiver("test"), asyncio.new_event_loop()
    with pool.sender("test") as sender:
        bystander = types.SimpleNamespace(future=loop.create_future())
        started(fork, workers.sleep_with, wrap(sender), bystander)
    loop.close()
    with pytest.raises(pinpool.TimedOutError):
        receiver.receive(0)


def test_a_logger_does_not_pass_on_the_senders_of_all_handlers(pool, fork, monkeypatch):
    receiver, handler = pool.receiver("test"), logging.Handler()
    monkeypatch.setattr(logging.getLogger("audit"), "handlers", [handler])
    with pool.sender("test") as handler.sender:
        started(fork, workers.sleep_with, logging.getLogger("other"))
    assert list(receiver) == []


def test_the_parent_stops_standing_in_once_the_child_has_opened(pool, context):
    receiver = pool.receiver("test")
    with pool.sender("test") as sender:
        started(context, workers.sleep_with, sender)
    wait_until(lambda: all("stand-in" not in thread.name for thread in threading.enumerate()))
    assert receiver.peers == 1
