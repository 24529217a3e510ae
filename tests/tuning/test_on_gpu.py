"""All three steps, for a program that runs on a GPU."""

import pytest
from kinds import need_gpu

PROGRAM = """
import sys, torch, kernstamp as ks
from kernstamp import _native
for pack in sys.argv[1:]:
    ks.load_pack(pack)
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

    report = cli("tune", "seen.toml", "--json")
    assert (report["tuned"], report["rejected"], report["failed"]) == (2, [], [])
    cli("pack", "seen.toml")
    after, same_fault = run("seen.so")
    assert after in [result["after"] for result in report["results"]]
    assert (".d24.cuda." in after, same_fault) == (True, fault)
