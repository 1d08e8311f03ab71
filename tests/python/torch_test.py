"""Real PyTorch: tensors over blocks, through channels and queues, and from a DataLoader."""

import io
import pickle
from multiprocessing.reduction import ForkingPickler

import ml_dtypes
import numpy as np
import pytest
import workers
from support import MIB, PATIENCE, need_torch, overwrite_free_memory, run_python, wait_until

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


def test_a_reclaim_frees_the_batches_of_an_abandoned_epoch(pool, fork):
    images = [each["image"] for each in samples(32)]
    batches = iter(loader_of(images, pinpool.Collate(pool), fork))
    wait_until(lambda: pool.stats().in_use == 2 * MIB)
    del batches
    pool.reclaim(unreceived=True)
    assert pool.stats().in_use == 0


def test_a_loader_that_has_no_room_says_what_it_needs(pool, fork):
    everything = pool.allocate(16 * MIB)
    batches = iter(loader_of(samples(8), pinpool.Collate(pool, timeout=0), fork))
    with pytest.raises(pinpool.OutOfMemoryError, match="prefetch_factor"):
        next(batches)
    assert list(batches) == []
    del everything
