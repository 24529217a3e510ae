"""kernstamp.lwe against the definitions in Python's own integers."""

import kernstamp as ks
import numpy as np
import pytest
from kernstamp import _native
from kinds import for_kinds

# JAX has no 64-bit words by default, and no array that can be written.
KINDS = for_kinds("numpy", "torch", "dlpack", "torch_cuda", "cupy")
U64, U32 = np.uint64, np.uint32


def words(seed, shape, dtype=U64):
    return np.random.default_rng(seed).integers(np.iinfo(dtype).max, size=shape, dtype=dtype)


def digits(word, bits, base_log, levels):
    base, kept = 2**base_log, base_log * levels
    rounded_up = word >> (bits - kept - 1) & 1
    state = ((word >> (bits - kept)) + rounded_up) % 2**kept
    if (2 * state, rounded_up) > (2**kept, 0):
        state -= 2**kept
    for _ in range(levels):
        state, digit = divmod(state, base)
        if 2 * digit > base or (2 * digit == base and 2 * (state % base) >= base):
            state, digit = state + 1, digit - base
        yield digit


def switched(ciphertexts, key, base_log):
    bits, out_bits = 8 * ciphertexts.itemsize, 8 * key.itemsize
    rows = key.reshape(-1, key.shape[2]).astype(object)
    out = []
    for *mask, body in ciphertexts.tolist():
        factors = [d for word in mask for d in digits(word, bits, base_log, key.shape[1])]
        row = -np.array(factors, object).dot(rows)
        row[-1] += body if bits == out_bits else (body + 2**31) >> 32
        out.append(row % 2**out_bits)
    return np.array(out, key.dtype)


