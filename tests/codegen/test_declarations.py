"""A family that declares its operations, with one thing changed."""

import re
import shutil

import pytest
from lib.setup import ROOT
from manifests import HEAD, edit, snapshot
from projects import INCLUDES, run

from codegen import cpp_text

MANIFEST = HEAD + '[[kernels]]\nfamily = "blend"\n'


@pytest.fixture
def family(tmp_path):
    return shutil.copytree(ROOT / "tests/family/blend", tmp_path / 'a "quoted" é/blend')


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"count_up"', '"new"', "an operation cannot be named 'new'"),
        ('"count_up"', '"setup"', "an operation cannot be named 'setup'"),
        ('"count_up"', '"halve"', "two of the operations are named 'halve'"),
        ('Scalar("alpha"', 'Scalar("lambda"', "operation mirror: a scalar of f64 cannot be named"),
        ('Scalar("alpha"', 'Scalar("a;b"', "is 'a;b', but must be like row_norm"),
        ('Scalar("alpha"', 'Scalar("dim"', "'dim' is both an axis and a scalar of f64"),
        ('Scalar("alpha"', 'Scalar("x"', "two of its arguments are named 'x'"),
        ('"alpha", "f64"', '"alpha", "double"', "alpha: unknown element 'double'"),
        ('"i32", -1', '"u32", -1', "shift: the default -1 is no u32"),
        ('"i32", -1', '"f32", "1"', "shift: the default '1' is no f32"),
        (
            'InOut("words", "u64"',
            'InOut("words", "u32"',
            "both an array of u64 and an array of u32",
        ),
        ('InOut("words"', 'In("words"', "operation halve: it needs an Out or an InOut"),
        ('"totals", "f64", "batch", "rows"', '"totals", "f64"', "totals must have 1 to 8 lengths"),
        ('"totals", "f64", "batch"', '"totals", "f64", "n + 1"', "'n + 1', but must be like"),
        ('"totals", "f64", "batch"', '"totals", "f64", "padded"', "both state and a dimension"),
        ('"totals", "f64", "batch"', '"totals", "f64", -1', "a dimension is -1"),
        ('"totals", "f64"', '"totals", "dim"', "the words of the axis dim must be among f16"),
        ('Scalar("alpha", "f64")', '"alpha"', "its arguments must be a tuple of In, Out"),
        ('("f32", "f64"))', '("f32", "f64"), (1,))', "it has words or numbers, not both"),
        ("range(2**64)", "range(2**64 + 1)", "axis seed: its numbers must be below 2^64"),
        ('Table("offsets"', 'Out("offsets"', "state must be a tuple of Table or Scalar"),
        ('"odd", "words"', '"odd", "word"', "fault odd: unknown argument 'word'; did you mean"),
        ("word {position} is {value}", "a word", "its sentence must have 1 to 4 numbers"),
        ("{position} is {value}", "{position} is {}", "a number of fault odd is ''"),
        ("    faults = (", "    tolerance = -1\n    faults = (", "tolerance is -1"),
    ],
)
def test_a_mistake_in_a_declaration_is_named(family, generate, tmp_path, old, new, message):
    edit(family / "family.py", old, new)
    done = generate(MANIFEST, "--family-dir", family)
    assert (done.returncode, "blend/family.py: " in done.stderr) == (2, True)
    assert message in done.stderr
    assert not (tmp_path / "out").exists()


def test_the_files_of_a_declared_family(family, generate):
    edit(family / "cpu.cc.j2", "export(kernel)", 'export(kernel, "mirror")')
    assert (
        "define mirror and count_up and halve" in generate(MANIFEST, "--family-dir", family).stderr
    )
    (family / "reference.cc").rename(family / "call.h")
    assert "call.h is printed from" in generate(MANIFEST, "--family-dir", family).stderr
    (family / "call.h").unlink()
    assert "blend/reference.cc" in generate(MANIFEST, "--family-dir", family).stderr


@pytest.mark.parametrize("seed", [2**64 - 1, f'"{2**64 - 1}"'])
def test_an_axis_has_64_bits(family, generate, tmp_path, seed):
    generate(f"{MANIFEST}seed = {seed}", "--family-dir", family)
    assert f"blend/f32_s{2**64 - 1}_dany_cuda.cu" in snapshot(tmp_path / "out")


def test_the_reference_has_cases_too(family, generate, tmp_path):
    generate(MANIFEST, "--family-dir", family)
    assert (tmp_path / "out/blend/cases.cc").read_text().count('"blend.reference.scalar"') == 1


def compiler_errors(family, generate, tmp_path):
    """Gives each one's file, line and first word, as a build would."""
    generate(MANIFEST, "--family-dir", family, "--list-files=files")
    (source,) = tmp_path.glob("out/blend/*scalar*.cc")
    compiler = ["c++", "-std=c++20", "-fsyntax-only", *INCLUDES, f"-I{tmp_path / 'out'}"]
    return re.findall(r"(.*):(\d+):\d+: error: .(\w+)", run(*compiler, source, check=False))


