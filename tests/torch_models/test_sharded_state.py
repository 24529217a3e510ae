"""Tables that train, their state dicts and their checkpoints, in a group of one rank."""

import copy
import io
import pickle
from dataclasses import replace

import kernstamp as ks
import numpy as np
import pytest

torch = pytest.importorskip("torch")
import kernstamp.torch as kt  # noqa: E402
from kernstamp.torch import ShardedTable, _sharded_rows  # noqa: E402
from kernstamp.torch._exchange import Exchange  # noqa: E402
from torch.distributed.device_mesh import init_device_mesh  # noqa: E402
from torch.distributed.fsdp import fully_shard  # noqa: E402
from torch_models.sharded_models import Model, bags_of, flat, optimizers_of, specs, state_of, train  # noqa: E402
from torch_models.training import close, same  # noqa: E402

pytestmark = pytest.mark.usefixtures("one_rank")


def new(*tables, **options):
    return kt.ShardedEmbeddingBags(None, tables, **{"trainable": True, **options})


def trained(**options):
    model = Model(**options)
    optimizers = optimizers_of(model)
    train(model, optimizers, range(2))
    return model, optimizers


def test_new_tables_are_normal_and_follow_their_names():
    a, b = (ShardedTable(name, rows=6000, dim=50, std=0.5, padding_idx=7) for name in "ab")
    first, second = new(a, b).parameters()
    assert abs(first.mean()) < 0.005 and abs(first.std() - 0.5) < 0.005
    assert not first[7].any() and len(first.unique(dim=0)) == 6000
    same([*new(b, a).parameters()], [second, first])
    same(next(new(replace(a, rows=100)).parameters()), first[:100])
    same(next(new(replace(a, format="bf16")).parameters()), first.bfloat16())
    for other in (second, next(new(a, seed=1).parameters())):
        assert abs((first * other).mean()) < 0.005


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        (["a"], "'a': with no file, it needs rows and dim"),
        ([ShardedTable("a", rows=-1, dim=2)], "rows: it is -1"),
        ([ShardedTable("a", rows=2, dim=0)], "dim: it is 0"),
        ([ShardedTable("a", rows=2, dim=2, format="u8_rowwise")], "one of f32, f16, bf16"),
        ([ShardedTable("a", rows=2, dim=2, std=float("nan"))], "std: it is nan"),
        ([ShardedTable("a", rows=2, dim=2), ShardedTable("a", dim=3)], "as 2, and again as 3"),
        ([ShardedTable(3, rows=2, dim=2)], "not Unicode text"),
        ([ShardedTable("a", rows=2**40, dim=2)], "cannot hold"),
    ],
)
def test_a_bad_new_table_is_named(tables, message):
    with pytest.raises(ks.Error, match=message):
        new(*tables)


def test_a_files_ties_stay_and_its_packed_tables_are_refused(tmp_path):
    rows, path = np.ones((4, 8), np.float32), tmp_path / "t.safetensors"
    narrow = ks.Feature(rows + 1, dim=5)
    ks.save_tables(path, {"a": rows, "b": rows, "c": narrow, "p": ks.quantize(rows, "u8_rowwise")})
    bags = kt.ShardedEmbeddingBags(path, [*"abc"], trainable=True)
    optimizer = kt.optim.SGD(bags.parameters(), lr=1)
    bags(torch.tensor([0, 0, 0]), torch.arange(4)).sum().backward()
    optimizer.step()
    kt.save_checkpoint(tmp_path / "run", bags)
    kt.export_tables(tmp_path / "run", path2 := tmp_path / "trained.safetensors")
    found = ks.load_tables(path2)
    assert [found[name].table[:2, 0].tolist() for name in "abc"] == [[-1, 1], [-1, 1], [1, 2]]
    assert found["a"].table.ctypes.data == found["b"].table.ctypes.data
    for table, message in (("p", "only floats can be"), (ShardedTable("a", dim=2), "file has 8")):
        with pytest.raises(ks.Error, match=message):
            kt.ShardedEmbeddingBags(path, [table], trainable=True)


