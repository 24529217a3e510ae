"""Where the demo's embedding table and tokens come from."""

import json
import random
import re
import zlib
from array import array
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..setup import ToolError

REQUIRES = ("numpy", "safetensors", "tokenizers")
_TABLE_NAMES = ("word_embeddings.weight", "embed_tokens.weight", "wte.weight", "shared.weight")


@dataclass(frozen=True)
class Model:
    """An f32 table, and the rows that a text names."""

    rows: int
    dim: int
    table: bytes
    tokenize: Callable[[str], list[int]]


def built_in() -> Model:
    """A random row for each hash of three letters, so texts are near if they share spellings."""
    rows, dim = 8192, 192
    draw = random.Random(0).random
    table = array("f", (draw() - 0.5 for _ in range(rows * dim)))

    def tokenize(text: str) -> list[int]:
        words = [f"<{word}>" for word in re.findall(r"\w+", text.lower())]
        pieces = [word[i : i + 3] for word in words for i in range(len(word) - 2)]
        return [zlib.crc32(piece.encode()) % rows for piece in pieces]

    return Model(rows, dim, table.tobytes(), tokenize)


def pretrained(name: str) -> Model:
    """The token table of a model: a folder, a .safetensors file, or a name on Hugging Face."""
    import safetensors
    import tokenizers

    weights, vocabulary = _files_of(name)
    try:
        # Whole texts, with no padding. The calls for that differ between the library's versions.
        settings = json.loads(vocabulary.read_bytes()) | {"padding": None, "truncation": None}
        tokenizer: Any = tokenizers.Tokenizer.from_str(json.dumps(settings))
    except Exception as error:  # the library raises nothing narrower
        raise ToolError(f"cannot read {vocabulary}: {error}") from None
    if hasattr(tokenizer, "compile"):  # from 1.0, only a compiled tokenizer encodes
        tokenizer = tokenizer.compile()
    try:
        with safetensors.safe_open(weights, framework="numpy") as file:
            keys = list(file.keys())
            found = keys if len(keys) == 1 else [key for key in keys if key.endswith(_TABLE_NAMES)]
            if not found:
                raise ToolError(f"{weights} has no tensor named like {' or '.join(_TABLE_NAMES)}")
            table = file.get_tensor(found[0]).astype("<f4")
    except (safetensors.SafetensorError, TypeError) as error:
        raise ToolError(f"cannot read {weights}: {error}") from None
    if table.ndim != 2 or table.size == 0:
        raise ToolError(f"{weights}: {found[0]} has the shape {table.shape}, not rows x dim")

    def tokenize(text: str) -> list[int]:
        return list(tokenizer.encode(text, add_special_tokens=False).ids)

    return Model(table.shape[0], table.shape[1], table.tobytes(), tokenize)


def _files_of(name: str) -> tuple[Path, Path]:
    path = Path(name)
    if path.is_dir():
        return path / "model.safetensors", path / "tokenizer.json"
    if path.exists():
        return path, path.with_name("tokenizer.json")

    from huggingface_hub import hf_hub_download

    try:
        weights = hf_hub_download(name, "model.safetensors")
        return Path(weights), Path(hf_hub_download(name, "tokenizer.json"))
    except Exception as error:  # its HTTP client's errors share no base
        reason = str(error).strip().partition("\n")[0]
        raise ToolError(f"{name} is no file or folder, and did not download: {reason}") from None
