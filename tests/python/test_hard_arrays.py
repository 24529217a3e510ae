"""Arrays whose bytes are not what they seem."""

import copy
import ctypes
import pickle
from functools import partial

import kernstamp as ks
import numpy as np
import pytest
from kinds import Wrapped, for_kinds
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_allclose, assert_array_equal

W = np.repeat(np.array([[1], [5], [9], [-3]], np.float32), 8, 1)


@pytest.mark.parametrize(
    "keep",
    [
        lambda packed: packed,
        lambda packed: packed[::-1][::-1],
        lambda packed: packed[[0, 1, 2, 3]],
        lambda packed: packed.copy("F"),
        copy.deepcopy,
        lambda packed: pickle.loads(pickle.dumps(packed)),
    ],
)
def test_a_packed_table_knows_its_format_and_dim(keep):
    packed = keep(ks.quantize(W, "u8_rowwise"))
    assert (isinstance(packed, np.ndarray), packed.format) == (True, "u8_rowwise")
    pooled = ks.embedding_bag(packed, [1, 2], [0, 2])
    assert (type(pooled), pooled.tolist()) == (np.ndarray, [[14] * 8])
    assert_array_equal(ks.dequantize(packed), W)
    for call in (
        lambda **given: ks.embedding_bag(packed, [1], [0, 1], **given),
        lambda **given: ks.EmbeddingGroup([ks.Feature(packed, **given)]),
    ):
        with pytest.raises(ks.Error, match="'u4_rowwise', but the table is packed as u8_rowwise"):
            call(format="u4_rowwise")
        with pytest.raises(ks.Error, match="dim: it is 4, but the table was packed with 8 columns"):
            call(format="u8_rowwise", dim=4)
    with pytest.raises(ks.Error, match="packed as u8_rowwise"):
        ks.dequantize(packed, "u2_rowwise")
    with pytest.raises(ks.Error, match="packed as u8_rowwise already"):
        ks.quantize(packed, "u8_rowwise")


def test_a_packed_table_is_neither_cut_nor_mixed():
    packed = ks.quantize(W, "u8_rowwise")
    with pytest.raises(ks.Error, match="only some of the columns"):
        ks.embedding_bag(packed[:, :12], [1], [0, 1], format="u8_rowwise")
    table = ks.allocate_table(4, 8, "u4_rowwise")
    with pytest.raises(ks.Error, match="packed as u4_scale_first"):
        table[:] = ks.quantize(W, "u4_scale_first")
    assert not table.any()


def test_plain_bytes_are_taken_at_their_word():
    packed = ks.quantize(W, "u8_rowwise")
    for plain in (np.asarray(packed), packed[:, :12], packed + 0):
        assert ks.embedding_bag(plain, [1], [0, 1], format="u4_rowwise", dim=4).shape == (1, 4)
    assert (type(packed.max()), type(packed == packed)) == (np.uint8, np.ndarray)


@pytest.mark.parametrize("format", ["u4_rowwise", "f16"])
def test_an_allocated_table_is_saved_whole(format, tmp_path):
    files = pytest.importorskip("safetensors.numpy")
    table = ks.allocate_table(50, 20 if format == "f16" else 64, format)
    table[:] = np.arange(50)[:, None]
    files.save_file({"table": table}, tmp_path / "table")
    assert_array_equal(files.load_file(tmp_path / "table")["table"], table)


def test_bfloat16_of_the_other_byte_order():
    bfloat16 = np.dtype(pytest.importorskip("ml_dtypes").bfloat16)
    swapped = W.astype(bfloat16).byteswap().view(bfloat16.newbyteorder())
    assert ks.embedding_bag(swapped, [1, 2], [0, 2]).tolist() == [[14] * 8]
    assert ks.embedding_bag(W, [0], [0, 1], weights=swapped[1, :1]).tolist() == [[5] * 8]
    for out in (swapped[:2].copy(), np.zeros((8, 2), bfloat16).T):
        ks.embedding_bag(W, [2, 3], [0, 1, 2], output="bf16", out=out)
        native = out if out.dtype.isnative else out.byteswap().view(bfloat16)
        assert_array_equal(native.astype(np.float32), W[2:])
    with pytest.raises(ks.Error, match="is not one float8"):
        ks.fill(np.zeros(2, "float8_e5m2"), 1e6)
    assert ks.fill(swapped, 1).view(np.uint8)[0, :2].tolist() == [0x3F, 0x80]