def test_a_frozen_table_stays_and_inputs_may_be_overwritten():
    models = Model(specs("max")), Model(specs("max"))
    for model, overwrites in zip(models, (False, True), strict=True):
        frozen = model.bags.get_parameter("2.weight").requires_grad_(False)
        before, optimizer = frozen.clone(), kt.optim.SGD(model.bags.parameters(), lr=1)
        indices, offsets = (each.int() for each in flat(bags_of(specs(), 6, 0)))
        out = model.bags(indices, offsets).mul_(2)
        gradient = torch.ones_like(out)
        for each in (indices, offsets) * overwrites:
            each.zero_()
        out.backward(gradient)
        gradient *= 1 - overwrites
        optimizer.step()
        same(frozen, before)
    same(*([*model.parameters()] for model in models))
    assert not torch.equal(next(models[0].parameters()), next(Model(specs("max")).parameters()))


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("samples", [0, 6])
def test_a_rank_that_keeps_its_batch_does_what_one_that_sends_it_does(monkeypatch, mode, samples):
    def step(is_alone):
        monkeypatch.setattr(Exchange, "is_alone", is_alone)
        model = Model(tables := [*specs(mode)[:3], specs()[4]])
        optimizer = kt.optim.Adagrad(model.parameters(), eps=0.5)
        indices, offsets = flat(bags_of(tables, samples, 0))
        trained = torch.linspace(-1, 2, len(indices), dtype=torch.float64, requires_grad=True)
        strided = offsets.int().repeat_interleave(2)[::2]
        model(indices, strided, None if mode == "max" else trained).backward()
        optimizer.step()
        errors = []
        for bad in ([0, 0, 1, 1, 1], [0, 1, 0, 1, 1], [1] * 5, [0] * 5, [0, 1], [0], []):
            with pytest.raises(ks.Error, match=r"^rank 0: (indices|offsets)") as caught:
                model(torch.tensor([11]), torch.tensor(bad, dtype=torch.int64))
            errors.append(str(caught.value))
        return [*state_of(model, [optimizer]), trained.grad], errors

    (found, errors), (wanted, wanted_errors) = step(True), step(False)
    same(found, wanted)
    assert errors == wanted_errors


def test_autograds_other_calls():
    model, batch = Model(), flat(bags_of(specs(), 6, 0))
    optimizer = kt.optim.SGD(parameters := [*model.bags.parameters()])
    wanted = [each.to_dense() for each in torch.autograd.grad(model(*batch), parameters)]
    for run in (
        torch.compile(model, backend="eager"),
        lambda *own: torch.utils.checkpoint.checkpoint(model, *own, use_reentrant=False),
    ):
        optimizer.zero_grad()
        run(*batch).backward()
        close([each.grad.to_dense() for each in parameters], wanted)
    with pytest.raises(ks.Error, match="no second derivative"):
        torch.autograd.grad(model(*batch), parameters, create_graph=True)
    with pytest.raises(ks.Error):
        torch.func.grad(lambda weights: model(*batch, weights))(torch.ones(len(batch[0])))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda own: pickle.loads(pickle.dumps(own))])
def test_a_copy_trains_on_as_the_first_does(duplicate):
    first = trained()
    for optimizer in first[1]:
        optimizer.zero_grad()
    second = duplicate(first)
    for model, optimizers in (first, second):
        train(model, optimizers, [2])
    same(state_of(*first), state_of(*second))
    assert isinstance(second[1][0].state_dict()["state"][0]["exp_avg"], _sharded_rows.ShardedRows)


def test_state_dicts_load_on_their_own_rank_and_whole_tables_anywhere():
    model, optimizers = trained()
    torch.save([own.state_dict() for own in (model, *optimizers)], file := io.BytesIO())
    again = Model(seed=1).half().float()
    fresh = optimizers_of(again)
    for own, state in zip((again, *fresh), torch.load(io.BytesIO(file.getvalue())), strict=True):
        own.load_state_dict(state)
    same(state_of(again, fresh), state_of(model, optimizers))

    bags, whole = (
        new(ShardedTable("a", rows=3, dim=2)),
        torch.nn.ModuleList([torch.nn.EmbeddingBag(3, 2)]),
    )
    parameter = bags.get_parameter("0.weight")
    bags.load_state_dict(whole.state_dict(), assign=True)
    same(parameter, whole[0].weight)
    with pytest.raises(
        ks.Error, match=r"0.weight: it is \(4, 2\), but must have the shape \(3, 2\)"
    ):
        bags.load_state_dict({"0.weight": torch.ones(4, 2)})
    for use in (torch.sum, torch.from_dlpack):
        with pytest.raises(ks.Error, match="only some of the table's rows"):
            use(bags.state_dict()["0.weight"])
    with pytest.raises(ks.Error, match="export_tables"):
        new(ShardedTable("a", rows=3, dim=2), trainable=False).load_state_dict(bags.state_dict())


