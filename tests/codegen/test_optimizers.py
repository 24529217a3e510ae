"""An optimiser that a manifest declares is checked, and its text never becomes code of its own."""

import ast
import codecs
import json
import re

import pytest
from lib.setup import ROOT
from manifests import HEAD, snapshot

from codegen import families, manifest
from codegen.errors import GeneratorError
from codegen.families.training.optimizers import SHIPPED
from codegen.render import render

ENTRY = '[[kernels]]\nfamily = "training"\ntarget = "scalar"\n'
FTRL = (ROOT / "examples/ftrl/kernels.toml").read_text()


def declared(update="w -= lr * g", **fields):
    """The fields are TOML, and None leaves one out."""
    own = {
        "name": '"mine"',
        "hyperparameters": "{ lr = 0.1 }",
        "state": '{ m = "element", r = "row" }',
        "update": json.dumps(update, ensure_ascii=False) if isinstance(update, str) else update,
        **fields,
    }
    lines = (f"optimizer.{key} = {value}\n" for key, value in own.items() if value is not None)
    return ENTRY + "".join(lines)


def pack_of(*entries):
    return manifest.parse(HEAD + "".join(entries), families.shipped()).pack


def names_with(prefix, count, value):
    return "{ " + ", ".join(f"{prefix}{number} = {value}" for number in range(count)) + " }"


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"states": "{}"}, "unknown optimizer key 'states'; did you mean 'state'"),
        ({"name": None, "update": None}, "the optimizer lacks name and update"),
        ({"name": '"My-Own"'}, "the optimizer's name is 'My-Own', but must be like"),
        ({"name": 3}, "the optimizer's name is 3"),
        ({"name": '"none"'}, "an optimizer cannot be named 'none'"),
        ({"name": '"any"'}, "an optimizer cannot be named 'any'"),
        ({"name": '"cuda"'}, "an optimizer cannot be named 'cuda'"),
        ({"name": '"sgd"'}, "optimizer sgd: that is the name of a shipped one"),
        ({"hyperparameters": '["lr"]'}, "mine: hyperparameters is a list, but must be a table"),
        ({"hyperparameters": names_with("h", 17, 0)}, "has 17 names, and the limit is 16"),
        ({"hyperparameters": '{ "a\\"" = 1 }'}, "a name in hyperparameters is 'a\"'"),
        ({"hyperparameters": "{ g = 1 }"}, "the name 'g' is taken"),
        ({"hyperparameters": "{ m = 1 }"}, "the name 'm' is taken"),
        ({"hyperparameters": "{ lr = inf }"}, "hyperparameters.lr is inf, but must be a finite"),
        ({"hyperparameters": "{ lr = true }"}, "hyperparameters.lr is true"),
        ({"hyperparameters": '{ lr = "1" }'}, "hyperparameters.lr is '1'"),
        ({"hyperparameters": f"{{ lr = {10**400} }}"}, "lr is a number past 64 bits"),
        ({"state": names_with("s", 5, '"row"')}, "state has 5 names, and the limit is 4"),
        ({"state": '{ m = "column" }'}, 'state.m is \'column\', but must be "element" or "row"'),
        ({"update": 1}, "update is 1, but must be text"),
        ({"update": "w = g" + " " * 4092}, "update has 4097 characters, and the limit is 4096"),
    ],
)
def test_a_mistake_in_a_declaration_is_named(fields, message):
    with pytest.raises(GeneratorError, match=rf"^entry 1 \(line 2\): .*{re.escape(message)}"):
        pack_of(declared(**fields))


NO_STATEMENT = "line 1 of its update must assign to a name, or assert comparisons"
NO_ARITHMETIC = "is not made of numbers, names, + - * / **, and the functions sqrt"
MISTAKES = [
    ("m += g", "its update never assigns to w"),
    ("", "its update never assigns to w"),
    ("m += g\nw -= (g", "line 2 of its update: '(' was never closed"),
    ("w = g\0", "its update"),
    ("w = " + "-" * 70 + "g", "line 1 of its update is nested more than 64 deep"),
    ("w = " + "-" * 4000 + "g", "nested"),
    ("w = " + "(" * 2000 + "g" + ")" * 2000, "nested"),
    *[
        (text, NO_STATEMENT)
        for text in (
            "import os",
            "w[0] = 1",
            "w = m = g",
            "w, m = g, g",
            "if lr > 0: w = g",
            "assert lr",
            "assert lr > 0, 'why'",
            "assert lr > 0 or t > 1",
        )
    ],
    *[
        (f"w = {text}", NO_ARITHMETIC)
        for text in ("'g'", "True", "1j", "g.T", "g % 2", "g > 0", "+g", "max(g, b=1)", "[g]")
    ],
    ("w = exec('1')", "unknown function 'exec'"),
    ("\nw -= rl * g", "line 2 of its update: unknown name 'rl'"),
    ("x += g", "unknown name 'x'"),
    ("X = g", "the name is 'X', but must be like"),
    ("é = g", "the name is 'é', but must be like"),
    ("lr *= 2", "lr cannot be changed"),
    ("t = 1", "t cannot be changed"),
    ("r += g * g", "r has one value a row, so it needs a sum() or a mean()"),
    ("assert g > 0", "an assert may use only hyperparameters and t"),
    ("assert lr != 0", "a comparison must be one of < <= > >= =="),
    ("w = 1e39", "float32 cannot hold '1e+39'"),
    ("w = 1e-39", "float32 cannot hold '1e-39'"),
    ("w = 0x" + "f" * 4000, "float32 cannot hold a very long number"),
    ("w = g**3", "only hyperparameters and t may have another power than 2"),
    ("w = lr**r", "only hyperparameters and t may have another power than 2"),
    ("w = min(g)", "min() takes 2, and has 1"),
    ("w = where(g, 1, 0)", "where() begins with one comparison"),
    ("w = where(0 < g < 1, 1, 0)", "where() begins with one comparison"),
    ("w -= mean(g)\n" * 5, "its update uses 5 sums or means, and the limit is 4"),
    (
        "".join(f"w += lr * {number} * g\n" for number in range(25)),
        "its update uses 25 values that depend on no row, and the limit is 24",
    ),
]


