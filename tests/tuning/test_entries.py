"""The manifest's keys for traces and tuned schedules, and the tuner's edits to them."""

import codecs

import pytest
from kernstamp._errors import Error
from kernstamp._tuner import edit
from kernstamp._tuner.problems import find_problems
from kernstamp.codegen import GeneratorError, entries, families, manifest
from kernstamp.codegen.model import Placement, Sizes
from kernstamp.codegen.render import render
from manifests import HEAD, entry

FAMILIES = families.shipped()
ONE = ('target = "avx2"', 'index = "i64"', "dim = 48")


def names(text):
    return [kernel.name for kernel in manifest.parse(text, FAMILIES).pack.kernels]


def winner(prefetch, device="Chip", **sizes):
    problem, schedule = (
        {"table": "f32", "index": "i64", "dim": 48},
        {"prefetch": prefetch, "tile": 16},
    )
    kernel = entries.settled(FAMILIES["embedding_bag"], "avx2", problem, schedule)
    return edit.Winner(kernel, schedule, Placement(device, Sizes(**sizes)))


def edited(text, *winners):
    for each in winners:
        text = edit.edited(text, each, FAMILIES)
    return text


def prefetches(text, device="Chip"):
    problem = find_problems(manifest.parse(text, FAMILIES), {"avx2": device})
    (own,) = (each for each in problem if each.label.endswith("i64 dim=48 avx2"))
    return {sizes.batch: kernel.schedule["prefetch"] for sizes, kernel in own.current.items()}


def test_fallbacks_are_the_any_size_kernels_of_what_is_named():
    text = entry(*ONE) + '[[kernels]]\nfamily = "msm"\ntarget = "avx2"\ncurve = "bn254"\n'
    named = ["embedding_bag.f32.i64.d48.avx2.p16t16", "msm.bn254.avx2"]
    assert names(HEAD + text) == named
    added = ["embedding_bag.f32.i64.dany.avx2.p16t8", "msm.bn254.scalar"]
    assert names(HEAD + "fallbacks = true\n" + text) == named + added


def test_repeats_do_not_count_against_the_limit():
    sized = (
        entry(*ONE, f"typical = {{ batch = {n + 1} }}") for n in range(manifest.MAX_KERNELS + 1)
    )
    assert len(names(HEAD + "".join(sized))) == 1


def test_what_fell_back_need_not_be_specialisable():
    assert names(HEAD + entry(*ONE[:2], "dim = 70000", "fell_back = true")) == [
        "embedding_bag.f32.i64.dany.avx2.p16t16"
    ]
    assert names(HEAD + entry('target = "scalar"', "dim = 48", "fell_back = true")) == []


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("typical = 5", "typical is 5, but must be a table"),
        ("typical = { bags = 5 }", "unknown typical key 'bags'"),
        ("typical = { rows = 0 }", "typical.rows is 0"),
        ("typical = { rows = 1.5 }", "typical.rows is 1.5"),
        ('device = "a\\nb"', "device is"),
        ("device = 3", "device is 3"),
        ("fell_back = 1", "must be true or false"),
        ('fell_back = true\ntable = "f33"', "unknown table 'f33'"),
    ],
)
def test_a_bad_key_is_named_with_its_entry(line, message):
    with pytest.raises(GeneratorError, match=rf"entry 1 \(line 2\): .*{message}"):
        names(HEAD + entry(line))


def test_a_devices_name_stays_text():
    text = edited(HEAD + entry(*ONE[:2], "dim = [48, 8]"), winner(4, '"}; é??/\\'))
    table = render(manifest.parse(text, FAMILIES).pack)["embedding_bag/table.cc"]
    assert r'{"\042}; \303\251\077\077/\134", 0, 0, 0},' in table


def test_a_winner_goes_into_its_entry_and_comments_stay():
    before = (
        HEAD + "# mine\n" + entry(*ONE, "typical = { batch = 8 }  # small", "", "# next") + entry()
    )
    lines = 'schedule.avx2 = { prefetch = 4, tile = 16 }\ndevice = "Chip"\n'
    after = edited(before, winner(4, batch=8))
    assert after == before.replace("# small\n", "# small\n" + lines)
    noted = after.replace("16 }", "16 }  # why")
    assert edited(noted, winner(8, batch=8)) == noted.replace("prefetch = 4", "prefetch = 8")


