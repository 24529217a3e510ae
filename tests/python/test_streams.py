"""Ordering and deferred faults, which need a GPU."""

import kernstamp as ks
import numpy as np
import pytest
from kernstamp._arrays import streams
from kinds import Wrapped, for_kinds, need_gpu

DELAY = 200_000_000  # cycles, for which the stream is held up


@pytest.fixture
def torch():
    return need_gpu()


def problem(torch):
    indices, offsets = torch.tensor([[0, 1], [0, 2]], device="cuda")
    table = torch.ones(2, 64, device="cuda")
    ks.embedding_bag(table, indices, offsets)  # planning may wait for the device
    return table, indices, offsets


@pytest.mark.parametrize("wrap", [lambda table: table, Wrapped])
def test_a_call_comes_after_the_producers_queued_work(torch, wrap):
    table, indices, offsets = problem(torch)
    with torch.cuda.stream(torch.cuda.Stream()):
        ks.embedding_bag(wrap(table.mul_(1)), indices, offsets)
        torch.cuda._sleep(DELAY)
        got = ks.embedding_bag(wrap(table.mul_(3)), indices, offsets)
        assert torch.from_dlpack(got).eq(6).all()


def test_two_libraries_on_two_streams(torch):
    cupy = pytest.importorskip("cupy")
    table, indices, offsets = problem(torch)
    with torch.cuda.stream(torch.cuda.Stream()), cupy.cuda.Stream(non_blocking=True):
        theirs = cupy.from_dlpack(table)
        ks.embedding_bag(theirs, indices.mul_(1), offsets)
        torch.cuda._sleep(DELAY)
        with pytest.raises(ks.Error, match="index 7 is"):
            ks.embedding_bag(theirs, indices.mul_(7), offsets, wait=False)


def test_a_deferred_call_returns_before_its_work_runs(torch):
    table, indices, offsets = problem(torch)
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        ks.embedding_bag(table, indices, offsets, weights=[1, 2], wait=False)
        torch.cuda._sleep(DELAY)
        got = ks.embedding_bag(table, indices, offsets, weights=[1, 2], wait=False)
    assert not stream.query()
    ks.synchronize()
    assert stream.query()
    assert got.eq(3).all()


@pytest.mark.parametrize("name", ["bag", "group", "fill", "solve"])
def test_a_call_on_tensors_alone_is_queued_on_torchs_current_stream(torch, name):
    table, indices, offsets = problem(torch)
    weights, group = table.new_ones(2).bfloat16(), ks.EmbeddingGroup([table])
    eye, out = torch.eye(2, device="cuda")[None], table.new_zeros(4)
    call, expected = {
        "bag": (lambda: ks.embedding_bag(table, indices, offsets, weights=weights, wait=False), 8),
        "group": (lambda: group(indices, offsets, weights=weights, wait=False), 8),
        "fill": (lambda: ks.fill(out, 5, wait=False), 5),
        "solve": (lambda: ks.solve(eye, table[None], wait=False)[0], 4),
    }[name]
    stream = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for delay in (0, DELAY):  # The first round loads the kernels, which may wait.
            torch.cuda._sleep(delay)
            table.mul_(2)
            out.mul_(0)
            got = call()
    assert not stream.query()
    ks.synchronize()
    assert stream.query()
    assert got.eq(expected).all()


def test_a_fault_of_a_call_on_tensors_alone_is_raised_once(torch):
    table, indices, offsets = problem(torch)
    with pytest.raises(ks.Error, match=r"^indices: bag 0, position 1: index 9"):
        ks.embedding_bag(table, indices * 9, offsets)
    spoilt = ks.embedding_bag(table, indices * 7, offsets, wait=False)
    assert ks.embedding_bag(table, indices, offsets).eq(2).all()
    assert spoilt.isnan().all()
    with pytest.raises(ks.Error, match=r"^indices: bag 0, position 1: index 7"):
        ks.synchronize()
    ks.synchronize()