def expanded(compact, n, count):
    out = np.empty((count, n + 1), compact.dtype)
    for c in range(count):
        out[c, :n] = np.roll(compact[c // n * n :][:n], c % n)
        out[c, : c % n] = -out[c, : c % n]
    out[:, n] = compact[len(compact) - count :]
    return out


@KINDS
@pytest.mark.parametrize("dtype", [U64, U32])
def test_expands_several_bins(kind, dtype):
    compact = words(1, 3 * 8 + 19, dtype)
    out = ks.lwe.expand(kind.make(compact), dimension=8, count=19)
    assert isinstance(out, kind.result_type)
    np.testing.assert_array_equal(kind.fetch(out), expanded(compact, 8, 19), strict=True)


@KINDS
@pytest.mark.parametrize(
    ("source", "target", "base_log", "levels"),
    [(U64, U64, 4, 4), (U64, U64, 37, 1), (U64, U32, 2, 16), (U32, U32, 10, 3)],
)
def test_keyswitches_with_a_plain_and_a_prepared_key(kind, source, target, base_log, levels):
    ciphertexts, key = words(2, (9, 14), source), words(3, (13, levels, 6), target)
    expected = switched(ciphertexts, key, base_log)
    prepared = ks.lwe.Key(kind.make(key), base_log=base_log)
    for out in (
        ks.lwe.keyswitch(kind.make(ciphertexts), kind.make(key), base_log=base_log),
        ks.lwe.keyswitch(kind.make(ciphertexts), prepared),
    ):
        np.testing.assert_array_equal(kind.fetch(out), expected, strict=True)


@KINDS
def test_indices_pick_rows_and_leave_the_rest(kind):
    ciphertexts, key, expected = words(4, (3, 5)), words(5, (4, 2, 3)), words(6, (4, 3))
    out = kind.make(expected)
    options = {"base_log": 5, "in_index": [2, 2], "out": out}
    with pytest.raises(ks.Error, match=r"out_index: position 1 names ciphertext 3, as position 0"):
        ks.lwe.keyswitch(kind.make(ciphertexts), kind.make(key), out_index=[3, 3], **options)
    np.testing.assert_array_equal(kind.fetch(out), expected)
    ks.lwe.keyswitch(kind.make(ciphertexts), kind.make(key), out_index=[3, 0], **options)
    expected[[3, 0]] = switched(ciphertexts[[2, 2]], key, 5)
    np.testing.assert_array_equal(kind.fetch(out), expected)


@KINDS
def test_rerandomises_in_place(kind):
    before, zeros, key = words(7, (11, 5)), words(8, 3 * 4 + 11), words(9, (4, 1, 5))
    ciphertexts = kind.make(before)
    assert ks.lwe.rerandomize(ciphertexts, kind.make(zeros)) is ciphertexts
    once = before + expanded(zeros, 4, 11)
    np.testing.assert_array_equal(kind.fetch(ciphertexts), once)
    ks.lwe.rerandomize(ciphertexts, kind.make(zeros), key=kind.make(key), base_log=24)
    twice = once + switched(expanded(zeros, 4, 11), key, 24)
    np.testing.assert_array_equal(kind.fetch(ciphertexts), twice)


def test_views_and_other_byte_orders_work():
    whole, zeros = words(10, (6, 5)), words(11, 7)
    expected = whole.copy()
    expected[::2] += expanded(zeros, 4, 3)
    ks.lwe.rerandomize(whole[::2], zeros.astype(">u8"))
    np.testing.assert_array_equal(whole, expected)
    key = words(12, (3, 2, 4)).T
    np.testing.assert_array_equal(
        ks.lwe.keyswitch(whole[::-1], key, base_log=3), switched(whole[::-1], key, 3)
    )


@pytest.mark.skipif(_native.MAX_THREADS == 1, reason="this build has no OpenMP")
def test_threads_give_the_same_words():
    key, zeros = words(18, (64, 4, 300)), words(19, 256 + 200)
    expanded = ks.lwe.expand(zeros, dimension=64, count=200, threads=3)
    np.testing.assert_array_equal(expanded, ks.lwe.expand(zeros, dimension=64, count=200))
    expected = ks.lwe.keyswitch(expanded, key, base_log=4)
    np.testing.assert_array_equal(ks.lwe.keyswitch(expanded, key, base_log=4, threads=3), expected)
    added = ks.lwe.rerandomize(np.ones_like(expected), zeros, key=key, base_log=4, threads=3)
    np.testing.assert_array_equal(added, expected + U64(1))


@pytest.mark.skipif(_native.MAX_THREADS == 1, reason="this build has no OpenMP")
@pytest.mark.parametrize(
    "call",
    [
        "expand(ones(2048 + 600), dimension=2048, count=600",
        "keyswitch(ones((8, 65)), ones((64, 4, 300)), base_log=4",
        "rerandomize(ones((8, 300)), ones(64 + 8), key=ones((64, 4, 300)), base_log=4",
    ],
)
def test_a_call_starts_the_threads_that_it_is_given(python, call):
    program = f"""if True:
        import os, numpy as np, kernstamp as ks
        ones = lambda shape: np.ones(shape, "u8")
        before = len(os.listdir("/proc/self/task"))
        ks.lwe.{call}, threads=3)
        print(len(os.listdir("/proc/self/task")) >= before + 2)
    """
    assert python("-c", program).communicate() == ("True\n", "")


def test_no_ciphertexts_give_empty_results():
    none, key = np.zeros((0, 5), U64), words(13, (4, 2, 3))
    assert ks.lwe.expand(np.zeros(0, U64), dimension=4, count=0).shape == (0, 5)
    assert ks.lwe.keyswitch(none, key, base_log=3).shape == (0, 3)
    assert ks.lwe.keyswitch(words(14, (2, 5)), key, base_log=3, in_index=[]).shape == (0, 3)
    assert ks.lwe.rerandomize(none, np.zeros(0, U64)) is none


def test_sets_have_names():
    assert ks.lwe.parameters("ks32_2_2") == ks.lwe.Parameters(2048, 918, 4, 4, 64, 32)
    with pytest.raises(ks.Error, match=r"the names are default_2_2, .*, casting"):
        ks.lwe.parameters("default")


def test_every_named_set_has_a_kernel_of_its_own():
    with pytest.raises(ks.Error) as refusal:
        ks.lwe.parameters("")
    names = str(refusal.value).partition("the names are ")[2].split(", ")
    assert len(names) == 10
    built = {name.rpartition(".")[0] for name, *_ in _native.kernels()}
    for name in names:
        *_, base_log, levels, _, output_bits = ks.lwe.parameters(name)
        widths = "u64" if output_bits == 64 else "u64_u32"
        assert f"lwe.{widths}.b{base_log}.l{levels}.avx2" in built, name
        assert f"lwe.{widths}.b{base_log}.l{levels}.avx512" in built, name


CTS, KEY, ZEROS = words(15, (3, 5)), words(16, (4, 2, 5)), words(17, 7)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c: ks.lwe.expand(ZEROS, dimension=4, count=2**60), "compact: a compact list of"),
        (lambda c: ks.lwe.expand(ZEROS, dimension=6, count=1), "power of two"),
        (lambda c: ks.lwe.expand(ZEROS, dimension=4, count=-1), "count: "),
        (lambda c: ks.lwe.expand(ZEROS.view(np.int64), dimension=4, count=3), "holds int64"),
        (lambda c: ks.lwe.keyswitch(c, KEY), "base_log: it is None"),
        (lambda c: ks.lwe.keyswitch(c, KEY, base_log=32), "2 levels of 32 bits"),
        (lambda c: ks.lwe.keyswitch(c, KEY[:3], base_log=4), "ciphertexts: a row has 5 words"),
        (lambda c: ks.lwe.keyswitch(c, KEY[:, :0], base_log=4), "key: its shape"),
        (lambda c: ks.lwe.keyswitch(c, KEY[0], base_log=4), "key: .* 3-D"),
        (lambda c: ks.lwe.keyswitch(c.astype(U32), KEY, base_log=4), "key: it holds uint64"),
        (lambda c: ks.lwe.keyswitch(c, KEY, base_log=4, out=c), "out: it overlaps"),
        (lambda c: ks.lwe.keyswitch(CTS[:2], KEY, base_log=4, out=c), "out: it holds 3"),
        (lambda c: ks.lwe.keyswitch(c, KEY, base_log=4, in_index=[3]), "in_index: position 0"),
        (lambda c: ks.lwe.keyswitch(c, KEY, base_log=4, out_index=[0]), "it needs out"),
        (lambda c: ks.lwe.keyswitch(c, ks.lwe.Key(KEY, base_log=4), base_log=5), "prepared with 4"),
        (lambda c: ks.lwe.keyswitch(c, KEY, base_log=4, threads=0), "threads: it is 0"),
        (lambda c: ks.lwe.rerandomize(c, ZEROS, threads=1025), "threads: it is 1025"),
        (lambda c: ks.lwe.rerandomize(c, ZEROS[:6]), "zeros: a compact list of 3 has 7"),
        (lambda c: ks.lwe.rerandomize(c, c.ravel()[:7]), "ciphertexts: it overlaps zeros"),
        (lambda c: ks.lwe.rerandomize(c, ZEROS, base_log=4), "base_log: it belongs to a key"),
        (lambda c: ks.lwe.rerandomize(c, ZEROS, key=KEY.astype(U32), base_log=4), "key: it holds"),
        (lambda c: ks.lwe.rerandomize(c[:, :1], ZEROS), "ciphertexts: a row has 1 words"),
        (lambda c: ks.lwe.rerandomize(c.tolist(), ZEROS), "not an array that can be written"),
        (lambda c: ks.lwe.rerandomize(np.broadcast_to(c, c.shape), ZEROS), "read-only"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(call, message):
    ciphertexts = CTS.copy()
    with pytest.raises(ks.Error, match=message):
        call(ciphertexts)
    np.testing.assert_array_equal(ciphertexts, CTS)
