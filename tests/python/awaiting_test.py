"""Channels under asyncio."""

import asyncio
import os
import random
import signal

import numpy as np
import pytest
import workers
from support import MIB, PATIENCE, finish, is_numbered, started

import pinpool


def run(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, PATIENCE))


def test_tasks_of_one_loop_pass_more_than_the_pool_holds(pool):
    sender, receiver = pool.sender("test", capacity=8), pool.receiver("test")

    async def produce():
        async with sender:
            for number in range(60):
                await sender.send_async((number, np.zeros(number % 5 * MIB, np.uint8)))

    async def consume():
        return [number async for number, _ in receiver]

    async def all_three():
        return await asyncio.gather(produce(), consume(), consume())

    _, first, second = run(all_three())
    assert sorted(first + second) == list(range(60))


def test_no_message_is_lost_to_a_cancellation(pool, fork):
    receiver, count, chance = pool.receiver("test", capacity=2), 2000, random.Random(3)

    def produce():
        with pool.sender("test") as sender:
            for number in range(count):
                sender.send(number)

    async def consume():
        numbers, cancelled = [], 0
        while len(numbers) < count:
            task = asyncio.ensure_future(anext(receiver))
            for _ in range(chance.randrange(5)):
                await asyncio.sleep(0)
            cancelled += task.cancel()
            await asyncio.wait([task])
            numbers += [] if task.cancelled() else [task.result()]
        return numbers, cancelled

    process = started(fork, produce)
    descriptors = receiver.fileno(), len(os.listdir("/proc/self/fd"))
    numbers, cancelled = run(consume())
    assert numbers == list(range(count)) and cancelled > 100
    assert descriptors == (receiver.fileno(), len(os.listdir("/proc/self/fd")))
    finish(process)


def test_a_cancelled_send_has_sent_nothing_and_keeps_nothing(pool):
    sender, receiver = pool.sender("test", capacity=1), pool.receiver("test")
    sender.send("first")
    with pytest.raises(asyncio.TimeoutError):
        run(asyncio.wait_for(sender.send_async(np.zeros(MIB)), 0.05))
    sender.close()
    assert list(receiver) == ["first"] and pool.stats().in_use == 0


def test_timeouts_and_refusals_are_those_of_the_blocking_calls(pool):
    sender, receiver = pool.sender("test", capacity=1), pool.receiver("test")
    with pytest.raises(pinpool.TimedOutError):
        run(receiver.receive_async(0.02))
    with pytest.raises(pinpool.OutOfMemoryError, match="max_size"):
        run(sender.send_async(np.zeros(17 * MIB, np.uint8)))
    run(sender.send_async(np.zeros(9 * MIB, np.uint8)))
    with pytest.raises(pinpool.OutOfMemoryError):
        run(sender.send_async(np.zeros(9 * MIB, np.uint8), 0.02))
    with pytest.raises(pinpool.TimedOutError):
        run(sender.send_async(b"", 0.02))
    with pytest.raises(pinpool.LimitReachedError):
        run(pool.sender("test", when_full="fail").send_async(b""))


def test_a_loop_hears_of_a_death(pool, fork):
    receiver, arrived = pool.receiver("test"), []

    async def consume():
        async for array in receiver:
            arrived.append(is_numbered(array))

    process = started(fork, lambda: workers.send_and_die(pool, pool.sender("test")))
    with pytest.raises(pinpool.PeerGoneError, match="died"):
        run(consume())
    assert arrived == [True]
    finish(process, -signal.SIGKILL)


def test_closing_ends_a_tasks_wait(channel):
    _, receiver = channel

    async def wait_while_it_closes():
        asyncio.get_running_loop().call_later(0.02, receiver.close)
        await receiver.receive_async()

    with pytest.raises(ValueError, match="closed"):
        run(wait_while_it_closes())
