"""An ordinary process pool, whose workers fill the parts of one array in place."""

from concurrent.futures import ProcessPoolExecutor

import numpy as np
import numpy.typing as npt

import pinpool


def fill_with_noise(rows: npt.NDArray[np.float64], seed: int) -> None:
    np.random.default_rng(seed).standard_normal(out=rows)


def main() -> None:
    with ProcessPoolExecutor(2) as executor, pinpool.Pool.create() as pool:
        noise = pool.empty((2048, 2048), np.float64)
        noise[...] = np.nan
        parts = np.split(noise, 16)
        # Only a reference to each part is pickled, and nothing has to come back.
        list(executor.map(fill_with_noise, parts, range(len(parts))))
        assert not np.isnan(noise).any()
        print(
            f"workers filled {noise.nbytes >> 20} MiB in place; the deviation is {noise.std():.2f}"
        )


if __name__ == "__main__":
    main()
