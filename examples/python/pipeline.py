"""A NumPy pipeline over channels: one camera, several workers, and no frame is ever copied."""

import multiprocessing

import numpy as np
import numpy.typing as npt

import pinpool

FRAMES = 200
WORKERS = 3
SHAPE = (480, 640, 3)


def capture(number: int, frame: npt.NDArray[np.uint8]) -> None:
    frame[...] = number


def camera(pool: pinpool.Pool, raw: pinpool.Sender) -> None:
    with raw:
        for number in range(FRAMES):
            # The pool is far smaller than the film, so this waits until frames are let go.
            frame = pool.empty(SHAPE, np.uint8, timeout=None)
            capture(number, frame)
            raw.send(frame)


def worker(raw: pinpool.Receiver, done: pinpool.Sender) -> None:
    with raw, done:
        for frame in raw:
            middle = frame[120:360, 160:480]
            np.invert(middle, out=middle)
            done.send(middle)  # A view travels by reference too, and keeps the whole frame.


def main() -> None:
    context = multiprocessing.get_context("spawn")
    with pinpool.Pool.create(size="16MiB") as pool:
        raw_in, raw_out = pool.sender("raw"), pool.receiver("raw")
        done_in, done_out = pool.sender("done"), pool.receiver("done")
        processes = [context.Process(target=camera, args=(pool, raw_in), daemon=True)]
        processes += [
            context.Process(target=worker, args=(raw_out, done_in), daemon=True)
            for _ in range(WORKERS)
        ]
        for process in processes:
            process.start()
        for end in (raw_in, raw_out, done_in):
            end.close()  # The processes have them now.

        seen = []
        for middle in done_out:  # Until the last worker has closed its sender.
            assert middle in pool and middle.min() == middle.max()
            seen.append(255 - int(middle[0, 0, 0]))
        del middle
        assert sorted(seen) == list(range(FRAMES))

        for process in processes:
            process.join()
        pool.reclaim()
        stats = pool.stats()
        print(
            f"{FRAMES} frames passed {WORKERS} workers in at most {stats.high_water >> 20} MiB; "
            f"{stats.in_use} bytes are still in use"
        )


if __name__ == "__main__":
    main()
