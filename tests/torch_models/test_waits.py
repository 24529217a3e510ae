"""When a converted model waits, and what it says of a bad index."""

import copy
import gc
import io
import pickle
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import kernstamp as ks
import pytest
from kinds import need_gpu
from torch_models.models import Dlrm, both, kt, nn, torch

close = torch.testing.assert_close
LONG = 500_000_000  # cycles of a kernel that outlasts the host's part of a test
BAD = "module 'tables.1': indices: bag 0, position 2: index 3 is outside the table's 3 rows"


def bad_inputs(device):
    dense, indices, offsets = Dlrm.inputs(6, device)
    indices[1][2] = 3
    return dense, indices, offsets


def reached_top(model):
    calls = []
    model.top.register_forward_hook(lambda *_: calls.append(1))
    return calls


@pytest.mark.parametrize("grad", [False, True])
@pytest.mark.parametrize("format", [None, "u8_rowwise"])
def test_a_bad_index_raises_from_its_call_and_names_the_module(device, grad, format):
    ours, _ = both(Dlrm(), device, format)
    good, bad = Dlrm.inputs(6, device), bad_inputs(device)
    bad[1][3][0] = -1  # The first fault is the one that is raised.
    with torch.set_grad_enabled(grad):
        expected = ours(*good)
        for _ in range(2):
            with pytest.raises(ks.Error, match=BAD) as raised:
                ours(*bad)
            assert (raised.value.code, raised.value.numbers["value"]) == ("index_out_of_range", 3)
            close(ours(*good), expected)
        with pytest.raises(ks.Error, match=BAD):
            ours.tables[1](bad[1][1], bad[2][1])
        with pytest.raises(ks.Error, match=BAD):
            ours.tables[1](bad[1][1].short(), bad[2][1])
    ks.synchronize()


@pytest.mark.parametrize("way", ["whole", "in place", "inside a function", "with a break"])
def test_a_compiled_model_loses_no_fault(device, way):
    ours, theirs = both(Dlrm(), device)
    torch.compiler.reset()
    if way == "with a break":
        ours.tables[2].register_forward_pre_hook(lambda *_: torch._dynamo.graph_break())
    if way == "in place":
        ours.compile(backend="eager")
    target = (lambda *inputs: ours(*inputs)) if way == "inside a function" else ours
    run = ours if way == "in place" else torch.compile(target, backend="eager")
    good = Dlrm.inputs(6, device)
    bad = copy.deepcopy(good)
    bad[1][1][2] = 3
    for _ in range(2):
        with pytest.raises(ks.Error, match=BAD):
            run(*bad)
        close(run(*good), theirs(*good))


def test_a_group_names_its_bag(device):
    class Grouped(nn.Module):
        def __init__(self):
            super().__init__()
            self.group = kt.EmbeddingBagGroup(nn.EmbeddingBag(rows, 4) for rows in (9, 2))

        def forward(self, ids):
            return self.group(ids, torch.arange(3, device=ids.device))

    with pytest.raises(ks.Error, match=r"module 'group\.1': .*index 5"):
        kt.convert(Grouped().to(device))(torch.tensor([5, 5], device=device))


@pytest.mark.parametrize(
    "copied", [lambda m: m, copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))]
)
def test_copies_and_moved_models_wait_at_the_end_too(device, copied):
    for model in (copied(kt.convert(Dlrm())).to(device), copied(kt.convert(Dlrm().to(device)))):
        calls = reached_top(model)
        with pytest.raises(ks.Error, match=BAD):
            model(*bad_inputs(device))
        assert len(calls) == (device == "cuda")


def test_a_model_on_the_cpu_gets_no_hook_and_no_cycle():
    model = kt.convert(Dlrm())
    assert not (model._forward_hooks or model._forward_pre_hooks)
    table, alive = model.tables[0], weakref.ref(model)
    assert b"Dlrm" not in pickle.dumps(table)
    gc.disable()
    try:
        del model
        assert alive() is None
    finally:
        gc.enable()


def test_a_model_that_pickles_in_its_own_way():
    traced = kt.convert(torch.fx.symbolic_trace(nn.Sequential(nn.Embedding(3, 2))))
    ids = torch.tensor([1])
    close(copy.deepcopy(traced)(ids), traced(ids))
    close(pickle.loads(pickle.dumps(traced))(ids), traced(ids))


def test_convert_undoes_its_own_wait_but_not_the_users():
    model = Dlrm()
    kt.convert(model).tables[0].wait = False
    assert [each.wait for each in kt.convert(model).tables] == [False, True, True, True]
    assert not any(each.wait for each in kt.convert(model, wait=False).tables)
    assert all(each.wait for each in kt.convert(model).tables[1:])


def test_a_model_waits_for_its_look_ups_alone():
    need_gpu()
    ours, theirs = both(Dlrm(), "cuda")
    inputs, stream = Dlrm.inputs(6, "cuda"), torch.cuda.current_stream()
    ours(*inputs)
    ours.top.register_forward_hook(lambda *_: torch.cuda._sleep(LONG))
    found = ours(*inputs)
    assert not stream.query()
    close(found, theirs(*inputs))


