"""What each rank of distributed_test.py does. usage: torchrun ... distributed_scenes.py SCENE..."""

import os
import signal
import sys
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch.distributed import _functional_collectives as functional
from torch.distributed import checkpoint
from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook

import pinpool.torch

if os.environ.get("ELSEWHERE") == os.environ["RANK"]:
    pinpool.torch._describe_host = lambda: "another host"
dist.init_process_group("pinpool", timeout=timedelta(seconds=60))
RANK, SIZE = dist.get_rank(), dist.get_world_size()
NEXT, PREVIOUS = (RANK + 1) % SIZE, (RANK - 1) % SIZE


def of_rank(rank, *shape, dtype=torch.float32):
    return torch.randint(1, 9, shape, generator=torch.Generator().manual_seed(rank)).to(dtype)


def of_all(*shape, dtype=torch.float32):
    return torch.stack([of_rank(rank, *shape, dtype=dtype) for rank in range(SIZE)])


def uses_gloo():
    return "_gloo" in vars(dist.group.WORLD)


def collectives():
    ops = dist.ReduceOp
    for op, reduce in (
        (ops.SUM, torch.sum),
        (ops.MAX, torch.amax),
        (ops.PRODUCT, torch.prod),
        (ops.AVG, torch.mean),
    ):
        for dtype in (torch.float64, torch.bfloat16):
            dist.all_reduce(tensor := of_rank(RANK, 300, 70, dtype=dtype).T, op)
            torch.testing.assert_close(tensor, reduce(of_all(300, 70).double(), 0).to(dtype).T)
    whole, own = of_all(SIZE, 5), of_rank(RANK, SIZE, 5)
    dist.broadcast(tensor := own.clone(), 1)
    assert tensor.equal(whole[1])
    dist.reduce(tensor := own.clone(), 1)
    assert tensor.equal(whole.sum(0) if RANK == 1 else own)
    dist.all_gather(parts := [torch.empty(SIZE, 5) for _ in whole], own)
    assert torch.stack(parts).equal(whole)
    dist.all_gather_into_tensor(tensor := torch.empty_like(whole), own)
    assert tensor.equal(whole)
    dist.gather(-own, parts if RANK == 2 else None, 2)
    assert torch.stack(parts).equal(-whole if RANK == 2 else whole)
    dist.scatter(row := torch.empty(5), list(own) if RANK == 1 else None, 1)
    assert row.equal(whole[1, RANK])
    dist.reduce_scatter(row, list(own))
    assert row.equal(whole.sum(0)[RANK])
    dist.reduce_scatter_tensor(row, own, ops.MIN)
    assert row.equal(whole.amin(0)[RANK])
    dist.all_to_all(rows := [torch.empty(5) for _ in own], list(own))
    assert torch.stack(rows).equal(whole[:, RANK])
    received = torch.empty(SIZE * RANK, 2)
    dist.all_to_all_single(
        received, torch.full((sum(range(SIZE)), 2), float(RANK)), [RANK] * SIZE, list(range(SIZE))
    )
    assert received[:, 0].tolist() == [rank for rank in range(SIZE) for _ in range(RANK)]
    assert functional.all_reduce(own, "sum", dist.group.WORLD).equal(whole.sum(0))
    dist.barrier()
    assert dist.get_backend() == "pinpool" and not uses_gloo()


def objects():
    dist.all_gather_object(gathered := [None] * SIZE, {"rank": "x" * RANK})
    assert gathered == [{"rank": "x" * rank} for rank in range(SIZE)]
    dist.broadcast_object_list(told := [RANK, str(RANK)], 2)
    assert told == [2, "2"]
    dist.scatter_object_list(share := [None], [[rank] for rank in range(SIZE)], 0)
    dist.gather_object(share, gathered if RANK == 0 else None, 0)
    assert RANK != 0 or gathered == [[[rank]] for rank in range(SIZE)]


