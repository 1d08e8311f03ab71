"""Run it with `pinpool run`. NumPy's own arrays must then lie in the heap, beside the package."""

import ctypes
import os

import numpy as np

import pinpool


def main() -> None:
    array = np.ones(1 << 20)
    is_shared = ctypes.CDLL(None).pinpool_mem_is_shared
    is_shared.argtypes, is_shared.restype = [ctypes.c_void_p, ctypes.c_size_t], ctypes.c_bool
    assert is_shared(array.ctypes.data, array.nbytes)
    with pinpool.Pool.create(size="4MiB") as pool:
        in_pool = pool.empty(100, "uint8")
        assert is_shared(in_pool.ctypes.data, in_pool.nbytes)
    if os.fork() == 0:
        array += 1
        os._exit(0 if (array == 2).all() else 1)
    assert os.wait()[1] == 0
    assert (array == 1).all()


if __name__ == "__main__":
    main()