@pytest.mark.parametrize("contained", [False, True])
def test_no_look_up_waits_before_the_end(contained):
    need_gpu()
    model, inputs, idle = Dlrm().cuda(), Dlrm.inputs(6, "cuda"), []
    kt.convert(nn.ModuleDict({"model": model}) if contained else model)
    model(*inputs)
    earlier = torch.cuda.Event()
    model.top.register_forward_hook(lambda *_: idle.append(earlier.query()))
    torch.cuda._sleep(LONG)
    earlier.record()
    model(*inputs)
    assert (idle, earlier.query()) == ([False], True)


@pytest.mark.parametrize("length", [3, 5_000])
@pytest.mark.parametrize("grouped", [False, True])
def test_a_fault_that_is_raised_late_spoils_no_running_statistic(device, length, grouped):
    class Normed(nn.Module):
        def __init__(self):
            super().__init__()
            self.bags = kt.EmbeddingBagGroup(nn.EmbeddingBag(5, 4) for _ in range(2))
            self.norm = nn.BatchNorm1d(8)

        def forward(self, ids):
            offsets = torch.arange(5, device=device) * length
            if grouped:
                return self.norm(self.bags(ids.flatten().repeat(2), offsets))
            return self.norm(torch.cat([bag(ids) for bag in self.bags], 1))

    model, ids = kt.convert(Normed().to(device)), torch.ones(2, length, device=device).long()
    ids[1, 2] = 5
    with pytest.raises(ks.Error, match=r"module 'bags\.0'"):
        model(ids)
    assert model.norm.running_var.isfinite().all()


def test_wait_false_never_waits():
    need_gpu()
    ours, _ = both(Dlrm(), "cuda", wait=False)
    good, bad = Dlrm.inputs(6, "cuda"), bad_inputs("cuda")
    ours(*good)
    torch.cuda._sleep(LONG)
    found = ours(*bad)
    assert not torch.cuda.current_stream().query()
    with pytest.raises(ks.Error, match="index 3 is outside"):
        ks.synchronize()
    assert found.isnan().flatten().tolist() == [True] + [False] * 5


@pytest.mark.filterwarnings("ignore:module forward hook")
@pytest.mark.parametrize("kind", [KeyboardInterrupt, KeyError])
def test_a_pass_that_was_cut_short_hides_no_later_fault(kind):
    need_gpu()
    ours, theirs = both(Dlrm(), "cuda")
    good, bad = Dlrm.inputs(6, "cuda"), bad_inputs("cuda")

    def stop(*_):
        raise kind

    hook = ours.top.register_forward_hook(stop)
    with pytest.raises(kind) as kept:  # Its traceback keeps the frames.
        ours(*bad)
    hook.remove()
    for _ in range(2):
        with pytest.raises(ks.Error, match=BAD):
            ours.tables[1](bad[1][1], bad[2][1])
        close(ours(*good), theirs(*good))
        kept = None
        gc.collect()
    assert kept is None
    ours._forward_hooks.clear()
    with pytest.raises(ks.Error, match=BAD):
        ours(*bad)


def test_threads_on_one_stream_get_their_own_faults():
    need_gpu()
    ours, theirs = both(Dlrm(), "cuda")
    good, bad, together = Dlrm.inputs(6, "cuda"), bad_inputs("cuda"), threading.Barrier(2)
    ours.top.register_forward_hook(lambda *_: [together.wait(20), None][1])
    with ThreadPoolExecutor(2) as pool:
        for _ in range(20):
            sound, faulty = pool.submit(ours, *good), pool.submit(ours, *bad)
            close(sound.result(), theirs(*good))
            assert BAD in str(faulty.exception())


@pytest.mark.parametrize("offsets", [[0, 2], [1, 2], [0, 2**40], [0, -7], [2, 1]])
@pytest.mark.parametrize("mode", ["mean", "max"])
def test_a_backward_pass_before_the_wait_stays_in_bounds(offsets, mode):
    need_gpu()
    modules = kt.convert(
        nn.ModuleList([nn.EmbeddingBag(5, 4, mode=mode), nn.Embedding(5, 4)]), wait=False
    ).cuda()
    ids, offsets = (torch.tensor(each, device="cuda") for each in ([1, 2**40, -(2**40)], offsets))
    (modules[0](ids, offsets).sum() + modules[1](ids).sum()).backward()
    with pytest.raises(ks.Error):
        ks.synchronize()
    assert not any(module.weight.grad.any() for module in modules)


def test_a_pickle_loads_with_only_its_public_classes_allowed(device):
    model = kt.convert(nn.Sequential(nn.EmbeddingBag(3, 2), nn.Embedding(3, 2)).to(device))
    torch.save(model, saved := io.BytesIO())
    with torch.serialization.safe_globals([nn.Sequential, kt.EmbeddingBag, kt.Embedding]):
        loaded = torch.load(io.BytesIO(saved.getvalue()))
    close(loaded.state_dict(), model.state_dict())
