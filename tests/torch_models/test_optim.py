"""kt.optim gives the results of torch's optimisers on sparse gradients."""

import copy
import io
import pickle
from pathlib import Path

import kernstamp as ks
import numpy as np
import pytest
import updates

torch = pytest.importorskip("torch")
import kernstamp.torch as kt  # noqa: E402
from torch_models.training import (  # noqa: E402
    DIM,
    ROWS,
    SAMPLES,
    Tables,
    agree,
    bag,
    batches,
    close,
    draw,
    loss_of,
    optimizers,
    same,
    snapshot,
    three_tables,
    train,
    twins,
)

nn = torch.nn
pytestmark = pytest.mark.filterwarnings("ignore:Sparse invariant checks")
CLASSES = {
    "sgd": kt.optim.SGD,
    "adagrad": kt.optim.Adagrad,
    "rowwise_adagrad": kt.optim.RowwiseAdagrad,
    "sparse_adam": kt.optim.SparseAdam,
    "adamw": kt.optim.AdamW,
}


def usual_loop(device):
    return lambda model, optimizer: train(model, optimizer, batches(device))


def tied_bags():
    model = three_tables()
    model.bags.append(bag(mode="mean"))
    model.bags[3].weight = model.bags[0].weight
    return model


MODELS = {
    "sum": bag,
    "mean": lambda: bag(mode="mean", padding_idx=-38),
    "wide": lambda: bag(1280),
    "embedding": lambda: nn.Embedding(ROWS, DIM, padding_idx=2, sparse=True),
    "group": three_tables,
    "tied": tied_bags,
}


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("SGD", {}),
        ("SGD", {"maximize": True}),
        ("Adagrad", {"lr_decay": 0.1, "initial_accumulator_value": 0.2}),
        ("SparseAdam", {"betas": (0.7, 0.9), "maximize": True}),
    ],
)
def test_the_results_are_torchs(device, model, name, settings):
    ours, _ = agree(MODELS[model](), device, usual_loop(device), name, **settings)
    assert {type(each.grad).__name__ for each in ours.parameters()} == {"RecordedGradient"}


