"""An asyncio server whose requests each have an id beside an array that is never copied."""

import asyncio
import multiprocessing

import numpy as np

import pinpool

REQUESTS = 100


async def serve(requests: pinpool.Receiver, replies: pinpool.Sender) -> None:
    async with requests, replies:
        async for request in requests:
            await replies.send_async({"id": request["id"], "mean": float(request["pixels"].mean())})


def server(requests: pinpool.Receiver, replies: pinpool.Sender) -> None:
    asyncio.run(serve(requests, replies))


def main() -> None:
    with pinpool.Pool.create() as pool, pool.receiver("replies") as replies:
        with pool.sender("requests") as requests:
            process = multiprocessing.get_context("spawn").Process(
                target=server, args=(pool.receiver("requests"), pool.sender("replies"))
            )
            process.start()
            for number in range(REQUESTS):
                pixels = pool.zeros((224, 224, 3), np.uint8, timeout=None)
                pixels += number
                requests.send({"id": number, "pixels": pixels})
        right = sum(reply["mean"] == reply["id"] for reply in replies)
        process.join()
        print(f"{right} of {REQUESTS} replies were right")


if __name__ == "__main__":
    main()