def test_wrappers_that_would_hang_or_mix_rows_are_refused():
    batch, wrap = flat(bags_of(specs(), 2, 0)), torch.nn.parallel.DistributedDataParallel
    with pytest.raises(ks.Error, match="needs a group of its own"):
        wrap(Model(), find_unused_parameters=True)(*batch)
    with pytest.raises(ks.Error, match="give it empty batches"), (model := wrap(Model())).join():
        model(*batch)
    fully_shard(model := Model(), mesh=init_device_mesh("cpu", (1,)))
    with pytest.raises(ks.Error, match="ignored_params"):
        model(*batch)


def test_a_run_resumes_with_its_dense_part_under_fully_shard(tmp_path):
    def start(seed):
        model, mesh = Model(seed=seed), init_device_mesh("cpu", (1,))
        fully_shard(model, mesh=mesh, ignored_params={*model.bags.parameters()})
        return model, optimizers_of(model)

    first, second = start(0), start(1)
    train(*first, range(2))
    kt.save_checkpoint(tmp_path, *first)
    kt.load_checkpoint(tmp_path, *second)
    train(*second, range(2, 4))
    train(*(plain := trained()), range(2, 4))
    close([*second[0].bags.parameters()], [*plain[0].bags.parameters()])


def test_a_copy_shares_its_process_group():
    model, batch = Model(group=torch.distributed.new_group()), flat(bags_of(specs(), 2, 0))
    same(copy.deepcopy(model)(*batch), model(*batch))


class Notes(torch.nn.Module):
    def __init__(self, notes):
        super().__init__()
        self.notes = notes

    def get_extra_state(self):
        return self.notes

    def set_extra_state(self, state):
        self.notes = state


@pytest.mark.parametrize("notes", [{"x": 1, "y": [2]}, (3,), "text", None, torch.ones(2)])
@pytest.mark.parametrize("before", [{}, torch.ones(1)])
def test_a_modules_extra_state_comes_back_whole(tmp_path, notes, before):
    kt.save_checkpoint(tmp_path, Notes(notes))
    kt.load_checkpoint(tmp_path, found := Notes(before))
    assert repr(found.notes) == repr(notes)


def test_what_a_save_would_lose_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = Model()
    for extra in ({"average": model.state_dict()}, [*model.parameters()]):
        with pytest.raises(ks.Error, match="only rank 0's rows would be kept"):
            kt.save_checkpoint("run", model, extra=extra)
    factored = torch.optim.Adafactor([model.bags.get_parameter("0.weight")])
    train(model, [factored], [0])
    with pytest.raises(ks.Error, match="row_var: it has not its shard's shape"):
        kt.save_checkpoint("run", model, factored)
    with pytest.raises(ks.Error, match="no URL"):
        kt.save_checkpoint("store://bucket/run", model)
    assert [*tmp_path.iterdir()] == []


def test_an_export_outlasts_a_later_save(tmp_path, monkeypatch):
    kt.save_checkpoint(tmp_path, model := Model())

    def after_a_save(*given):
        kt.save_checkpoint(tmp_path, Model(seed=1))
        ks.save_tables(*given)

    monkeypatch.setattr("kernstamp.torch._export.save_tables", after_a_save)
    kt.export_tables(tmp_path, tmp_path / "t")
    assert (
        ks.load_tables(tmp_path / "t")["tiny"].table.tolist() == next(model.parameters()).tolist()
    )


def renamed(model, _):
    return Model([replace(specs()[0], name="other"), *specs()[1:]]), ()


def with_a_buffer(model, _):
    model.register_buffer("more", torch.ones(1))
    return model, ()


def with_another_top(model, _):
    model.top = torch.nn.Linear(2, 2)
    return model, ()


def without_a_top(model, _):
    del model.top
    return model, ()


def reordered(model, optimizers):
    return model, [kt.optim.AdamW([*model.bags.parameters()][::-1]), optimizers[1]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (renamed, "table 0 was saved as 'tiny' of 3 x 5 in 0.weight, but is 'other'"),
        (with_a_buffer, r"lacks the model's \['more'\]"),
        (with_another_top, "Size mismatch .* model.top.weight"),
        (without_a_top, r"has \['top.weight', 'top.bias'\], which the model lacks"),
        (reordered, "optimiser 0 was saved with other parameters"),
        (lambda model, own: (model, own[0]), "it has 2 optimisers, and 1 were given"),
        (lambda model, own: (model, own[::-1]), "was saved as AdamW, but is Adam"),
        (lambda model, own: (model, {"a": own[0]}), "must be an optimiser or list some"),
    ],
)
def test_a_checkpoint_that_does_not_fit_changes_nothing(tmp_path, change, message):
    kt.save_checkpoint(tmp_path, *trained(seed=1))
    model = Model()
    model, optimizers = change(model, optimizers_of(model))
    before = state_of(model, [])
    with pytest.raises(ks.Error, match=message):
        kt.load_checkpoint(tmp_path, model, optimizers)
    same(state_of(model, []), before)


