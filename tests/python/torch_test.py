"""Real PyTorch: tensors over blocks, through channels and queues, and from a DataLoader."""

import io
import pickle
from multiprocessing.reduction import ForkingPickler

import ml_dtypes
import numpy as np
import pytest
import workers
from support import (
    MIB,
    PATIENCE,
    need_torch,
    overwrite_free_memory,
    run_python,
    started,
    wait_until,
)

import pinpool

torch = need_torch()
TYPES = ["bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
TYPES += ["float16", "float32", "float64", "complex64", "complex128", "bfloat16"]
TYPES += ["float8_e4m3fn", "float8_e5m2"]


def layout(tensor):
    return type(tensor), tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype


def through_pickle(item):
    return pickle.loads(ForkingPickler.dumps(item))


@pytest.mark.parametrize("name", TYPES)
def test_a_slice_of_any_type_goes_by_reference(pool, channel, name):
    sender, receiver = channel
    view = pool.empty((6, 8, 4), getattr(torch, name))[1:, ::3].transpose(0, 2)
    sender.send(view)
    assert layout(receiver.receive()) == layout(view) == layout(through_pickle(view))


@pytest.mark.parametrize(
    "tensor_of",
    [
        torch.from_dlpack,
        lambda block: torch.frombuffer(block, dtype=torch.uint8),
        lambda block: torch.from_numpy(np.asarray(block)),
    ],
)
def test_a_tensor_over_a_block_keeps_it_and_travels(pool, tensor_of):
    block = pool.allocate(MIB)
    tensor = tensor_of(block)[8:]
    tensor.fill_(7)
    assert memoryview(block)[8] == 7
    del block
    tensor = through_pickle(tensor)
    overwrite_free_memory(pool)
    assert tensor in pool and bool((tensor == 7).all()) and pool.stats().in_use >= MIB


def test_the_last_view_of_a_tensor_frees_it(pool):
    row = pool.empty((512, 1024), torch.bfloat16)[3].detach()
    assert pool.stats().in_use == MIB
    del row
    assert pool.stats().in_use == 0


def test_a_tensor_cannot_grow_past_its_block(pool):
    with pytest.raises(RuntimeError, match="not resizable"):
        pool.empty(4, torch.float32).resize_(5)


def test_a_quantized_type_is_refused(pool):
    with pytest.raises(TypeError, match="int_repr"):
        pool.empty(3, torch.qint8)


def test_a_read_only_tensor_comes_as_an_array(pool, channel):
    sender, receiver = channel
    tensor = pool.empty(3, torch.bfloat16).fill_(1.5)
    sender.send(tensor)
    array = receiver.receive(readonly=True)
    assert (array.dtype, array.ctypes.data) == (ml_dtypes.bfloat16, tensor.data_ptr())
    assert array.tolist() == [1.5] * 3 and workers.try_to_write(array) == "refused"


def test_a_tensor_whose_bytes_are_not_its_values_is_copied(pool, channel):
    sender, receiver = channel
    for tensor in (pool.empty(2, torch.complex64).fill_(1j).conj(), torch.ones(2).requires_grad_()):
        sender.send(tensor)
        received = receiver.receive()
        assert received in pool and torch.equal(received, tensor)


def test_a_descriptor_that_pytorch_cannot_follow_is_refused(pool, channel):
    sender, receiver = channel
    sender.send((pool.allocate(48), b"\x93PA\x01" + bytes([11, 6, 1, 44, 4, 23])))
    with pytest.raises(ValueError, match="negative strides"):
        receiver.receive()


def test_other_tensors_are_shared_as_ever():
    tensor = torch.arange(5)
    assert torch.equal(through_pickle(tensor), tensor) and tensor.is_shared()


def test_torch_save_writes_the_values(pool):
    saved = io.BytesIO()
    torch.save(pool.empty(1000, torch.float32).fill_(3), saved)
    overwrite_free_memory(pool)
    saved.seek(0)
    loaded = torch.load(saved)
    assert loaded not in pool and loaded.tolist() == [3] * 1000


def test_pytorch_may_be_imported_before_or_after():
    script = """
        assert "torch" not in sys.modules
        import pickle, torch
        from multiprocessing.reduction import ForkingPickler
        tensor = pinpool.Pool.create(size=MIB).empty(9, torch.bfloat16)
        print(pickle.loads(ForkingPickler.dumps(tensor)).data_ptr() == tensor.data_ptr())
    """
    assert run_python(script) == "True\n"


def test_a_model_is_put_once_with_its_weights_tied(pool):
    model = torch.nn.Sequential(torch.nn.Embedding(1024, 1024), torch.nn.Linear(1024, 1024))
    model[1].weight = model[0].weight
    shared, weights = pool.put(model), pool.put(model.state_dict())
    assert 8 * MIB < pool.stats().in_use < 9 * MIB
    assert all(each in pool and each.requires_grad for each in shared.parameters())
    assert shared[1].weight is shared[0].weight
    assert weights["0.weight"].data_ptr() == weights["1.weight"].data_ptr()
    assert torch.equal(shared(torch.arange(9)), model(torch.arange(9)))
    assert pool.put(shared)[0].weight.data_ptr() == shared[0].weight.data_ptr()


class Tagged(torch.Tensor):
    pass


def odd_tensors():
    grid = torch.arange(120.0).reshape(2, 3, 4, 5)
    noted = grid.clone()
    noted.note = "kept"
    return [
        grid[:, 1, ::2],
        grid.contiguous(memory_format=torch.channels_last),
        grid[0, 0, 0].expand(7, 5),
        grid.bfloat16(),
        grid[:0],
        grid.as_subclass(Tagged),
        (grid * 1j).conj(),
        noted,
    ]


def test_any_tensor_goes_beside_an_id(pool, channel):
    sender, receiver = channel
    for tensor in odd_tensors():
        sender.send({"id": 7, "tensor": tensor})
        arrived = receiver.receive()["tensor"]
        torch.testing.assert_close(arrived, tensor, rtol=0, atol=0)
        assert (type(arrived), vars(arrived)) == (type(tensor), vars(tensor))
        assert arrived.is_conj() or not tensor.numel() or arrived in pool
    sender.send(torch.eye(3).to_sparse())
    assert torch.equal(receiver.receive().to_dense(), torch.eye(3))


def test_the_calls_that_make_arrays_make_tensors_too(pool):
    overwrite_free_memory(pool)
    source = torch.arange(6.0, requires_grad=True).reshape(2, 3).T
    for made, model in [
        (pool.zeros((99, 99), torch.bfloat16), torch.zeros((99, 99), dtype=torch.bfloat16)),
        (pool.array(source), source.detach()),
        (pool.array([1, 2], torch.int8), torch.tensor([1, 2], dtype=torch.int8)),
        (pool.empty_like(source).fill_(1), torch.ones(3, 2)),
    ]:
        assert made in pool and made.dtype == model.dtype and torch.equal(made, model)


def test_a_write_to_a_read_only_tensor_stays_private(pool, channel):
    sender, receiver = channel
    original = pool.zeros((512, 1024), torch.bfloat16)
    frozen = pinpool.readonly(original[3:])
    sender.send(frozen)
    sender.send([original])
    copies = [through_pickle(frozen), receiver.receive(), *receiver.receive(readonly=True)]
    for each in (*copies, pool.put(original, readonly=True), frozen):
        assert type(each) is torch.Tensor and each in pool
        each += 1
        assert bool((each == 1).all()) and not original.any()
    assert pool.stats().in_use < 2 * MIB


def test_a_read_only_tensor_that_was_written_to_travels_with_what_its_holder_sees(pool, channel):
    sender, receiver = channel
    frozen = pool.put(torch.zeros(MIB), readonly=True)
    frozen[-1] = 5
    sender.send(frozen)
    sender.send([frozen])
    for arrived in (receiver.receive(), *receiver.receive(), through_pickle(frozen)):
        assert arrived.sum() == 5


def test_a_read_only_tensor_keeps_its_block(pool):
    frozen = pool.put(torch.ones(MIB // 4), readonly=True)
    overwrite_free_memory(pool)
    assert bool((frozen == 1).all())
    del frozen
    assert pool.stats().in_use == 0


def test_collate_equals_the_default_in_every_type(pool):
    grid = torch.arange(120.0).reshape(2, 3, 4, 5)
    for values in [
        [np.array([1], np.uint8), np.array([300], np.int64)],
        [torch.tensor(1), torch.tensor(0.5)],
        [torch.tensor(0.5), torch.tensor(1.0, requires_grad=True)],
        [grid, grid.as_subclass(Tagged)],
        [1, 2],
        [0.5, 1],
        [True, False],
        [np.float16(1), np.float16(2)],
        *([tensor, tensor] for tensor in odd_tensors()),
    ]:
        ours, model = pinpool.Collate(pool)(values), torch.utils.data.default_collate(values)
        torch.testing.assert_close(ours, model, rtol=0, atol=0, check_stride=bool(model.numel()))
        assert (type(ours), ours.requires_grad) == (type(model), model.requires_grad)
        assert ours.requires_grad or not ours.numel() or ours in pool


def pad(sequences):
    padded = torch.nn.utils.rnn.pad_sequence(sequences, batch_first=True, padding_value=-1)
    return {"padded": padded, "lengths": np.array([len(each) for each in sequences])}


def test_collate_wraps_a_function_that_pads(pool, fork):
    dataset = [torch.arange(length % 7 + 1) for length in range(20)]
    models = torch.utils.data.DataLoader(dataset, batch_size=8, collate_fn=pad)
    for batch, model in zip(
        loader_of(dataset, pinpool.Collate(pool, pad), fork), models, strict=True
    ):
        torch.testing.assert_close(batch, model, rtol=0, atol=0)
        assert all(each in pool for each in batch.values())


def test_a_default_pool_grows_for_all_of_a_loaders_batches(fork):
    collate = pinpool.Collate(pinpool.Pool.create(), timeout=1)
    loader = loader_of([torch.ones(MIB)] * 40, collate, fork, prefetch_factor=3)
    assert [int(batch[-1, -1]) for batch in loader] == [1] * 5


def samples(count):
    return [
        {
            "image": torch.full((256, 256), number, dtype=torch.bfloat16),
            "pair": (np.full(3, number, np.int16), np.float32(number)),
            "label": number,
            "name": str(number),
        }
        for number in range(count)
    ]


def loader_of(dataset, collate_fn, context, **options):
    return torch.utils.data.DataLoader(
        dataset,
        batch_size=8,
        num_workers=1,
        collate_fn=collate_fn,
        multiprocessing_context=context,
        timeout=PATIENCE,
        **options,
    )


def test_a_loaders_batches_are_the_default_ones_and_lie_in_the_pool(pool, context):
    dataset = samples(20)
    loader = loader_of(dataset, pinpool.Collate(pool), context)
    models = torch.utils.data.DataLoader(dataset, batch_size=8)
    for batch, model in zip(loader, models, strict=True):
        assert batch.pop("name") == model.pop("name")
        torch.testing.assert_close(batch, model, rtol=0, atol=0)
        assert all(each in pool for each in (batch["image"], *batch["pair"], batch["label"]))
    del batch
    pool.reclaim()
    assert pool.stats().in_use == 0


def test_a_batch_is_the_very_block_that_the_worker_filled(pool, fork):
    def collate(values):
        batch = pinpool.Collate(pool)(values)
        return batch, batch.data_ptr()  # A child of fork has the pool at the same address.

    loader = loader_of([each["image"] for each in samples(24)], collate, fork)
    assert [batch.data_ptr() == address for batch, address in loader] == [True] * 3


def test_leaving_an_epoch_early_frees_its_batches(pool, fork):
    loader = loader_of([each["image"] for each in samples(32)], pinpool.Collate(pool), fork)
    for _ in range(3):
        batches = iter(loader)
        wait_until(lambda: pool.stats().in_use == 2 * MIB)
        bystander = started(fork, workers.sleep_with)  # It inherits the loader's queues.
        del batches
        wait_until(lambda: pool.stats().in_use == 0)
        assert bystander.is_alive()


def test_a_loader_that_has_no_room_says_what_it_needs(pool, fork):
    everything = pool.allocate(16 * MIB)
    batches = iter(loader_of(samples(8), pinpool.Collate(pool, timeout=0), fork))
    with pytest.raises(pinpool.OutOfMemoryError, match="prefetch_factor"):
        next(batches)
    assert list(batches) == []
    del everything