@for_kinds("torch", "torch_cuda")
def test_a_negated_view_has_its_sign(kind):
    table = kind.make(W)._neg_view()
    for pooled in (ks.embedding_bag(table, [1], [0, 1]), ks.EmbeddingGroup([table])([1], [0, 1])):
        assert pooled.tolist() == [[-5] * 8]
    group = ks.EmbeddingGroup([plain := kind.make(W)])
    plain.data = plain.data._neg_view()
    assert group([1], [0, 1]).tolist() == [[-5] * 8]


@for_kinds("torch", "torch_cuda")
def test_an_empty_result_has_torchs_strides(kind):
    table, start = kind.make(W), kind.make([0])
    assert ks.embedding_bag(table, start[:0], start).stride() == (8, 1)


@for_kinds("torch", "torch_cuda")
@pytest.mark.parametrize("left", [0, 64])
def test_a_tensor_whose_storage_was_cut(kind, left):
    whole, ids, offsets = kind.make(W), kind.make([0]), kind.make([0, 1])
    views = (whole, whole[3:], whole[1:]._neg_view())
    matrices, group = whole.view(2, 4, 4), ks.EmbeddingGroup([whole[3:]])
    element = whole[3, 0]
    whole.untyped_storage().resize_(left)
    for call in (
        *(lambda view=view: ks.embedding_bag(view, ids, offsets) for view in views),
        lambda: ks.embedding_bag(kind.make(W), ids, offsets, out=views[1]),
        lambda: group(ids, offsets),
        lambda: ks.invert(matrices),
        lambda: ks.fill(views[1], 0),
        lambda: ks.fill(kind.make(W), element),
    ):
        with pytest.raises(ks.Error, match=f"its storage has been cut to {left} bytes"):
            call()


class Patched(Wrapped):
    """Sets one 32-bit word of NumPy's DLManagedTensorVersioned."""

    def __init__(self, array, word, value):
        super().__init__(array)
        self.word, self.value = word, value

    def __dlpack__(self, **options):
        capsule = super().__dlpack__(**options)
        pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
            ("PyCapsule_GetPointer", ctypes.pythonapi)
        )(capsule, b"dltensor_versioned")
        ctypes.c_uint32.from_address(pointer + 4 * self.word).value = self.value
        return capsule


def test_a_capsule_of_a_later_version_or_of_a_copy():
    with pytest.raises(ks.Error, match=r"^table: its capsule is of DLPack version 2"):
        ks.embedding_bag(Patched(W, 0, 2), [0], [0, 1])
    flagged = Patched(W.copy(), 6, 2)
    with pytest.raises(ks.Error, match=r"^out: its library gave a copy"):
        ks.embedding_bag(W, [0, 1, 2, 3], bag_size=1, out=flagged)
    with pytest.raises(ks.Error, match=r"^out: its library gave a copy"):
        ks.fill(flagged, 0)
    assert ks.embedding_bag(flagged, [1], [0, 1]).tolist() == [[5] * 8]


def test_an_out_whose_elements_overlap():
    memory = np.zeros(64, np.float32)
    for strides in ((16, 4), (4, 4), (2, 32)):
        with pytest.raises(ks.Error, match=r"^out: some of its elements share their memory"):
            ks.embedding_bag(W, [0, 1], bag_size=1, out=as_strided(memory, (2, 8), strides))
    assert not memory.any()
    interleaved = ks.embedding_bag(W, [0, 1], bag_size=1, out=as_strided(memory, (2, 8), (12, 8)))
    assert_array_equal(interleaved, W[:2])


