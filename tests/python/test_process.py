"""Calls in a process that copies objects, forks and takes signals."""

import copy
import pickle

import kernstamp as ks
import numpy as np
import pytest
from kinds import for_kinds
from numpy.testing import assert_array_equal

G = (1).to_bytes(32) + (2).to_bytes(32)
copies = pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))]
)


@copies
@for_kinds("numpy", "torch", "torch_cuda", "cupy")
def test_a_group_and_a_key_are_copied(kind, duplicate):
    table = kind.make(np.arange(8, dtype=np.float32).reshape(2, 4))
    packed = ks.Feature(ks.quantize(table, "f16"), format="f16", mode="max")
    group = ks.EmbeddingGroup([table, packed, ks.Feature(table, padding_idx=0)])
    expected, other = kind.fetch(group([0, 1] * 3, [0, 2, 4, 6])), duplicate(group)
    table += 1
    assert_array_equal(kind.fetch(other([0, 1] * 3, [0, 2, 4, 6])), expected)

    words = np.random.default_rng(0).integers(0, 2**64, (40, 3, 12), np.uint64)
    key = ks.lwe.Key(kind.make(words), base_log=4)
    ciphertexts = kind.make(words.reshape(-1)[:82].reshape(2, 41))
    ours, theirs = (ks.lwe.keyswitch(ciphertexts, each) for each in (duplicate(key), key))
    assert_array_equal(kind.fetch(ours), kind.fetch(theirs))


@copies
@for_kinds("numpy", "torch_cuda")
def test_bases_are_copied(kind, duplicate):
    device = 0 if kind.name == "torch_cuda" else None
    points = [G, bytes(64), ks.msm("bn254", G, [5])]
    bases = ks.MsmBases("bn254", points, precompute_bytes=1 << 16, device=device)
    other = duplicate(bases)
    assert (len(other), other.nbytes) == (3, bases.nbytes)
    assert other.msm([2, 3, 4]) == ks.msm("bn254", G, [22])
    assert len(duplicate(ks.MsmBases("bn254", b"", device=device))) == 0


@pytest.mark.parametrize(
    ("scalars", "said"),
    [
        ([b"secret!" * 4 + b"abc"], "item 0 is 31 bytes, but must be 32 bytes"),
        ([-123456789], "item 0 is a negative int, but must be 32 bytes"),
        (["123456789"], "item 0 is a str, but must be 32 bytes"),
        (123456789, "it is an int, but must be bytes"),
    ],
)
def test_no_message_shows_a_scalar(scalars, said):
    with pytest.raises(ks.Error, match=f"^scalars: {said}") as raised:
        ks.msm("bn254", G, scalars)
    assert ("secret" in str(raised.value), "12345" in str(raised.value)) == (False, False)


ENDLESS = {
    "solve": "ks.invert(np.broadcast_to(np.eye(900, dtype=complex) + 1, (9, 900, 900)))",
    "bags": "ks.embedding_bag(np.ones((1, 4096), 'f'), np.zeros(10**8, 'i'), bag_size=10**5,"
    " threads=2)",
    "group": "ks.EmbeddingGroup([np.ones((1, 2**16), 'f')])(np.zeros(10**6, 'i'),"
    " np.arange(1001) * 1000)",
    "msm": "ks.MsmBases('bn254', G * 2**16).msm_batch(np.full((300, 2**16, 32), 7, 'B'), 300)",
}


@pytest.mark.parametrize("call", ENDLESS.values(), ids=ENDLESS)
def test_a_signal_is_handled_during_a_call(python, call):
    """The handler sees that its own call is under way three times, and then stops it."""
    innermost = "<string>" if call == ENDLESS["group"] else "kernstamp"  # A group adds no frame.
    child = python(
        "-c",
        f"""
import signal, numpy as np, kernstamp as ks
G, frames = {G!r}, []
def handle(number, frame):
    frames.append((frame.f_code.co_filename, frame.f_lasti))
    ks.embedding_bag([[1]], [0], [0, 1])
    if {innermost!r} in frames[-1][0] and frames[-3:] == [frames[-1]] * 3:
        signal.setitimer(signal.ITIMER_REAL, 0)
        raise KeyboardInterrupt
signal.signal(signal.SIGALRM, handle)
signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
try:
    {call}
except KeyboardInterrupt:
    print("stopped", ks.embedding_bag([[2]], [0, 0], [0, 2]))
""",
    )
    assert child.communicate() == ("stopped [[4.]]\n", "")


def test_a_child_that_imports_kernstamp_after_its_parent_used_openmp(python):
    pytest.importorskip("torch")
    child = python(
        "-c",
        """
import os, signal, numpy as np, torch
torch.set_num_threads(2)
torch.ones(10**6).sum()
if os.fork() == 0:
    signal.alarm(60)
    import kernstamp as ks
    pooled = ks.embedding_bag(np.ones((1, 4), "f"), np.zeros(9000, "i"), bag_size=9, threads=2)
    os._exit(int(pooled.min()))
print(os.waitstatus_to_exitcode(os.wait()[1]))
""",
    )
    assert child.communicate()[0] == "9\n"