def messages():
    first, second = torch.empty(1000, 3), torch.empty((), dtype=torch.int64)
    receives = [dist.irecv(second, PREVIOUS, tag=2), dist.irecv(first.T, PREVIOUS, tag=1)]
    # The sends end although the receiver next waits in a collective, and not for its receives.
    dist.send(of_rank(RANK, 3, 1000), NEXT, tag=1)
    dist.send(torch.tensor(RANK), NEXT, tag=2)
    dist.barrier()
    for work in receives:
        work.wait()
    assert first.T.equal(of_rank(PREVIOUS, 3, 1000)) and second == PREVIOUS
    if RANK == 0:
        # A tag of their own, or a quick rank's next message could come before a slow rank's.
        assert {dist.recv(second, tag=4) - int(second) for _ in range(SIZE - 1)} == {0}
        with pytest.raises(pinpool.InvalidArgumentError, match="do not fit"):
            dist.recv(second, 1, tag=3)
    else:
        dist.send(torch.tensor(RANK), 0, tag=4)
    if RANK == 1:
        dist.send(first, 0, tag=3)
    batch = [
        dist.P2POp(dist.isend, torch.tensor(7 + RANK), NEXT),
        dist.P2POp(dist.irecv, second, PREVIOUS),
    ]
    for work in dist.batch_isend_irecv(batch):
        work.wait()
    assert second == 7 + PREVIOUS


def messages_as_with_gloo():
    hasty = dist.new_group(timeout=timedelta(seconds=2))
    received, many = torch.zeros(5), 4200  # More than a channel holds.
    if RANK == 0:
        sends = [dist.isend(torch.tensor(each), 1) for each in range(many)]
        early = dist.irecv(received, 1, hasty)
    time.sleep(2.1)  # A timeout begins only with the wait.
    dist.barrier()
    if RANK == 1:
        dist.send(torch.ones(3), 0, hasty)
        for each in range(many):
            dist.recv(number := torch.tensor(-1), 0)
            assert number == each
    else:
        assert all(work.wait() for work in [early, *sends])
        assert received.tolist() == [1, 1, 1, 0, 0]


def hooks_and_checkpoints():
    parallel = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64))
    # This hook waits for a collective within the callback of another.
    state = powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2)
    parallel.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    for _ in range(4):
        parallel(of_rank(RANK, 64)).sum().backward()
    dist.group.WORLD.broadcast(first := parallel.module.weight.grad.clone(), 0).wait()
    assert first.equal(parallel.module.weight.grad)
    checkpoint.async_save({"first": first}, checkpoint_id=os.environ["FOLDER"]).result()
    checkpoint.load(loaded := {"first": torch.zeros(64, 64)}, checkpoint_id=os.environ["FOLDER"])
    assert loaded["first"].equal(first)


def subgroups():
    pair, everyone = dist.new_group([0, 2]), dist.new_group()
    if RANK != 1:
        dist.all_reduce(tensor := torch.tensor(RANK + 1), group=pair)
        assert tensor == 4
    # Asynchronous calls on two groups need not start in the same order everywhere.
    tensors = {group: torch.ones(3) for group in (everyone, None)}
    order = list(tensors)[:: 1 if RANK == 0 else -1]
    for work in [dist.all_reduce(tensors[group], group=group, async_op=True) for group in order]:
        assert work.get_future().wait()[0].tolist() == [SIZE] * 3
    dist.destroy_process_group(everyone)


def train(group, is_sparse=False):
    torch.manual_seed(RANK)
    layers = [
        torch.nn.Embedding(50, 300, sparse=is_sparse),
        torch.nn.Linear(300, 400),
        torch.nn.BatchNorm1d(400),
    ]
    model = torch.nn.Sequential(*layers, torch.nn.Tanh(), torch.nn.Linear(400, 1))
    parallel = torch.nn.parallel.DistributedDataParallel(
        model, process_group=group, bucket_cap_mb=0.1
    )
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for _ in range(10):
        optimizer.zero_grad()
        parallel(torch.randint(50, (16,))).square().mean().backward()
        optimizer.step()
    return torch.nn.utils.parameters_to_vector(model.parameters())


def training():
    gloo = dist.new_group(backend="gloo")
    torch.testing.assert_close(train(None), train(gloo))
    assert not uses_gloo()
    torch.testing.assert_close(train(None, is_sparse=True), train(gloo, is_sparse=True))
    assert uses_gloo()


def two_hosts():
    assert not isinstance(dist.group.WORLD, pinpool.torch.ProcessGroup)
    dist.all_reduce(tensor := torch.ones(2))
    assert tensor.tolist() == [SIZE] * 2


def death():
    parallel = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
    if RANK == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    with pytest.raises(pinpool.PeerGoneError, match="rank 1 has died"):
        dist.recv(torch.ones(1), 1)
    with pytest.raises(RuntimeError, match="has died"):
        dist.barrier()
    with pytest.raises(RuntimeError, match=r"rank 1 of group .* has died"):
        parallel(torch.ones(2)).sum().backward()


for scene in sys.argv[1:]:
    globals()[scene]()
dist.destroy_process_group()
print("done")