@for_kinds("torch", "torch_cuda")
def test_a_tensor_that_cannot_be_the_out(kind):
    table, indices, offsets = map(kind.make, (W, np.array([0, 1]), np.array([0, 1, 2])))
    refused = {
        "some of its elements share": table.new_zeros(1, 8).expand(2, 8),
        r"it is float32 \(3, 8\)": table.new_zeros(3, 8),
        r"it is float32 \(16,\)": table.new_zeros(16),
        "it is float64": table.new_zeros(2, 8).double(),
        "overlaps": table[:2],
    }
    for call in (partial(ks.embedding_bag, table), ks.EmbeddingGroup([table])):
        for why, out in refused.items():
            with pytest.raises(ks.Error, match=why):
                call(indices, offsets, out=out)
    assert_array_equal(kind.fetch(table), W)


@for_kinds("torch", "torch_cuda")
def test_a_value_that_bfloat16_cannot_hold(kind):
    out = kind.make(W).bfloat16()
    with pytest.raises(ks.Error, match=r"value: 3.4e\+38 is not one bfloat16"):
        ks.fill(out, 3.4e38)
    assert ks.fill(out, 3.39e38).isfinite().all()
    assert ks.fill(out, -np.inf).isinf().all()


@for_kinds("numpy", "torch", "torch_cuda", "cupy")
def test_weights_that_float32_cannot_hold(kind):
    table, ids, offsets = kind.make(W), kind.make([0, 1, 0, 1]), kind.make([0, 2, 4])
    group = ks.EmbeddingGroup([ks.Feature(table, mode="mean_by_weight")])
    for call in (
        lambda logs: ks.embedding_bag(
            table, ids, offsets, mode="mean_by_weight", weights=kind.make(np.exp(logs))
        ),
        lambda logs: group(ids, offsets, weights=kind.make(np.exp(logs))),
    ):
        assert_allclose(kind.fetch(call([0, -200, 80, 80]))[:, 0], [1, 3], rtol=1e-6)
        with pytest.raises(ks.Error, match=r"^weights: .*float32 cannot hold"):
            call([0, 0, 90, 0])
        for log in (88.5, -87, -110):
            assert_allclose(kind.fetch(call([0, 0, log, log]))[:, 0], [3, 3], rtol=1e-6)
    for name in ("weights", "positional_weights"):
        tiny = {name: kind.make(np.exp([-110, 0, -110, 0])), "padding_idx": -3}
        pooled = ks.embedding_bag(table, ids, offsets, mode="mean_by_weight", **tiny)
        assert_allclose(kind.fetch(pooled)[:, 0], [1, 1], rtol=1e-6)


@for_kinds("numpy", "torch", "torch_cuda")
def test_a_group_sees_changes_to_arrays_that_it_must_convert(kind):
    transposed, rows = kind.make(W.T.copy()), W.tolist()
    narrow = kind.name == "torch_cuda"  # a GPU refuses a wider map
    pruning = kind.make(np.array([3, 2], np.int32 if narrow else np.int64))
    features = [ks.Feature(transposed.T), ks.Feature(kind.make(W), pruning_map=pruning), rows]
    group = ks.EmbeddingGroup(features)
    assert kind.fetch(group([0, 0, 0], [0, 1, 2, 3]))[0, ::8].tolist() == [1, -3, 1]
    transposed[:, 0], pruning[0], rows[0][0] = 7, 1, 100
    assert kind.fetch(group([0, 0, 0], [0, 1, 2, 3]))[0, ::8].tolist() == [7, 5, 1]


@for_kinds("torch", "torch_cuda")
def test_a_group_follows_a_tensor_that_is_given_other_data(kind):
    table = kind.make(W)
    group = ks.EmbeddingGroup([table])
    table.data = table.half() * 2
    assert group([1], [0, 1]).tolist() == [[10] * 8]
