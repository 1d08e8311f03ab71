"""usage: one_copy.py NEIGHBOUR before|after

Loads neighbour.cpp's library before or after the package. Both must use the same libpinpool.
"""

import ctypes
import importlib
import sys
from pathlib import Path

MIB = 1 << 20


def main(path: str, order: str) -> None:
    if order == "after":
        importlib.import_module("pinpool")
    neighbour = ctypes.CDLL(path)
    import pinpool

    with pinpool.Pool.create(size="4MiB") as pool:
        array = pool.empty(MIB, "uint8")
        outside = array.copy()
        for size_at in (neighbour.size_by_c, neighbour.size_by_cpp):
            size_at.argtypes, size_at.restype = [ctypes.c_void_p], ctypes.c_size_t
            assert size_at(array.ctypes.data) == MIB
            assert size_at(outside.ctypes.data) == 0
    neighbour.catches_bad_alloc.restype = ctypes.c_bool
    assert neighbour.catches_bad_alloc()

    mappings = Path("/proc/self/maps").read_text().splitlines()
    copies = {Path(line.split(maxsplit=5)[-1]) for line in mappings if "/libpinpool" in line}
    assert copies == {Path(pinpool.get_library_dir(), "libpinpool.so.0").resolve()}, copies


if __name__ == "__main__":
    main(*sys.argv[1:])
