"""Any object in a pool and through a channel, and the calls that make arrays."""

import collections
import copy
import dataclasses
import datetime
import inspect
import multiprocessing
import pickle

import joblib
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import workers
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from support import MIB, ROOT, is_numbered, numbered, overwrite_free_memory, run_python

import pinpool

Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass
class Request:
    number: int
    pixels: np.ndarray


@pytest.fixture(params=["put", "channel"])
def carry(request, pool, channel):
    """Gives what arrives of an object."""
    sender, receiver = channel
    if request.param == "put":
        return pool.put
    return lambda item, **terms: (sender.send(item), receiver.receive(0, **terms))[1]


def through_pipe(item):
    reader, writer = multiprocessing.Pipe()
    writer.send(item)
    return reader.recv()


def test_plain_objects_arrive_as_they_were(carry):
    leaves = st.none() | st.integers() | st.text() | st.binary(max_size=99) | st.booleans()
    leaves |= st.binary(max_size=9).map(b"\x93PO\x01".__add__) | st.dates()

    @given(st.recursive(leaves, lambda each: st.lists(each) | st.dictionaries(st.text(), each)))
    def arrives(item):
        assert repr(carry(item)) == repr(item)

    arrives()
    cycle = [Point(1, datetime.timedelta(2)), list(range(10_000))]
    cycle.append(cycle)
    arrived = carry(cycle)
    assert arrived[:2] == cycle[:2] and arrived[2] is arrived


def test_any_array_within_an_object_arrives_in_place(pool, carry):
    types = arrays.scalar_dtypes() | arrays.array_dtypes() | arrays.unicode_string_dtypes()

    @given(arrays.arrays(types, arrays.array_shapes(min_dims=0, min_side=0)), st.data())
    def arrives(whole, data):
        array = np.asarray(whole[data.draw(arrays.basic_indices(whole.shape))]).T
        arrived = carry(Request(7, array)).pixels
        assert (arrived.dtype, arrived.shape) == (array.dtype, array.shape)
        assert repr(arrived) == repr(array)
        assert not array.nbytes or (arrived in pool and arrived.flags.writeable)

    arrives()


def test_what_lies_in_the_pool_is_not_copied(pool, carry):
    array = numbered(pool)
    frozen = pinpool.readonly(array)
    arrived = carry({"rows": array[::-3, 5:], "frozen": frozen, "block": array.base})
    assert pool.stats().in_use < MIB + MIB // 2
    assert arrived["rows"].ctypes.data == array[::-3, 5:].ctypes.data
    assert np.array_equal(arrived["rows"], array[::-3, 5:]) and len(arrived["block"]) == MIB
    assert workers.try_to_write(arrived["frozen"]) == "refused"


def test_a_slice_from_elsewhere_takes_only_its_own_room(pool, carry):
    large = np.arange(8 * MIB).reshape(-1, 1024)
    assert np.array_equal(carry([large[:, 3]])[0], large[:, 3])
    assert pool.stats().high_water < MIB


def test_an_array_that_is_in_an_object_twice_is_copied_once(pool, carry):
    array = np.ones(10 * MIB, np.uint8)
    first, second = carry([array, array])
    assert first is second


def test_read_only_reaches_the_arrays_within(carry):
    arrived = carry(Request(1, np.arange(5)), readonly=True)
    assert workers.try_to_write(through_pipe(arrived).pixels) == "refused"


def test_a_frame_lies_in_place_and_then_travels_by_reference(pool, carry):
    frame = pd.DataFrame({"x": np.arange(9000.0), "n": np.arange(9000)})
    frame["text"] = pd.array(["word"] * len(frame), "string[pyarrow]")
    frame["day"] = pd.date_range("2020", periods=len(frame))
    arrived = carry(frame)
    assert len(pinpool.dumps(arrived)) < 5000
    for each in (arrived, through_pipe(arrived)):
        pd.testing.assert_frame_equal(each, frame)
        assert all(each[name].to_numpy() in pool for name in ("x", "n", "day"))


