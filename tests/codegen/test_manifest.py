import codecs
import random

import pytest
from manifests import HEAD, entry

from codegen import families, manifest, toml_text
from codegen.errors import GeneratorError
from codegen.render import render


@pytest.fixture
def load(tmp_path):
    def run(text):
        path = tmp_path / "m.toml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return manifest.load(path, families.shipped())

    return run


def names(pack):
    return [kernel.name for kernel in pack.kernels]


def test_lists_multiply_and_a_value_is_a_list_of_one(load):
    lines = ['target = "avx2"', 'table = ["f16", "u8"]', 'index = "i32"', "dim = 5"]
    pack = load(HEAD + entry(*lines, "schedule.avx2 = { prefetch = [0, 9], tile = 4 }"))
    assert names(pack) == [
        f"embedding_bag.{table}.i32.d5.avx2.p{prefetch}t4"
        for table in ("f16", "u8")
        for prefetch in (0, 9)
    ]


def test_omitted_axes_take_their_defaults(load):
    *single, group = names(load(HEAD + entry()))
    assert group.startswith("embedding_bag.group_")
    assert [name.rpartition(".")[0] for name in single] == [
        f"embedding_bag.f32.{index}.dany.{target}"
        for target in ("avx2", "avx512", "neon", "cuda")
        for index in ("i32", "i64")
    ]


def test_a_repeat_is_made_once(load):
    once = load(HEAD + entry("dim = 8"))
    assert names(load(HEAD + entry("dim = [8, 8]") + entry("dim = 8"))) == names(once)


PLAIN = HEAD + entry('target = "avx2"', 'table = "bf16"', 'dim = [24, "any"]')


@pytest.mark.parametrize(
    "text",
    [
        codecs.BOM_UTF8 + PLAIN.encode(),
        PLAIN.replace("\n", "\r\n"),
        PLAIN.encode("utf-16"),
        PLAIN.replace("avx2", "AVX2").replace("bf16", " BF16").replace("any", "Any"),
        PLAIN.replace("embedding_bag", "Embedding_Bag").replace("24", '"24"'),
    ],
)
def test_other_spellings_give_the_same_files(load, text):
    assert render(load(text)) == render(load(PLAIN))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("dims = 8", "unknown key 'dims'; did you mean 'dim'?"),
        ("Table = 'f32'", "unknown key 'Table'; did you mean 'table'?"),
        ("table = 'u8_rowise'", "unknown table 'u8_rowise'; did you mean 'u8_rowwise'?"),
        ("target = 'avx'", "did you mean 'avx2'?"),
        ("target = 'cpu'", "unknown target 'cpu'; The choices"),
        ("table = 'u4_scale_first'", "that of 'u4_rowwise' serves it"),
        ("fallbacks = true", "fallbacks belongs above the first [[kernels]]"),
        ("index = 32", "index is 32, but must be 'i32' or 'i64'"),
        ("schedule.avx = {}", "unknown schedule target 'avx'; did you mean 'avx2'?"),
        ("schedule.avx2.prefech = 1", "did you mean 'prefetch'?"),
        ("schedule.avx2.tile = 5", "tile is 5, but must be 4, 8, 12, 16 or 'auto'"),
        ("schedule = 3", "schedule is 3, but must be a table"),
        ("prefetch = 3", "prefetch belongs in schedule.avx2"),
        ("target = 'cuda'\nschedule.avx2 = {}", "a schedule for avx2, which is not among"),
        ("table = 'u2_rowwise'\ndim = 6", "dim must be a multiple of 4, and 6 is not"),
        ("dim = []", "dim is an empty list"),
        ("dim = 0", "dim is 0, but must be a whole number from 1 to 65536 or 'any'"),
        ("dim = 65537", "from 1 to 65536"),
        ("dim = true", "dim is true"),
        ("dim = 8.0", "dim is 8.0"),
        ("dim = [[8]]", "dim is a list"),
        ("dim = 0x" + "f" * 9000, "a number past 64 bits"),
        (f"dim = {list(range(1, 60001))}", "the limit is 8192"),
    ],
    ids=lambda value: value[:30],
)
def test_an_error_names_the_file_the_entry_and_the_cause(load, line, message):
    with pytest.raises(GeneratorError) as caught:
        load(HEAD + entry() + entry(line))
    assert "m.toml: entry 2 (line 4): " in str(caught.value)
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "must begin with: version = 1"),
        ("version = '1'", "version is '1', but"),
        ("version =\u00a01", "that line has a no-break space"),
        ("version = 2\nnew = 1", "version is 2, but this kernstamp reads 1"),
        (HEAD + "[[kernel]]", "did you mean 'kernels'?"),
        (HEAD + "[kernels]", "in double brackets"),
        (HEAD + "[[kernels]]", "it needs a family"),
        (HEAD + "[[kernels]]\nfamly = 'x'", "did you mean 'family'?"),
        (HEAD + "[[kernels]]\nfamily = 'embeddingbag'", "did you mean 'embedding_bag'?"),
        (HEAD + "[[kernels]]\nfamily = 'row_norm'", "of your own needs --family-dir"),
        (HEAD + "[[kernels]]\nfamily = 'solve'\ntype = 'c64'", "'c64' has no kernel of its own"),
        (HEAD + "name = 'a */ b'", "the pack's name is 'a */ b'"),
        (HEAD + "dim = = 3", "line 2"),
        (HEAD + "a = " + "[" * 5000, "line 2: lists or tables are nested too deeply"),
        (HEAD + "a = " + "{a = " * 17 + "1" + "}" * 17, "nested too deeply; the limit is 16"),
        (HEAD + "a." * 20000 + "a = 1", "line 2: a dotted key has too many parts; the limit is 16"),
        (HEAD + "[" + "'#=' . " * 16 + "a]", "too many parts"),
        (HEAD + 'b = { c = """\n\\""""", ' + '"\\"".' * 16 + "a = 1 }", "line 3: a dotted key"),
        (HEAD + "a." * 15 + "a = 1.5", "unknown key 'a'"),
        (HEAD + entry(f"dim = {list(range(1, 101))}") * 200, "repeats, it brings the manifest to"),
        (HEAD.encode() + b"# caf\xe9", "line 2 is not UTF-8"),
        ("#" * (toml_text.MAX_BYTES + 1), "at most 1048576 bytes"),
    ],
    ids=lambda value: str(value[:30]),
)
def test_a_bad_document(load, text, message):
    with pytest.raises(GeneratorError) as caught:
        load(text)
    assert message in str(caught.value)


@pytest.mark.parametrize("quotes", ['"', "'", '"""', "'''"])
def test_strings_and_comments_count_against_no_limit(load, quotes):
    marks = "a.[{" * 20
    assert names(load(f"{PLAIN}device = {quotes}{marks}{quotes}  # {marks}")) == names(load(PLAIN))


def test_random_damage_gives_kernels_or_a_plain_error(load):
    generator = random.Random(5)
    pieces = [*"[]{}=,.\"'\n0-", "true", "1e3", "1979-05-27", "\\u0000", "schedule.cuda."]
    accepted = 0
    for _ in range(1500):
        at = generator.randrange(len(PLAIN))
        text = PLAIN[:at] + generator.choice(pieces) + PLAIN[at + generator.randrange(4) :]
        try:
            load(text)
            accepted += 1
        except GeneratorError as error:
            assert "\n" not in str(error)
    assert 0 < accepted < 1500
