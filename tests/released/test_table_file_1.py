"""Table files of version 1 still load. tests/table_file reads them from C++ and C."""

import json
from pathlib import Path

import kernstamp as ks
import numpy as np
from numpy.testing import assert_array_equal

from codegen.families.embedding_bag import declared

HERE = Path(__file__).parent
PACKED = dict(np.load(HERE / "a92e77e/tables.npz"))
FORMATS = [name.removesuffix(".values") for name in PACKED if name.endswith(".values")]
POOLED = ["用户 🙂", 'a\0"b\\', "__metadata__"]


def test_each_format_keeps_its_values():
    tables = ks.load_tables(HERE / "table_file_1/tables.safetensors")
    assert [*tables] == [*FORMATS, *POOLED]
    for format in FORMATS:
        own = tables[format]
        assert (own.format, own.dim) == (format, 8)
        values = ks.dequantize(own.table, scale_bias=own.scale_bias)
        assert_array_equal(values, PACKED[f"{format}.values"])


def test_modes_padding_pruning_and_bag_sizes_keep_their_meaning():
    """All of these share the rows 1, 5, 9 and -3."""
    tables = ks.load_tables(HERE / "table_file_1/tables.safetensors")
    group = ks.EmbeddingGroup(tables[name] for name in POOLED)
    assert group([0, 1, 3, -1, 0, 1, 2, 3], [0, 3, 6, 8]).tolist() == [[3, 3, 9, 9, 3]]
    fixed = ks.load_tables(HERE / "table_file_1/fixed_bags.safetensors")
    assert ks.EmbeddingGroup(fixed.values())([0, 1, 2, 3]).tolist() == [[6, 6], [6, 6]]


def test_blocks_and_fp8_keep_the_values_that_gguf_and_ml_dtypes_gave():
    tables = ks.load_tables(HERE / "table_file_1/blocks_and_fp8.safetensors")
    for format in ("fp8_rowwise", "q8_0", "q4_0", "mxfp4"):
        assert_array_equal(ks.dequantize(tables[format].table), tables[f"{format}.values"].table)


def test_a_declared_format_is_still_spelled_as_its_files_have_it():
    """tests/python/test_own_formats.py loads the file, since that needs a pack."""
    record = declared.from_table(
        {"name": "i8_rowwise", "bits": 8, "code": "signed", "scale": "f32"}
    )
    spelled = json.dumps(declared.declaration_of(record)).encode()
    assert spelled in (HERE / "table_file_1/declared.safetensors").read_bytes()