@pytest.mark.parametrize("name", [".metadata", "__0_0.distcp"])
@pytest.mark.parametrize("kept", [None, 0, 0.9])
def test_a_damaged_checkpoint_is_named_and_changes_nothing(tmp_path, name, kept):
    kt.save_checkpoint(tmp_path, *trained(seed=1))
    data = (path := tmp_path / "kernstamp-1" / name).read_bytes()
    path.unlink() if kept is None else path.write_bytes(data[: int(kept * len(data))])
    model = Model()
    with pytest.raises(ks.Error, match=f"{name} is missing or"):
        kt.load_checkpoint(tmp_path, model)
    same(state_of(model, []), state_of(Model(), []))


def test_a_save_replaces_only_earlier_saves(tmp_path):
    model = Model()
    with pytest.raises(ks.Error, match="has no checkpoint") as caught:
        kt.load_checkpoint(tmp_path, model)
    assert caught.value.code == "not_found"
    for step in range(1, 11):
        kt.save_checkpoint(tmp_path, model, extra=step)
    (tmp_path / "kernstamp-11.partial").mkdir()
    for name in ("notes.txt", "kernstamp-10/notes.txt", "kernstamp-11.partial/__0_0.distcp"):
        (tmp_path / name).write_text("x")
    assert kt.load_checkpoint(tmp_path, model) == 10
    kt.save_checkpoint(tmp_path, model, extra={"loss": torch.ones(2)})
    assert sorted(str(path.relative_to(tmp_path)) for path in tmp_path.glob("**/*.*")) == [
        "kernstamp-10/notes.txt",
        "kernstamp-12/.metadata",
        "kernstamp-12/__0_0.distcp",
        "notes.txt",
    ]
    same(kt.load_checkpoint(tmp_path / "kernstamp-12", model), {"loss": torch.ones(2)})
    with pytest.raises(ks.Error, match="cannot save"):
        kt.save_checkpoint(tmp_path, model, extra=lambda: None)
    assert kt.load_checkpoint(tmp_path, model).keys() == {"loss"}


@pytest.mark.parametrize("stored", ["f32", "f16", "bf16"])
@pytest.mark.parametrize("format", [None, "u8_rowwise", "q4_0", "f16", "bf16"])
def test_an_export_is_the_file_that_the_whole_tables_give(tmp_path, monkeypatch, stored, format):
    monkeypatch.setattr(_sharded_rows, "CHUNK_BYTES", 1000)
    settings = {"mode": "mean", "padding_idx": 3}
    bags = new(ShardedTable("用户", rows=50, dim=32, format=stored, **settings))
    kt.save_checkpoint(tmp_path, torch.nn.ModuleDict({"bags": bags}))
    kt.export_tables(tmp_path, tmp_path / "found", format)
    table = next(bags.parameters()).detach()
    table = ks.quantize(table, format) if format else table
    ks.save_tables(tmp_path / "wanted", {"用户": ks.Feature(table, format=format, **settings)})
    assert (tmp_path / "found").read_bytes() == (tmp_path / "wanted").read_bytes()


def test_an_export_names_what_stops_it_and_keeps_the_old_file(tmp_path, monkeypatch):
    monkeypatch.setattr(_sharded_rows, "CHUNK_BYTES", 80)
    model = torch.nn.ModuleDict({n: new(ShardedTable(n, rows=30, dim=2)) for n in "ab"})
    model.b.get_parameter("0.weight").data[24] = torch.nan
    kt.save_checkpoint(tmp_path, model)
    kt.export_tables(tmp_path, path := tmp_path / "t", module="a")
    for options, message in (
        ({}, r"module: it is None, but must be one of \['a', 'b'\]"),
        ({"module": "b", "format": "u8_rowwise"}, "'b': .*counting from row 20: .*row 4"),
        ({"module": "a", "format": "q4_0"}, "table 'a': .*32"),
        ({"module": "a", "format": ""}, "format: it is ''"),
    ):
        with pytest.raises(ks.Error, match=message):
            kt.export_tables(tmp_path, path, **options)
    assert [*ks.load_tables(path)] == ["a"]
