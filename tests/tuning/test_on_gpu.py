"""All three steps, for a program that runs on a GPU."""

import tomllib

import pytest
from kinds import need_gpu

PROGRAM = """
import sys, torch, kernstamp as ks
from kernstamp import _native
for pack in sys.argv[1:]:
    ks.load_pack(pack)
torch.manual_seed(0)
table, ids = torch.randn(500, 24, device="cuda"), torch.randint(500, (300, 7), device="cuda")
pooled = ks.embedding_bag(table, ids.view(-1), bag_size=7)
assert (pooled - table[ids].sum(1)).abs().max() < 1e-5
a, x = torch.rand(99, 9, 9, device="cuda") + 9 * torch.eye(9).cuda(), torch.ones(99, 9, 1).cuda()
assert (ks.solve(a, a.sum(2, keepdim=True))[0] - x).abs().max() < 1e-5
print(_native.explain_embedding_bag(0, "f32", "i64", 24, (300, 500, 7))[0])
ids[5, 2] = 500
try:
    ks.embedding_bag(table, ids.view(-1), bag_size=7)
except ks.Error as error:
    print(error)
"""


def test_a_gpu_program_is_traced_tuned_and_packed(python, cli, tmp_path):
    need_gpu()

    def run(*packs, **environment):
        child = python("-c", PROGRAM, *packs, **environment)
        out, errors = child.communicate()
        if child.returncode:
            pytest.fail(errors)
        return out.splitlines()

    before, fault = run(KERNSTAMP_TRACE="seen.toml")
    assert before.startswith("embedding_bag.f32.i64.dany.cuda.")
    assert fault.startswith("indices: bag 5, position 37: index 500")

    entries = tomllib.loads((tmp_path / "seen.toml").read_text())["kernels"]
    assert [each["skew"] for each in entries if "skew" in each] == [0]

    report = cli("tune", "seen.toml", "--json")
    assert (report["tuned"], report["rejected"], report["failed"]) == (2, [], [])
    cli("pack", "seen.toml")
    after, same_fault = run("seen.so")
    assert after in [result["after"] for result in report["results"]]
    assert (".d24.cuda." in after, same_fault) == (True, fault)


GROUP = """
import sys, torch, kernstamp as ks
for pack in sys.argv[1:]:
    ks.load_pack(pack)
torch.manual_seed(0)
wide, narrow = torch.randn(5000, 24, device="cuda"), torch.randn(900, 12, device="cuda")
skewed = torch.multinomial(1 / torch.arange(1.0, 5001), 512 * 16, replacement=True).cuda()
even = torch.randint(900, (512,), device="cuda")
lengths = torch.tensor([16] * 512 + [1] * 512, device="cuda")
pooled = ks.EmbeddingGroup([wide, narrow])(torch.cat([skewed, even]), lengths=lengths)
expected = torch.cat([wide[skewed].view(512, 16, 24).sum(1), narrow[even]], 1)
assert (pooled - expected).abs().max() < 1e-4
"""


def test_a_group_is_traced_tuned_and_packed(python, cli, tmp_path):
    need_gpu()

    def trace(name, *packs):
        child = python("-c", GROUP, *packs, KERNSTAMP_TRACE=name)
        errors = child.communicate()[1]
        assert child.returncode == 0, errors
        return tomllib.loads((tmp_path / name).read_text())["kernels"]

    planned, called = trace("seen.toml")
    assert (planned["fell_back"], called["typical"]) == (True, {"batch": 512})
    assert called["group"] == [
        {"table": "f32", "dim": 24, "rows": 5000, "length": 16, "skew": 1},
        {"table": "f32", "dim": 12, "rows": 900, "length": 1, "skew": 0},
    ]

    report = cli("tune", "seen.toml", "--json")
    assert (report["tuned"], report["rejected"], report["failed"]) == (1, [], [])
    cli("pack", "seen.toml")
    assert [each["group"] for each in trace("seen.toml", "seen.so")] == [
        planned["group"],
        called["group"],
    ]
    assert ["fell_back" in each for each in trace("again.toml", "seen.so")] == [False, False]
