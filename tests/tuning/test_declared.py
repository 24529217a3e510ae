"""Declared families are tuned and packed outside the checkout."""

import shutil

import pytest
from kernstamp import _machine
from kernstamp._tuner.candidates import Candidates
from kernstamp._tuner.timer import Limits, Timer
from kernstamp.codegen import loader, manifest
from kernstamp.codegen.model import Sizes
from lib.setup import ROOT
from manifests import HEAD, edit
from projects import example


def printed_by(child):
    out, errors = child.communicate()
    assert child.returncode == 0, errors
    return out


def timer_for(folder, entry, tmp_path):
    """Gives a timer, and the names of all of the entry's kernels."""
    with loader.load([folder]) as catalogue:
        kernels = manifest.parse(f"{HEAD}[[kernels]]\n{entry}", catalogue.families).pack.kernels
    candidates = Candidates(kernels[0], catalogue.folders)
    timer = Timer(tmp_path, candidates, catalogue.folders, Limits(), print)
    timer.build(names := [candidates.add(kernel) for kernel in kernels])
    return timer, names


def test_the_ntt_is_tuned_for_any_size_and_called_from_python(cli, python, tmp_path):
    project, target = example("ntt", tmp_path), list(_machine.models())[-1]  # the best here
    entry = f'[[kernels]]\nfamily = "ntt"\ntarget = "{target}"\ntypical.batch = 4\n'
    (tmp_path / "kernels.toml").write_text(HEAD + entry)
    report = cli("tune", "kernels.toml", "--family-dir", project, "--json")
    assert (report["tuned"], report["rejected"], report["skipped"]) == (1, [], [])
    assert report["results"][0]["after"].startswith(f"ntt.pany.nany.{target}.")
    cli("pack", "kernels.toml", "--family-dir", project)
    assert printed_by(python(project / "multiply.py")) == "[ 4 13 28 27 18]\n"


def test_each_operation_is_verified_and_arrays_are_restored(tmp_path):
    """Halving an array twice is a fault, so timing passes only if each call gets it back."""
    family = shutil.copytree(ROOT / "tests/family/blend", tmp_path / "blend")
    edit(family / "cpu.cc.j2", "- 2 * i;", "- {{ 2 * way }} * i;")
    workload = """
        #include <kernstamp/family/workload.h>
        #include "blend/family.h"
        void kernstamp::family::workload(Job& job) {
          const auto make = [&](const Options& with) {
            return plan<BlendFamily>(job.context(), {"f32", job.number("seed"), 5}, with);
          };
          job.measure(make, BlendFamily::Halve{job.in_place(std::vector<std::uint64_t>(64, 6))});
          job.verify(make, BlendFamily::CountUp{job.output<std::uint64_t>(8)});
          job.verify(make, BlendFamily::Mirror{job.input(job.random<float>(5)), 2, 0,
              job.output<float>(5), job.output<double>(1), 1, 1});
        }"""
    (family / "workload.cc").write_text(workload)
    entry = 'family = "blend"\ntarget = "scalar"\nschedule.scalar.way = [1, 2]'
    timer, (right, wrong) = timer_for(family, entry, tmp_path)
    assert list(timer.time([right, wrong], Sizes(), {}, 2)) == [right]
    assert "in the workload's operation 2" in timer.rejected[wrong]

    edit(family / "workload.cc", "job.verify(make, BlendFamily::CountUp", "// ")
    timer, names = timer_for(family, entry, tmp_path)
    with pytest.raises(ValueError, match="never verifies the operation count_up"):
        timer.time(names, Sizes(), {}, 2)


def test_the_printed_workload_verifies_every_operation(tmp_path):
    family = shutil.copytree(ROOT / "tests/family/blend", tmp_path / "blend")
    edit(family / "cpu.cc.j2", "call.words[i] /= 2;", "call.words[i] /= {{ 2 * way }};")
    for name in ("cpu.cc.j2", "reference.cc"):  # Random words may be odd.
        edit(family / name, "call.words[i] % 2 != 0", "false")
    entry = 'family = "blend"\ntype = "f64"\ntarget = "scalar"\nschedule.scalar.way = [1, 2]'
    timer, (right, wrong) = timer_for(family, entry, tmp_path)
    assert list(timer.time([right, wrong], Sizes(4), {}, 2)) == [right]
    assert "in the workload's operation 3" in timer.rejected[wrong]


def test_a_later_pack_replaces_a_family_that_has_changed(cli, python, tmp_path):
    family = shutil.copytree(ROOT / "examples/new_family/row_norm", tmp_path / "row_norm")
    path = tmp_path / "m.toml"

    def pack(dim, name):
        path.write_text(f'{HEAD}[[kernels]]\nfamily = "row_norm"\ntarget = "scalar"\ndim = {dim}')
        cli("pack", path, "--family-dir", family, "--out", name)

    pack(2, "two.so")
    pack(3, "three.so")
    edit(family / "family.py", 'Out("y"', 'Out("z", "i32", 1), Out("y"')
    pack(4, "changed.so")
    program = """if True:
        import kernstamp as ks
        choices = lambda: [ks.family("row_norm").explain(dim=n)["choice"][0] for n in (2, 3, 4)]
        ks.load_pack("two.so")
        ks.load_pack("three.so")
        print(*choices())
        earlier = ks.family("row_norm")
        ks.load_pack("changed.so")
        print(*choices(), len(ks.family("row_norm")([[3, 4]])))
        try:
            earlier([[3, 4]])
        except ks.Error as error:
            print(error)
        """
    # A cache that cannot be made must not stop a pack from loading.
    first, second, error = printed_by(python("-c", program, XDG_CACHE_HOME=str(path))).splitlines()
    assert (first, second) == ("s s r", "r r s 2")
    assert error.startswith("a later pack has changed the family 'row_norm'")
