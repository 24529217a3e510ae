"""A manifest declares table formats, and one that cannot work is refused with the rule."""

import tomllib

import pytest
from manifests import HEAD, entry

from codegen import families, manifest
from codegen.errors import GeneratorError
from codegen.families.embedding_bag.declared import declaration_of, from_table
from codegen.families.embedding_bag.formats import FORMATS

I8 = {"name": "mine", "bits": 8, "code": "signed", "scale": "f32"}


def spelt(**changes):
    record = {key: value for key, value in {**I8, **changes}.items() if value is not None}
    return "{ " + ", ".join(f"{key} = {value!r}" for key, value in record.items()) + " }"


def kernels(*entries):
    return manifest.parse(HEAD + "".join(entries), families.shipped()).pack.kernels


@pytest.mark.parametrize(
    ("changes", "rule"),
    [
        ({"bits": None, "scale": None}, "the format lacks bits and scale"),
        ({"blok": 32}, "unknown format key 'blok'; did you mean 'block'"),
        ({"name": 'x"; //'}, "the format's name is"),
        ({"name": "q4_0"}, "the name of a shipped one"),
        ({"name": "any"}, "a format cannot be named 'any'"),
        ({"bits": 3}, "format mine: bits is 3, but must be 2, 4 or 8"),
        ({"code": "int8"}, "unknown code 'int8'"),
        ({"code": "e2m1"}, "e2m1 has 4 bits, but bits is 8"),
        ({"code": [-1, 1]}, "a list of values is for codes of 2 or 4 bits"),
        ({"bits": 2, "code": [-1, 0, 1]}, "code lists 3 values, but 2 bits need 4"),
        ({"bits": 2, "code": [-1, 0, 1, float("nan")]}, "code lists nan, but a value must be"),
        ({"bits": 2, "code": [-1, 0, 1, 1e9]}, r"from 2\^-16 to 2\^16 in size"),
        ({"bits": 2, "code": [-1, 0, 1, "2"]}, "code lists '2'"),
        ({"bits": 2, "code": [1, 1, 1, 1], "bias": "f16"}, "at least two different values"),
        ({"zero": 3}, "zero is for unsigned codes alone"),
        ({"bits": 4, "code": "unsigned", "zero": 16}, "zero is 16, which is no code of 4 bits"),
        ({"code": "unsigned"}, "with no bias, the codes need values both below and above 0"),
        ({"scale": "f64"}, "unknown scale 'f64'"),
        ({"bias": "e8m0"}, "unknown bias 'e8m0'"),
        ({"scale": "e8m0", "bias": "f16"}, "an e8m0 scale takes no bias"),
        ({"code": "unsigned", "zero": 9, "scale": "e8m0"}, "code 0 must be worth 0"),
        ({"block": 16}, "block is 16, but must be 32, 64 or 128"),
        ({"bits": 2, "block": 32}, "at 2 bits it needs 64 columns"),
        ({"order": "halves", "block": 32}, "order 'halves' needs a block, and codes of 4 bits"),
        ({"place": "apart"}, "unknown place 'apart'"),
        ({"rounding": "torch"}, "unknown rounding 'torch'"),
    ],
)
def test_a_record_that_cannot_work_is_refused(changes, rule):
    with pytest.raises(GeneratorError, match=rf"^entry 1 \(line 2\): .*{rule}"):
        kernels(entry(f"table = {spelt(**changes)}"))


def test_a_dim_is_whole_blocks():
    with pytest.raises(GeneratorError, match="mine packs 64 columns into a block, so dim must be"):
        kernels(entry(f"table = {spelt(block=64)}", "dim = 96"))


@pytest.mark.parametrize(
    "entries",
    [
        [entry(f"table = [{spelt()}, {spelt(bits=4)}]")],
        [entry(f"table = {spelt()}", "dim = 8"), entry(f"table = {spelt(bits=4)}", "dim = 16")],
        [
            entry(
                f"group = [{{ table = {spelt()}, dim = 8 }}, "
                f"{{ table = {spelt(bits=4)}, dim = 8 }}]"
            )
        ],
    ],
)
def test_a_name_has_one_meaning(entries):
    with pytest.raises(GeneratorError, match="two different formats are named mine"):
        kernels(*entries)


def test_so_many_formats_are_refused():
    records = ", ".join(spelt(name=f"f{number}x") for number in range(manifest.MAX_FORMATS + 1))
    with pytest.raises(GeneratorError, match="at most 128 formats"):
        kernels(entry(f"table = [{records}]", 'target = "avx2"'))


def test_a_record_has_one_spelling_which_table_files_store():
    record = {"block": 64, "scale": "F16", "code": [-1, -0.0, 0.1, 2], "bits": 2, "name": "mine"}
    text = declaration_of(from_table({**record, "place": "after", "zero": 0}))
    assert text == (
        '{ name = "mine", bits = 2, code = [-1.0, 0.0, 0.10000000149011612, 2.0], scale = "f16", '
        "block = 64 }"
    )
    assert from_table(tomllib.loads(f"table = {text}")["table"]) == from_table(record)


@pytest.mark.parametrize("name", ["fp8_rowwise", "q8_0", "q4_0", "mxfp4"])
def test_a_manifest_could_have_declared_the_shipped_ones(name):
    text = declaration_of(FORMATS[name]).replace(f'"{name}"', '"mine"')
    assert declaration_of(from_table(tomllib.loads(f"table = {text}")["table"])) == text


def test_a_declared_format_gets_a_group_kernel():
    group = kernels(entry(f"table = {spelt()}", 'target = "cuda"', "dim = 8"))[-1]
    spelling = group.family.axes[0].spelling(group.problem["group"])
    assert list(group.formats) == ["mine"]
    assert kernels(entry(f"group = {spelling}")) == (group,)
