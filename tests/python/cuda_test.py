"""Page-locking and streams, on the stand-in driver. None of this has run on a GPU."""

import ctypes

import pytest
from support import BUILD_FOLDER, MIB, run_python

import pinpool

PREAMBLE = """
        import pytest
        from stand_in import *
        pool, stream = pinpool.Pool.create(size="4MiB", max_size="8MiB"), Stream()
"""


def on_stand_in(script):
    return run_python(PREAMBLE + script, LD_LIBRARY_PATH=str(BUILD_FOLDER / "tests/gpu/stand_in"))


def test_page_locking_covers_the_pool_and_its_growth():
    script = """
        first = numbered(pool)
        print(is_page_locked(first))
        pool.page_lock()
        pool.page_lock()
        print(is_page_locked(first), is_page_locked(pool.empty(6 * MIB, "u1")[-1:]))
    """
    assert on_stand_in(script) == "False\nTrue True\n"


@pytest.mark.parametrize("keep", [True, False])
def test_a_stream_copies_the_right_bytes_only_if_the_block_is_kept(keep):
    script = f"""
        pool.page_lock()
        array = numbered(pool)
        download = stream.upload(array)
        if {keep}:
            pinpool.keep_for_stream(array[3:], stream)
        del array
        overwrite_free_memory(pool)
        stream.finish()
        print(is_numbered(download()), pool.stats().in_use >= MIB)
    """
    assert on_stand_in(script) == f"{keep} False\n"


def test_a_closed_pool_waits_for_the_stream():
    script = """
        pool.page_lock()
        array = numbered(pool)
        download = stream.upload(array)
        pinpool.keep_for_stream(array, stream.cuda_stream)
        del array
        pool.close()
        stream.finish()
        print(is_numbered(download()))
        with pytest.raises(pinpool.NotFoundError):
            pinpool.Pool.open(pool.name)
    """
    assert on_stand_in(script) == "True\n"


def test_a_bad_stream_or_array_is_refused_and_nothing_is_kept():
    script = """
        with pytest.raises(pinpool.Error, match="INVALID_HANDLE"):
            pinpool.keep_for_stream(numbered(pool), 12345)
        with pytest.raises(TypeError, match="stream"):
            pinpool.keep_for_stream(numbered(pool), "default")
        with pytest.raises(ValueError, match="does not lie in a pool"):
            pinpool.keep_for_stream(np.zeros(3), stream)
        with pytest.raises(pinpool.Error, match="99"):
            pool.page_lock(device=99)
        call("cuStreamBeginCapture_v2", stream.handle, 0)
        with pytest.raises(ValueError, match="graph"):
            pinpool.keep_for_stream(numbered(pool), stream)
        print(pool.stats().in_use)
    """
    assert on_stand_in(script) == "0\n"


def has_driver():
    try:
        return bool(ctypes.CDLL("libcuda.so.1"))
    except OSError:
        return False


@pytest.mark.skipif(has_driver(), reason="this host has a CUDA driver")
def test_a_missing_driver_is_named(pool):
    with pytest.raises(pinpool.Error, match="libcuda"):
        pool.page_lock()
    with pytest.raises(pinpool.Error, match="CUDA driver"):
        pinpool.keep_for_stream(pool.allocate(MIB), 0)
