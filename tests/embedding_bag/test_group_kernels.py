"""Which group kernels a manifest makes, and which bodies they have."""

import re

import pytest
from manifests import HEAD, entry

from codegen import GeneratorError, families, manifest
from codegen.render import render

CUDA = 'target = "cuda"'


def pack_of(*entries):
    return manifest.parse(HEAD + "".join(entries), families.shipped()).pack


def group(*tables, more=""):
    return entry(f"group = [{', '.join(f'{{ {table} }}' for table in tables)}]", more)


def bodies_in(pack):
    """Lists the formats and dims in each file that has `group` in its name."""
    texts = [text for path, text in render(pack).items() if "group" in path]
    return [set(re.findall(r"// (\w+), (?:dim (\d+)|any dim):", text)) for text in texts]


def test_a_pack_has_a_body_for_each_format_and_dim_and_an_any_size_one():
    pack = pack_of(
        entry(CUDA, 'table = "f16"', "dim = [24, 40]"), entry(CUDA, 'table = "f32"', "dim = 6")
    )
    expected = {("f16", "24"), ("f16", "40"), ("f16", ""), ("f32", "6"), ("f32", "")}
    assert bodies_in(pack) == [expected]


def test_a_format_with_no_kernels_of_its_own_gets_bodies_from_the_one_that_serves_it():
    (bodies,) = bodies_in(pack_of(entry(CUDA, 'table = "u4_rowwise"', "dim = 8")))
    assert {name for name, dim in bodies if dim == "8"} == {"u4_rowwise", "u4_scale_first"}


def test_a_pack_for_the_cpu_alone_has_no_group_kernel():
    assert bodies_in(pack_of(entry('target = "avx2"', "dim = 8"))) == []


def test_a_group_entry_makes_just_its_own_kernel():
    pack = pack_of(group('table = "u8_scale_first", dim = 24', "dim = 12, rows = 9, skew = 1.1"))
    assert len(pack.kernels) == 1
    assert bodies_in(pack) == [
        {("u8_scale_first", "24"), ("u8_scale_first", ""), ("f32", "12"), ("f32", "")}
    ]


def test_groups_of_the_same_shapes_share_a_kernel():
    one, other = group("dim = 4", "dim = 8"), group("dim = 8, rows = 5", "dim = 4", "dim = 8")
    assert len(pack_of(one, other).kernels) == 1
    assert len(pack_of(one, group("dim = 4")).kernels) == 2


def test_a_tuned_group_takes_the_place_of_the_one_that_its_tables_imply():
    tuned = group("dim = 4", more="schedule.cuda = { warps = 28 }")
    names = [kernel.name for kernel in pack_of(entry(CUDA, "dim = 4"), tuned).kernels]
    assert [name.rpartition(".")[2] for name in names if "group" in name] == ["c8u8w28s32"]


def test_a_named_dim_gets_the_widest_slice_that_divides_it():
    pack = pack_of(group('table = "f16", dim = 6', 'table = "f16", dim = 24'))
    text = render(pack)[pack.kernels[0].path]
    assert "f16, dim 6: F16Bytes4\n" in text
    assert "f16, dim 24: F16Bytes16\n" in text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (entry("group = []"), "group must be a list of one or more tables"),
        (entry("group = [4]"), "group must be a list of one or more tables"),
        (group("rows = 4"), "table 1 of its group: it needs a dim"),
        (group("dim = 4", "dim = 0"), "table 2 of its group: dim is 0, but must be"),
        (group("dim = 4, row = 1"), "unknown key 'row'; did you mean 'rows'?"),
        (group('dim = 4, table = "f8"'), "unknown table 'f8'"),
        (group('dim = 3, table = "u4_rowwise"'), "dim must be a multiple of 2, and 3 is not"),
        (group("dim = 4, skew = nan"), "skew is nan, but must be a number from 0 to 4"),
        (group("dim = 4, length = -1"), "length is -1, but must be a number from 0"),
        (group("dim = 4", more="dim = 4"), "with a group, dim belongs in each of its tables"),
        (group("dim = 4", more='target = "avx2"'), "unknown target 'avx2'"),
        (entry("groups = []"), "unknown key 'groups'; did you mean 'group'?"),
        (entry("skew = true"), "skew is true, but must be a number from 0 to 4"),
    ],
)
def test_a_bad_entry_is_refused_with_its_place(text, message):
    with pytest.raises(GeneratorError, match=rf"entry 1 \(line \d+\): .*{re.escape(message)}"):
        pack_of(text)