@pytest.mark.parametrize("name", ["SGD", "Adagrad", "SparseAdam", "AdamW"])
def test_the_defaults_are_torchs(device, name):
    """Every row comes in each batch, so AdamW's laziness makes no difference."""
    models = twins(bag(sparse=name != "AdamW"), device)
    for kind, model in zip((kt.optim, torch.optim), models, strict=True):
        every_row = torch.arange(ROWS, device=device).view(-1, 4)
        train(model, getattr(kind, name)(model.parameters()), [every_row] * 3)
    close(models[0].weight, models[1].weight, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("name", CLASSES)
@pytest.mark.parametrize("by_name", [False, True])
def test_each_follows_its_formula(device, name, by_name):
    model, twin = twins(bag(), device)
    settings = dict(updates.SETTINGS[name])
    if by_name:
        optimizer = kt.optim.RowOptimizer(model.parameters(), name, **settings)
    else:
        if "beta1" in settings:
            settings["betas"] = (settings.pop("beta1"), settings.pop("beta2"))
        optimizer = CLASSES[name](model.parameters(), **settings)
    wanted = twin.cpu().double().weight.detach()
    state = updates.new_state(name, (ROWS, DIM), float)
    for step, ids in enumerate(batches(device), 1):
        train(model, optimizer, [ids])
        g = torch.autograd.grad(loss_of(twin(ids.cpu())), twin.weight)[0].coalesce()
        updates.update(
            name, wanted.numpy(), state, g.indices()[0].numpy(), g.values().numpy(), step
        )
    close(model.weight.cpu().double(), wanted)


def test_a_max_and_bags_with_offsets_and_weights_that_train(device):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.largest, self.weighted = bag(mode="max", sparse=False), bag(padding_idx=1)
            self.weights = nn.Parameter(torch.rand(9))

        def forward(self, ids):
            flat, offsets = ids[:3].flatten().int(), ids.new_tensor([0, 0, 4, 9]).int()
            return self.largest(flat, offsets) + self.weighted(flat, offsets, self.weights)

    agree(Model(), device, usual_loop(device))


@pytest.mark.parametrize("shape", [(), (0,), (7,), (2, 3, 2), (2, 1, 2, 1, 2)])
def test_an_embedding_takes_any_shape_of_ids(device, shape):
    def loop(model, optimizer):
        train(model, optimizer, [torch.randint(9, shape).to(device), draw(device).T])

    agree(nn.Embedding(ROWS, DIM, sparse=True), device, loop)


@pytest.mark.parametrize("head_first", [False, True])
def test_a_table_that_is_tied_to_an_output_layer(device, head_first):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.words, self.head = nn.Embedding(ROWS, DIM), nn.Linear(DIM, ROWS)
            self.head.weight = self.words.weight

    def loop(model, optimizer):
        for ids in batches(device, 2):
            optimizer.zero_grad()
            if head_first:
                loss_of(model.head(torch.ones(DIM, device=device))).backward()
            for _ in range(2):
                (loss_of(model.head(model.words(ids))) / 100).backward()
            optimizer.step()

    agree(Model(), device, loop)


def test_parameters_that_share_memory_each_get_their_update(device):
    ours, theirs = twins(Tables(bag(), bag(3), bag()), device)
    ids = batches(device)
    for model, optimizer in zip((ours, theirs), optimizers(ours, theirs), strict=True):
        model.bags[2].weight.data = model.bags[0].weight.data
        train(model, optimizer, ids)
    close(ours.state_dict(), theirs.state_dict())


def test_dense_parameters_of_any_shape_and_layout(device):
    model = nn.ParameterList(torch.randn(shape) for shape in [(), (4,), (0, 3), (2, 3, 4), (3, 5)])
    model[4].data = model[4].data.T

    def loop(own, optimizer):
        for _ in range(2):
            optimizer.zero_grad()
            sum(map(loss_of, own)).backward()
            optimizer.step()

    agree(model, device, loop)


def test_a_transposed_table_in_a_group(device):
    transposed = nn.EmbeddingBag.from_pretrained(torch.randn(DIM, ROWS).T, freeze=False, mode="sum")
    agree(Tables(bag(), transposed), device, lambda *both: train(*both, batches(device)))


def test_adagrad_shares_its_sums_before_the_first_step():
    table = nn.Parameter(torch.ones(3, 2))
    optimizer = kt.optim.Adagrad([table], initial_accumulator_value=np.float32(2))
    optimizer.share_memory()
    assert optimizer.state[table]["sum"].is_shared()
    same(optimizer.state[table]["sum"], torch.full((3, 2), 2.0))


def test_a_dense_gradient_updates_only_the_rows_that_are_not_all_zero(device):
    table = nn.Parameter(torch.ones(3, 2, device=device))
    table.grad = table.new_tensor([[0, 0], [0, 1], [0, 0]])
    kt.optim.AdamW([table], lr=0.1, weight_decay=1).step()
    close(table, table.new_tensor([[1, 1], [0.9, 0.8], [1, 1]]))


def test_the_functions_record_too(device):
    def loop(model, optimizer):
        tables = [each.weight for each in model.bags]
        for ids in batches(device):
            optimizer.zero_grad()
            if isinstance(optimizer, kt.optim.RowOptimizer):
                group = ks.EmbeddingGroup(tables)
                both = group(ids.flatten().repeat(2), lengths=[3] * 2 * SAMPLES)
                loss = loss_of(both) + loss_of(ks.embedding_bag(tables[0], ids))
            else:
                loss = loss_of(model(ids)) + loss_of(model.bags[0](ids))
            loss.backward()
            optimizer.step()

    ours, _ = agree(Tables(bag(), bag(3)), device, loop)
    assert {type(each.grad).__name__ for each in ours.parameters()} == {"RecordedGradient"}


def test_a_large_gradient_may_be_written_again_before_the_step(device):
    model = kt.EmbeddingBag(ROWS, 256, mode="sum", device=device)
    optimizer, before = kt.optim.SGD(model.parameters(), lr=1), model.weight.detach().clone()
    ids = torch.zeros(1024, 1, dtype=torch.int64, device=device)
    gradient = torch.empty(1024, 256, device=device)
    for value in (1, 2):
        model(ids).backward(gradient.fill_(value / 1024))
    gradient.zero_()
    optimizer.step()
    before[0] -= 3
    close(model.weight, before)


@pytest.mark.parametrize("owner", ["model", "optimizer"])
@pytest.mark.parametrize("set_to_none", [True, False])
def test_zero_grad_forgets_the_record(device, owner, set_to_none):
    def loop(model, optimizer):
        for number, ids in enumerate(batches(device, 4)):
            loss_of(model(draw(device))).backward()
            (model if owner == "model" else optimizer).zero_grad(set_to_none)
            assert all((each.grad is None) == set_to_none for each in model.parameters())
            if number != 1:
                loss_of(model(ids)).backward()
            optimizer.step()

    agree(three_tables(), device, loop, "SparseAdam", betas=(0.7, 0.9))


@pytest.mark.parametrize("lr", [0.1, torch.tensor(0.1)], ids=["number", "tensor"])
@pytest.mark.parametrize("cycle", [False, True])
def test_schedulers(device, lr, cycle):
    def loop(model, optimizer):
        kinds = torch.optim.lr_scheduler
        optimizer.param_groups[0]["lr"] = copy.deepcopy(lr)
        scheduler = kinds.OneCycleLR(optimizer, 1, 5) if cycle else kinds.StepLR(optimizer, 1, 0.5)
        for ids in batches(device):
            train(model, optimizer, [ids])
            scheduler.step()

    agree(bag(), device, loop, "SparseAdam")


def test_parameter_groups_and_optimisers_may_split_one_group_of_bags(device):
    models, ids = twins(Tables(bag(), bag(3), bag(), bag(2), bag()), device), batches(device)
    for kind, model in zip((kt.optim, torch.optim), models, strict=True):
        a, b, c, d, e = model.parameters()
        first = kind.Adagrad([{"params": [c]}, {"params": [a], "lr": 0.5}], lr=0.1, eps=0.5)
        second, third = kind.SGD([b], lr=0.2), torch.optim.SGD([e], lr=0.3)
        second.add_param_group({"params": [d], "maximize": True})
        for each in ids:
            loss_of(model(each)).backward()
            for optimizer in (first, second, third):
                optimizer.step()
                optimizer.zero_grad()
    close(models[0].state_dict(), models[1].state_dict())


def through_a_file(value):
    torch.save(value, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("name", CLASSES)
def test_resuming_gives_the_same_bits(device, name, dtype):
    model, resumed = (twins(three_tables().to(dtype), device)[0] for _ in range(2))
    optimizer, ids = CLASSES[name](model.parameters(), lr=0.01, seed=7), batches(device, 4)
    train(model, optimizer, ids[:2])
    copies = [copy.deepcopy((model, optimizer)), pickle.loads(pickle.dumps((model, optimizer)))]
    copies.append((resumed, CLASSES[name](resumed.parameters())))
    for each, state in zip(copies[-1], (model, optimizer), strict=True):
        each.load_state_dict(through_a_file(state.state_dict()))
    train(model, optimizer, ids[2:])
    for pair in copies:
        train(*pair, ids[2:])
        same(snapshot(*pair), snapshot(model, optimizer))


@pytest.mark.parametrize("name", ["SGD", "Adagrad", "SparseAdam", "AdamW"])
def test_a_state_goes_to_torchs_optimiser_and_back(device, name):
    model = bag(sparse=name != "AdamW")
    (ours, theirs), alone = twins(model, device), copy.deepcopy(model)
    settings = {"lr_decay": 0.3} if name == "Adagrad" else {}
    ids = [torch.randperm(ROWS).view(-1, 4).to(device) for _ in range(4)]
    train(alone, optimizers(ours, alone, name, **settings)[1], ids)
    pairs = list(zip((ours, theirs), optimizers(ours, theirs, name, **settings), strict=True))
    for number, each in enumerate(ids):
        train(*pairs[number % 2], [each])
        for giver, taker in zip(pairs[number % 2], pairs[1 - number % 2], strict=True):
            taker.load_state_dict(through_a_file(giver.state_dict()))
    close(ours.weight, alone.weight)


def test_a_state_that_does_not_fit_changes_nothing(device):
    model, twin = twins(bag(), device)
    optimizer, theirs = kt.optim.RowwiseAdagrad(model.parameters()), optimizers(model, twin)[1]
    train(model, optimizer, batches(device, 1))
    before = snapshot(model, optimizer)
    with pytest.raises(ks.Error, match=r"sum is \(40, 5\), but must have the shape \(40,\)"):
        optimizer.load_state_dict(theirs.state_dict())
    with pytest.raises(ks.Error, match="momentum"):
        optimizer.load_state_dict(torch.optim.SGD(twin.parameters(), momentum=0.9).state_dict())
    same(snapshot(model, optimizer), before)
    assert optimizer.param_groups[0]["lr"] == 0.01


def test_autocast(device):
    def loop(model, optimizer):
        for ids in batches(device, 2):
            optimizer.zero_grad()
            with torch.autocast(device, torch.bfloat16):
                result = model(ids)
            (result * torch.arange(3, device=device)).sum().backward()
            optimizer.step()

    ours, theirs = twins(nn.Sequential(bag(), nn.Linear(DIM, 3).requires_grad_(False)), device)
    agree(theirs, device, loop)
    with torch.autocast(device, torch.bfloat16):
        assert ours[0](draw(device)).dtype == theirs[0](draw(device)).dtype


@pytest.mark.parametrize("clips", [False, True])
def test_a_step_that_the_scaler_skips_changes_nothing(device, clips):
    def loop(model, optimizer):
        scaler = torch.amp.GradScaler(device, init_scale=1024, growth_interval=2)
        for factor in (1, torch.inf, 1, torch.nan, 1, 1):
            optimizer.zero_grad()
            for own in (1, factor):
                scaler.scale(loss_of(model(draw(device))) * own).backward()
            before = snapshot(model, optimizer)
            if clips:
                scaler.unscale_(optimizer)
                nn.utils.clip_grad_norm_(model.parameters(), 1)
            scaler.step(optimizer)
            scaler.update()
            if factor != 1:
                same(snapshot(model, optimizer), before)
        return scaler.get_scale()

    agree(nn.Sequential(three_tables(sparse=False), nn.Linear(16, 2)), device, loop, lr_decay=0.5)


@pytest.mark.parametrize("fault", ["weight", "empty bag"])
def test_the_scaler_judges_the_rows_gradients_and_not_the_bags(device, fault):
    """An infinite weight spoils a row, and the gradient of an empty bag reaches none."""

    def loop(model, optimizer):
        scaler = torch.amp.GradScaler(device)
        ids, offsets = draw(device, 1), torch.tensor([0, 1], device=device)
        for weight in (2.0, torch.inf):
            optimizer.zero_grad()
            if fault == "weight":
                loss = model(ids, offsets, torch.full((1,), weight, device=device)).tanh().sum()
            else:
                loss = model(ids, offsets).square().sum(1).sqrt().sum()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
        return scaler.get_scale()

    agree(bag(sparse=False), device, loop)


@pytest.mark.parametrize("mode", ["sum", "mean", None])
@pytest.mark.parametrize("claimed", [False, True])
def test_scaling_by_frequency_divides_by_each_rows_count(device, mode, claimed):
    kind, options = (kt.EmbeddingBag, {"mode": mode}) if mode else (kt.Embedding, {})
    model = kind(4, 1, scale_grad_by_freq=True, padding_idx=0, device=device, **options)
    optimizer = (kt.optim if claimed else torch.optim).SGD(model.parameters(), lr=1)
    nn.init.zeros_(model.weight)
    model(torch.tensor([[1, 1, 0, 3]], device=device)).sum().backward()
    optimizer.step()
    close(
        model.weight[:, 0], model.weight.new_tensor([0, -1, 0, -1]) / (3 if mode == "mean" else 1)
    )


@pytest.mark.parametrize("wait", [True, False])
@pytest.mark.parametrize("model", ["sum", "embedding", "group"])
def test_a_bad_index_changes_nothing(device, model, wait):
    ours = kt.convert(twins(MODELS[model](), device)[0], wait=wait)
    optimizer, ids = kt.optim.AdamW(ours.parameters()), draw(device)
    train(ours, optimizer, [ids])
    tables, states = snapshot(ours, optimizer)
    ids[-1, -1] = ROWS
    with pytest.raises(ks.Error, match=f"index {ROWS} is outside"):
        train(ours, optimizer, [ids])
        ks.synchronize()
    same(ours.state_dict(), tables)
    for own, before in zip(optimizer.state.values(), states.values(), strict=True):
        same([own["exp_avg"], own["exp_avg_sq"]], [before["exp_avg"], before["exp_avg_sq"]])


def test_a_bad_row_in_a_sparse_gradient_changes_no_table(device):
    good, bad = (nn.Parameter(torch.ones(3, 2, device=device)) for _ in range(2))
    good.grad = torch.ones_like(good)
    bad.grad = torch.ones_like(bad).to_sparse(1)
    bad.grad._indices()[0, 2] = 3
    with pytest.raises(ks.Error, match="index 3 is outside"):
        kt.optim.SGD([good, bad]).step()
    assert good.tolist() == bad.tolist() == [[1, 1]] * 3


def test_autograd_learns_that_a_step_wrote_the_table(device):
    model = twins(bag(), device)[0]
    loss = model.weight.square().sum()
    train(model, kt.optim.SGD(model.parameters()), [draw(device)])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize(
    ("dtype", "start", "lr"),
    [(torch.float16, 1, 1e-5), (torch.bfloat16, -1, 1e-4), (torch.float16, 0, 1e-8)],
)
def test_steps_below_the_last_bit_add_up_without_bias(device, dtype, start, lr):
    tables = [torch.full((64, 256), start, dtype=dtype) for _ in range(2)]
    bags = (nn.EmbeddingBag.from_pretrained(each, freeze=False, mode="sum") for each in tables)
    model = twins(Tables(*bags), device)[0]
    optimizer = kt.optim.SGD(model.parameters(), lr=lr)
    model(torch.arange(64, device=device)[:, None]).sum().backward()
    for _ in range(50):
        optimizer.step()
    first, second = (each.detach().double() - start for each in model.parameters())
    assert [first.mean().item(), second.mean().item()] == pytest.approx([-50 * lr] * 2, rel=0.04)
    assert not torch.equal(first, second)


def test_the_bits_do_not_depend_on_the_threads():
    torch.manual_seed(0)
    model, ids, threads = bag(32).bfloat16(), draw("cpu", 2048, 20), torch.get_num_threads()
    gradient, results = torch.randn(2048, 32).bfloat16(), []
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            ours = twins(model, "cpu")[0]
            optimizer = kt.optim.RowwiseAdagrad(ours.parameters())
            ours(ids).backward(gradient)
            optimizer.step()
            results.append(snapshot(ours, optimizer))
    finally:
        torch.set_num_threads(threads)
    same(*results)


def test_replicas_stay_equal_and_match_one_process(python):
    script = Path(__file__).with_name("training_rank.py")
    ranks = [python(script, rank, GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1") for rank in (0, 1)]
    try:
        for child in ranks:
            out, errors = child.communicate(timeout=240)
            assert (child.returncode, out) == (0, "rank passed\n"), errors
    finally:
        for child in ranks:
            child.kill()


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("SGD", {"momentum": 0.9}, "momentum: it is 0.9, but SGD takes none: it would move"),
        ("SGD", {"nesterov": True}, "nesterov"),
        ("SGD", {"weight_decay": 0.1}, "weight_decay"),
        ("SGD", {"differentiable": True}, "differentiable"),
        ("SGD", {"lr": -1}, "lr >= 0"),
        ("SGD", {"lr": float("inf")}, "lr"),
        ("SGD", {"lr": None}, "lr: it is None"),
        ("Adagrad", {"weight_decay": 0.1}, "AdamW and RowwiseAdagrad decay"),
        ("Adagrad", {"initial_accumulator_value": -1}, "initial_accumulator_value"),
        ("SparseAdam", {"betas": (0.9, 1)}, "0 <= beta2 < 1"),
        ("SparseAdam", {"betas": 0.9}, "betas: it is 0.9, but must be two numbers"),
        ("AdamW", {"amsgrad": True}, "amsgrad"),
        ("AdamW", {"capturable": True}, "capturable"),
    ],
)
def test_a_setting_is_refused_whenever_it_comes(device, name, settings, message):
    kind, model = getattr(kt.optim, name), twins(three_tables(), device)[0]
    first, second, third = model.parameters()
    with pytest.raises(ks.Error, match=message):
        kind([first], **settings)
    optimizer = kind([{"params": [first]}, {"params": [second]}])
    with pytest.raises(ks.Error, match=message):
        optimizer.add_param_group({"params": [third], **settings})
    assert len(optimizer.param_groups) == 2

    optimizer.param_groups[1].update(settings)
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(ks.Error, match=message):
        train(model, optimizer, [draw(device)])
    same(model.state_dict(), before)


def test_names_and_parameters_that_are_refused(device):
    table = nn.Parameter(torch.ones(2, 2, device=device))
    for given, named, message in (
        (([table], "ftrl_typo"), {}, "ftrl_typo"),
        (([table], 3), {}, "name: it is 3"),
        (([table], "sgd"), {"rate": 1}, "rate"),
        (([table], "sgd"), {"seed": -1}, "seed"),
        (([table], "sgd"), {"maximize": "yes"}, "maximize"),
        (([nn.Parameter(table.double())], "sgd"), {}, "torch.float64, but must be float32"),
        (([nn.Parameter(table.to_sparse())], "sgd"), {}, "no plain, dense parameter"),
    ):
        with pytest.raises(ks.Error, match=message):
            kt.optim.RowOptimizer(*given, **named)