@pytest.mark.parametrize(
    "theirs",
    [
        entry("dim = [48, 64]"),
        entry(*ONE, "schedule.avx2 = { prefetch = [1, 2] }"),
        entry(*ONE, "schedule.avx2.prefetch = 2  # mine", 'device = "Chip"'),
        entry(*ONE, "schedule = { avx2 = { prefetch = 2 } }"),
        entry(*ONE, "[kernels.schedule.avx2]", "prefetch = 2"),
        entry(*ONE, "[kernels.typical]"),
        entry(*ONE, 'device = "Other"'),
    ],
)
def test_any_other_entry_is_kept_whole_and_a_new_one_outranks_it(theirs):
    once = edited(HEAD + "# about it\n" + theirs, winner(4))
    assert (once.endswith("# about it\n" + theirs), prefetches(once)) == (True, {0: 4})
    twice = edited(once, winner(8))
    assert twice == once.replace("prefetch = 4", "prefetch = 8")


def test_each_device_and_size_keeps_its_own_winner():
    text = HEAD + entry(*ONE) + entry(*ONE, "typical = { batch = 8 }")
    text = edited(text, winner(4, batch=8), winner(32, "Other", batch=8), winner(64, "Other"))
    assert prefetches(text)[8] == 4
    assert prefetches(text, "Other") == {0: 64, 8: 32}


def test_a_size_that_another_entry_would_capture_gets_one_of_its_own():
    def to_write(text, changed=()):
        (problem,) = find_problems(manifest.parse(text, FAMILIES), {"avx2": "Chip"})
        return {sizes.batch for sizes in problem.to_write({Sizes(batch) for batch in changed})}

    text = HEAD + "".join(entry(*ONE, f"typical = {{ batch = {batch} }}") for batch in (8, 999))
    assert (to_write(text), to_write(text, [8])) == (set(), {0, 8})
    foreign = edited(text, winner(4, "Other", batch=8), winner(32, "Other", batch=999))
    assert (to_write(foreign), to_write(foreign, [8])) == (set(), {0, 8, 999})
    assert to_write(edited(foreign, winner(0, batch=8), winner(0))) == {999}


@pytest.mark.parametrize(
    ("mark", "codec"), [(codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_BE, "utf-16-be")]
)
def test_saving_keeps_the_encoding_the_link_and_the_mode(tmp_path, mark, codec):
    text, real, link = HEAD + "# é\n" + entry(*ONE), tmp_path / "real.toml", tmp_path / "m.toml"
    real.write_bytes(mark + text.replace("\n", "\r\n").encode(codec))
    real.chmod(0o640)
    link.symlink_to(real)
    edit.save(link, [winner(4)], FAMILIES)
    assert real.read_bytes() == mark + edited(text, winner(4)).replace("\n", "\r\n").encode(codec)
    assert (real.stat().st_mode & 0o777, len(list(tmp_path.iterdir()))) == (0o640, 2)


def test_entries_in_one_array_are_refused():
    with pytest.raises(Error, match="each begin with"):
        edited(HEAD + 'kernels = [{ family = "embedding_bag", dim = 48 }]', winner(4))


def test_the_fall_back_of_an_avx512_entry_serves_older_cpus():
    text = HEAD + "fallbacks = true\n" + entry('target = "avx512"', *ONE[1:])
    text += '[[kernels]]\nfamily = "fill"\ntarget = "avx512"\nbits = 8\n'
    pack = manifest.parse(text, FAMILIES).pack
    assert pack.fallbacks == {"embedding_bag_f32_i64_dany_avx2_p16t8", "fill_b8_avx2_u8s32768"}
    assert len(pack.kernels) == 4


@pytest.mark.parametrize(("traced", "made"), [("avx512", ["avx512", "avx2"]), ("neon", [])])
def test_a_traced_target_that_the_family_may_not_serve_gets_the_next_that_runs_there(traced, made):
    text = HEAD + f'[[kernels]]\nfamily = "lwe"\ntarget = "{traced}"\nfell_back = true\n'
    assert [kernel.target for kernel in manifest.parse(text, FAMILIES).pack.kernels] == made


def test_a_kernel_is_not_timed_on_a_cpu_that_lacks_its_feature():
    parsed = manifest.parse(HEAD + '[[kernels]]\nfamily = "lwe"\ntarget = "avx512"\n', FAMILIES)
    (lacking,) = find_problems(parsed, {"avx512": "Chip"}, ["avx512f"])
    (having,) = find_problems(parsed, {"avx512": "Chip"}, ["avx512f", "avx512vnni"])
    assert lacking.obstacle() == "avx512 with avx512vnni does not run here"
    assert having.obstacle() is None