def test_a_table_lies_in_place_and_then_travels_by_reference(pool, carry):
    table = pa.table({"n": [1, None] * 9000, "text": ["a", "bc"] * 9000, "list": [[1], []] * 9000})
    arrived = carry(table)
    again = through_pipe(arrived)
    overwrite_free_memory(pool)
    assert arrived.equals(table) and again.equals(table)
    buffers = [each for column in again.columns for each in column.chunk(0).buffers() if each]
    assert len(buffers) > 4 and all(np.frombuffer(each, np.uint8) in pool for each in buffers)


def test_a_channel_carries_what_no_descriptor_tells_of(pool, channel):
    sender, receiver = channel
    for array in (numbered(pool, 2, ">f4"), numbered(pool, (1,) * 17), numbered(pool, (2,) * 16).T):
        sender.send(array)
        arrived = receiver.receive()
        assert np.shares_memory(arrived, array) and np.array_equal(arrived, array)
    for array in (np.array([None, "x"]), np.ma.array([1, 2], mask=[True, False])):
        sender.send(array)
        assert repr(receiver.receive()) == repr(array)


@pytest.mark.parametrize("inline", [b"", b"x" * 41, b"\x93PO\x01"])
def test_a_block_with_any_bytes_arrives_as_that_tuple(pool, channel, inline):
    sender, receiver = channel
    block = pool.allocate(8)
    sender.send((block, inline))
    same, arrived = receiver.receive()
    assert arrived == inline and np.shares_memory(np.asarray(same), np.asarray(block))


def test_a_request_can_name_the_channel_for_its_reply(pool, channel):
    sender, receiver = channel
    replies, back = pool.receiver("replies"), pool.sender("replies")
    sender.send((pool, back))
    same, arrived = receiver.receive()
    arrived.send(same.name)
    assert replies.receive(0) == pool.name


def test_the_arrays_of_a_message_last_exactly_as_long_as_it_does(fork):
    pool = pinpool.Pool.create(size="16MiB", allocator="pages")
    receiver = pool.receiver("test", capacity=2)

    def send():
        with pool.sender("test", when_full="drop_oldest") as sender:
            for number in range(9):
                sender.send(Request(number, numbered(pool)))

    process = fork.Process(target=send)
    process.start()
    process.join()
    pool.reclaim(unreceived=True)
    assert pool.stats().in_use // MIB == 2
    overwrite_free_memory(pool)
    assert [(each.number, is_numbered(each.pixels)) for each in receiver] == [(7, True), (8, True)]
    assert pool.stats().in_use == 0


def test_a_message_that_cannot_be_loaded_says_why_and_keeps_nothing(pool, channel):
    sender, receiver = channel
    sender.send([workers.Unloadable(), numbered(pool)])
    sender.send("next")
    with pytest.raises(pinpool.InvalidArgumentError, match="not installed here"):
        receiver.receive()
    assert receiver.receive() == "next" and pool.stats().in_use < MIB


def test_zeros_array_and_empty_like_agree_with_numpy(pool):
    overwrite_free_memory(pool)
    source = numbered(pool, (4, 6))[::2]
    for made, model in [
        (pool.zeros((300, 300)), np.zeros((300, 300))),
        (pool.zeros(3, "U2,M8[s]"), np.zeros(3, "U2,M8[s]")),
        (pool.array([[1, 2], [3, 4]], "f2"), np.array([[1, 2], [3, 4]], "f2")),
        (pool.array("text"), np.array("text")),
        (pool.array(source), source),
    ]:
        assert repr(made) == repr(model) and made in pool and not np.shares_memory(made, source)
    like = pool.empty_like(source, bool)
    assert (like.shape, like.dtype, pool.empty_like(source).dtype) == ((2, 6), bool, source.dtype)
    assert pool.zeros((0, 3)).shape == (0, 3)


def test_a_copy_of_a_pool_is_another_handle(pool):
    with copy.deepcopy(pinpool.Collate(pool))._pool as same:
        assert same.empty(1) in pool
    assert pool.stats().members == 1