@pytest.mark.parametrize(("update", "message"), MISTAKES, ids=[own[:24] for own, _ in MISTAKES])
def test_a_mistake_in_an_update_is_named(update, message):
    with pytest.raises(GeneratorError, match=f"optimizer mine: .*{re.escape(message)}"):
        pack_of(declared(update))


def test_an_unknown_name_lists_the_shipped_ones():
    with pytest.raises(GeneratorError, match=r"unknown optimizer 'lion'.*rowwise_adagrad"):
        pack_of(ENTRY + 'optimizer = "lion"')


def test_a_repeat_is_made_once_and_two_of_one_name_are_refused():
    assert pack_of(declared(), declared()).kernels == pack_of(declared()).kernels
    for other in (declared("w += lr * g"), declared(hyperparameters="{ lr = 0.2 }")):
        with pytest.raises(GeneratorError, match=r"^entry 2 .*two different kernels"):
            pack_of(declared(), other)


COMMENT = '# */ PLANTED {{ 6 * 7 }} {% raw %} "\\ ??/ \x7f é \U0001f600 \\'


def test_a_comment_reaches_only_the_literal_that_a_trace_prints():
    text = declared(f"{COMMENT}\nw -= lr * g  {COMMENT}").replace("\x7f", "\\u007f")
    plain, files = render(pack_of(declared("\nw -= lr * g"))), render(pack := pack_of(text))
    assert [path for path in files if files[path] != plain[path]] == ["training/table.cc"]
    literal = r'"(?:[^"\\\n]|\\.)*"'
    tables = [own["training/table.cc"] for own in (files, plain)]
    assert re.sub(literal, "", tables[0]) == re.sub(literal, "", tables[1])

    (planted,) = [each for each in re.findall(literal, tables[0]) if "PLANTED" in each]
    (kernel,) = pack.kernels
    spelling = kernel.family.axes[0].spelling(kernel.problem["optimizer"])
    assert spelling.encode() in ast.literal_eval("b" + planted.replace("\\?", "?"))


def test_names_that_mean_something_in_cpp_are_numbered():
    update = "int = g * float\nrow = int + state\nw -= row"
    own = declared(update, hyperparameters="{ float = 1 }", state='{ state = "row" }')
    (text,) = [text for path, text in render(pack_of(own)).items() if "mine" in str(path)]
    assert re.search(r"const double float_\d+ = given\[0\];", text)
    assert re.search(r"const Vector int_\d+ = .*\n.*const Vector row_\d+ = .*row\.state_\d+", text)


@pytest.mark.parametrize(
    "entry",
    [
        FTRL.removeprefix(HEAD),
        declared(f"  w -= g  {COMMENT}\n\n  w *= 2\t\n", hyperparameters=None, state=None).replace(
            "\x7f", "\\u007f"
        ),
        declared(hyperparameters="{ z = -0.0, lr = 1e-300, big = 9007199254740992 }"),
    ],
    ids=["ftrl", "comment", "numbers"],
)
def test_its_spelling_is_one_line_that_reads_back_the_same(entry):
    kernel = pack_of(entry).kernels[0]
    (axis,), value = kernel.family.axes, kernel.problem["optimizer"]
    spelling = axis.spelling(value)
    again = pack_of(f"{ENTRY}optimizer = {spelling}").kernels[0].problem["optimizer"]
    assert (again.record, axis.spelling(again)) == (value.record, spelling)
    assert "\n" not in spelling


@pytest.mark.parametrize("name", SHIPPED)
def test_a_shipped_optimiser_is_only_a_declaration(name):
    own = SHIPPED[name]
    numbers, state = (
        "{ " + ", ".join(f"{key} = {value!r}" for key, value in table.items()) + " }"
        for table in (own.hyperparameters, own.state)
    )
    copied = pack_of(declared(own.update, hyperparameters=numbers, state=state)).kernels[0]
    shipped = pack_of(f'{ENTRY}optimizer = "{name}"').kernels[0]
    assert copied.family.constants(copied)["rule"] == shipped.family.constants(shipped)["rule"]


def test_a_manifest_from_windows_gives_the_same_files(generate, tmp_path):
    assert generate(FTRL).returncode == 0
    assert any("ftrl_cuda" in path for path in snapshot(tmp_path / "out"))
    done = generate(codecs.BOM_UTF8 + FTRL.replace("\n", "\r\n").encode(), "--check")
    assert done.returncode == 0, done.stderr
