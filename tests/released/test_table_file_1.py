"""Table files of version 1 still load. tests/table_file reads them from C++ and C."""

from pathlib import Path

import kernstamp as ks
import numpy as np
from numpy.testing import assert_array_equal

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