def test_a_graph_widens_16_bit_weights_on_each_replay(torch):
    table, indices, offsets = problem(torch)
    weights, stream, graph = table.new_ones(2).half(), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        ks.embedding_bag(table, indices, offsets, weights=weights, wait=False)
        with torch.cuda.graph(graph, stream=stream):
            got = ks.embedding_bag(table, indices, offsets, weights=weights, wait=False)
        weights.mul_(3)
        graph.replay()
        ks.synchronize()
        assert got.eq(6).all()


def test_a_graph_keeps_its_plan_while_a_group_meets_other_batches(torch):
    table, indices, offsets = problem(torch)
    group, stream, graph = ks.EmbeddingGroup([table]), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        group(indices, torch.arange(3, device="cuda"), wait=False)
        with torch.cuda.graph(graph, stream=stream):
            got = group(indices, offsets, wait=False)
        for batch in (4, 64, 1024):
            group(indices.new_zeros(batch), torch.arange(batch + 1, device="cuda"), wait=False)
        table.mul_(3)
        graph.replay()
        ks.synchronize()
        assert got.eq(6).all()


@for_kinds("torch_cuda", "cupy")
def test_a_deferred_fault_is_raised_once_and_only_by_synchronize(kind):
    table = kind.make(np.ones((2, 4), np.float32))
    ks.embedding_bag(table, [9], [0, 1], wait=False)
    assert kind.fetch(ks.embedding_bag(table, [1], [0, 1])).sum() == 4
    with pytest.raises(ks.Error, match=r"^indices: bag 0, position 0: index 9"):
        ks.synchronize()
    ks.synchronize()


def test_a_fault_outlives_its_stream(torch):
    cupy = pytest.importorskip("cupy")
    table = cupy.array(np.ones((2, 4), np.float32))
    for number in range(100):
        with cupy.cuda.Stream():
            ks.embedding_bag(table, [0 if number else 5], [0, 1], wait=False)
    with pytest.raises(ks.Error, match="index 5 is"):
        ks.synchronize()


def test_a_deferred_call_is_captured_in_a_graph(torch):
    table, indices, offsets = problem(torch)
    stream, graph, spoilt = torch.cuda.Stream(), torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream):
        ks.embedding_bag(table, indices, offsets)
        ks.embedding_bag(table, indices, offsets, wait=False)
        with torch.cuda.graph(graph, stream=stream):
            got = ks.embedding_bag(table, indices, offsets, wait=False)
        table.mul_(5)
        graph.replay()
        ks.synchronize()
        assert got.eq(10).all()
        with pytest.raises(ks.Error, match=r"^wait: "), torch.cuda.graph(spoilt, stream=stream):
            ks.embedding_bag(table, indices, offsets)
    for _ in range(32):  # These push the graph's stream out of those that are kept.
        other = streams.StreamHandle(torch.cuda.Stream(priority=-1).cuda_stream)
        for waits in (False, True):
            streams.get(0, other, waits)
    ks.fill(got, 0, wait=np.True_)
    indices.add_(1)
    graph.replay()
    torch.cuda.current_stream().synchronize()
    with pytest.raises(ks.Error, match="index 2 is"):
        ks.synchronize()


def test_arrays_never_move_between_devices_unasked(torch):
    table, indices, offsets = problem(torch)
    with pytest.raises(ks.Error, match=r"^indices: it is on the CPU, but table is on GPU 0"):
        ks.embedding_bag(table, indices.cpu(), offsets)
    with pytest.raises(
        ks.Error, match=r"^table: it is on the CPU, but indices is on GPU 0; .*pinned"
    ):
        ks.embedding_bag(table.cpu().numpy(), indices, offsets)
    assert ks.embedding_bag(table.cpu().pin_memory(), [0], [0, 1]).is_cpu


def test_a_gpu_reads_a_table_in_pinned_host_memory(torch):
    _, indices, offsets = problem(torch)
    table = torch.arange(256.0).reshape(2, 128).pin_memory()
    expected = table[:, :64].sum(0, keepdim=True).cuda()
    for same in (table[:, :64], table.numpy()[:, :64]):
        assert ks.embedding_bag(same, indices, offsets).equal(expected)
        assert ks.EmbeddingGroup([same], like=indices)(indices, offsets).equal(expected)