def test_every_status_has_its_class():
    header = (ROOT / "include/pinpool/result.hpp").read_text()
    statuses = header.partition("enum class Status")[2].partition("};")[0].splitlines()[2:]
    assert len(statuses) == 13
    for line in statuses:
        status, number = line.strip(" ,").split(" = ")
        error = pickle.loads(pickle.dumps(pinpool._errors.from_status(int(number), b"why", 0)))
        assert (error.status, str(error)) == (status, "why")
        assert getattr(pinpool, type(error).__name__) is type(error) is not pinpool.Error


def test_help_shows_the_options_with_their_types():
    create, either = map(inspect.signature, (pinpool.Pool.create, pinpool.Pool.open_or_create))
    assert list(create.parameters.values())[1:] == list(either.parameters.values())[1:]
    for name in list(create.parameters)[1:-1]:
        assert name in pinpool.Pool.create.__doc__
    assert "drop_oldest" in str(inspect.signature(pinpool.Pool.sender))


@pytest.mark.parametrize("backend", ["loky", "multiprocessing", "threading"])
def test_joblib_passes_arrays_by_reference_both_ways(pool, backend):
    array, outside = numbered(pool, (1024, 1024)), np.arange(MIB)
    with joblib.Parallel(2, backend=backend) as parallel:
        halves = parallel(joblib.delayed(workers.negate)(rows) for rows in np.split(array, 2))
        fresh, kind = parallel([joblib.delayed(numbered)(pool), joblib.delayed(type)(outside)])
    assert is_numbered(-array) and all(np.shares_memory(half, array) for half in halves)
    assert fresh in pool and is_numbered(fresh)
    assert kind is (np.ndarray if backend == "threading" else np.memmap)
    joblib.externals.loky.get_reusable_executor().shutdown()


def test_joblib_may_be_imported_before_or_after():
    script = """
        assert "joblib" not in sys.modules
        import joblib, workers
        array = numbered(pinpool.Pool.create())
        joblib.Parallel(2)(joblib.delayed(workers.negate)(rows) for rows in np.split(array, 2))
        print(is_numbered(-array))
    """
    assert run_python(script) == "True\n"


def test_the_copy_of_an_array_whose_elements_overlap_has_its_own(carry):
    windows = np.lib.stride_tricks.sliding_window_view(np.arange(5.0), 3)
    arrived = carry({"windows": windows, "rows": np.broadcast_to(np.zeros(2), (3, 2))})
    arrived["windows"] -= arrived["windows"].mean(1, keepdims=True)
    arrived["rows"][0, 0] = 1
    assert arrived["windows"].tolist() == [[-1, 0, 1]] * 3 and arrived["rows"].sum() == 1


def test_subclasses_of_arrays_lie_in_place(pool, carry, tmp_path):
    np.save(tmp_path / "weights.npy", np.arange(9.0))
    mapped, records, masked, unmasked = carry(
        [
            np.load(tmp_path / "weights.npy", mmap_mode="r"),
            np.rec.array([(1, 2.0)] * 9, names="n,x"),
            np.ma.array([1, 2, 3], mask=[0, 1, 0], fill_value=7),
            np.ma.array([1, 2, 3]),
        ]
    )
    assert all(each in pool for each in (mapped, records, masked.data, masked.mask, unmasked.data))
    assert mapped.tolist() == list(range(9)) and records.x.sum() == 18
    assert masked.filled().tolist() == [1, 7, 3] and unmasked.mask is np.ma.nomask


def test_chunks_that_share_a_buffer_share_its_copy(pool, carry):
    whole = pa.table({"n": np.arange(MIB // 8)})
    arrived = carry(pa.Table.from_batches(whole.to_batches(max_chunksize=2048)))
    assert arrived.equals(whole) and pool.stats().in_use < 2 * MIB


def test_a_large_copy_of_an_odd_size_from_an_odd_address_is_whole(carry):
    values = np.random.default_rng(1).integers(0, 256, 4 * MIB + 30, np.uint8)[3:]
    assert np.array_equal(carry([values])[0], values)
