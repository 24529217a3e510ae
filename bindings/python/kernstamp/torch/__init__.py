"""kernstamp's embeddings and bags inside PyTorch models. docs/torch.md is the manual."""

try:
    import torch as _torch  # noqa: F401
except ModuleNotFoundError as _error:
    raise ModuleNotFoundError(
        "kernstamp.torch needs torch; pip install 'kernstamp[torch]' brings it", name="torch"
    ) from _error

from . import optim
from ._checkpoints import load_checkpoint, save_checkpoint
from ._convert import convert
from ._export import export_tables
from ._modules import Embedding, EmbeddingBag, EmbeddingBagGroup
from ._placement import Shard
from ._sharded import ShardedEmbeddingBags
from ._sharded_tables import ShardedTable

__all__ = [
    "Embedding",
    "EmbeddingBag",
    "EmbeddingBagGroup",
    "Shard",
    "ShardedEmbeddingBags",
    "ShardedTable",
    "convert",
    "export_tables",
    "load_checkpoint",
    "optim",
    "save_checkpoint",
]