def test_a_compiler_names_the_templates_line_in_a_build_alone(family, generate, tmp_path):
    (family / "parts.j2").write_text(
        (family / "parts.j2").read_text()
        + "{% macro bad() %}\n\nint m = in_macro;\n{% endmacro %}\n"
    )
    lines = """{% from "parts.j2" import bad %}
        {% for i in range(3) %}
        int a{{ i }} = {{ "in_loop" if i == 2 else i }};
        {% endfor %}
        {# A comment
           of two lines. #}
        #define SUM \\
        {% for i in range(3) %}
          + {{ i }} \\
        {% endfor %}

        static_assert(SUM == 3);
        /* {% for i in range(3) %}
        {{ i }}
        {% endfor %} */
        {{ "int" }} b = after_comment;
        #if 0
        {% for i in range(3) %}
        {{ i }}
        {% endfor %}
        #endif
        int c = after_branch;
        {{ bad() }}
        int d = last;
        """
    (family / "cpu.cc.j2").write_text(lines + (family / "cpu.cc.j2").read_text())
    generate(MANIFEST, "--family-dir", family)
    assert not any(b"#line" in text for text in snapshot(tmp_path / "out").values())

    template = str(family / "cpu.cc.j2")
    assert compiler_errors(family, generate, tmp_path) == [
        (template, "3", "in_loop"),
        (template, "16", "after_comment"),
        (template, "22", "after_branch"),
        (str(family / "parts.j2"), "5", "in_macro"),
        (template, "24", "last"),
    ]


def test_launches_take_their_kernels_name(family, generate, tmp_path):
    generate(MANIFEST, "--family-dir", family)
    text = (tmp_path / "out/blend/f32_sany_dany_cuda.cu").read_text()
    launches = re.findall(r"__global__ void blend_f32_sany_dany_cuda_(\w+)", text)
    assert launches == ["stage", "finish", "each_word"]


@pytest.mark.parametrize(
    "text",
    [
        '__global__ void F() { g("f", \'"\', ff); } launch(on, F, 1); // f',
        "__global__ void __launch_bounds__(2 * (4)) F(int); F<<<1, 1>>>(0); load(F<2>);",
        "#include <f/f.h>\n__global__ void F(Call c) { c.f; f(c.x); L::f(1); }",
        "__device__ float f(float); __global__ void F() { f(1); }",
        "__global__ void F() { float F = 1; use(F); }",
        "__global__ void f() { auto f = [] {}; f(); }",
        "struct S { int f; }; __global__ void f(S s) { s.f; }",
        "namespace n { __global__ void f(); } launch(on, n::f);",
        "launch(on, f, 1);",
    ],
)
def test_a_launch_is_renamed_only_where_that_is_safe(text):
    """F stands where the name must change."""
    assert cpp_text.with_launch_renamed(text.replace("F", "f"), "f", "k") == text.replace("F", "k")


def test_an_operation_may_share_its_name_and_a_template_compute_with_text(
    family, generate, tmp_path
):
    lines = """{% macro key() %}f32{% endmacro %}
        {% set four %}4{% endset %}
        static {{ {"f32": "float"}[key()] }} halve(float x) { return x / {{ 8 // four | int }}; }
        float {{ key() | upper }} = halve(missing);
        """
    (family / "cpu.cc.j2").write_text(lines + (family / "cpu.cc.j2").read_text())
    assert compiler_errors(family, generate, tmp_path) == [
        (str(family / "cpu.cc.j2"), "4", "missing")
    ]


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        (
            "family.py",
            'Scalar("alpha", "f64"),',
            'Scratch("spare", "u8", 1), Scalar("alpha", "f64"),',
        ),
        ("../common.hpp", "1", "2"),
        ("reference.cc", "k % 8", "k % 9"),
    ],
)
def test_the_digest_follows_the_structs_and_the_reference(
    family, generate, tmp_path, file, old, new
):
    def digest():
        generate(MANIFEST, "--family-dir", family, "--list-files=files")
        return re.findall(
            r'"(\w{16})", make_plan', (tmp_path / "out/blend/declaration.cc").read_text()
        )

    edit(family / "family.py", 'Scalar("shift"', 'Scratch("spare", "u8", 1), Scalar("shift"')
    edit(family / "reference.cc", "<cmath>", '"common.hpp"')
    (family.parent / "common.hpp").write_text("// 1")
    before = digest()
    edit(family / "cpu.cc.j2", "static void halve", "static inline void halve")
    assert digest() == before
    if file == "family.py":  # Only the order of the Call's members changes.
        edit(family / file, 'Scratch("spare", "u8", 1), ', "")
    edit(family / file, old, new)
    assert digest() != before
