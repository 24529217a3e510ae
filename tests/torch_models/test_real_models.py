"""Whole models give the same results after convert, and still export."""

import copy

import kernstamp as ks
import pytest
from torch_models.models import Dlrm, both, kt, nn, round_like, torch

close = torch.testing.assert_close
MINILM = "sentence-transformers/all-MiniLM-L6-v2"


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_dlrm_trains_alike(device, dtype):
    models = both(Dlrm().to(dtype), device)
    tolerance = 1e-4 if dtype is torch.float32 else 0.2
    for batch in (1, 9, 9):
        dense, *rest = Dlrm.inputs(batch, device)
        results = [model(dense.to(dtype), *rest) for model in models]
        close(*results, rtol=tolerance, atol=tolerance)
        for model, result in zip(models, results, strict=True):
            model.zero_grad()
            result.tanh().sum().backward()
            torch.optim.SGD(model.parameters(), lr=0.01).step()
    close(*(model.state_dict() for model in models), rtol=tolerance, atol=tolerance / 10)


@torch.no_grad()
def test_minilm_gives_the_same_vectors(device):
    transformers = pytest.importorskip("transformers")
    try:
        model = transformers.AutoModel.from_pretrained(MINILM)
        tokenizer = transformers.AutoTokenizer.from_pretrained(MINILM)
    except OSError as error:
        pytest.skip(f"{MINILM} cannot be fetched: {error}")
    texts = ["A short one.", "Kernels are stamped out for each size that a manifest names."]
    tokens = tokenizer(texts, padding=True, return_tensors="pt").to(device)
    ours, theirs = both(model, device)
    assert sum(type(each) is kt.Embedding for each in ours.modules()) == 3
    expected = theirs(**tokens).last_hidden_state
    close(ours(**tokens).last_hidden_state, expected, rtol=0, atol=0)

    ids, mask = tokens["input_ids"], tokens["attention_mask"]
    table = theirs.embeddings.word_embeddings.weight
    means = nn.functional.normalize((table[ids] * mask[..., None]).sum(1))
    close(ks.embedding_bag(table, ids, mask=mask, mode="mean", normalize=True), means)

    kt.convert(ours, {"embeddings.word_embeddings": "u8_rowwise"})
    round_like(theirs.embeddings.word_embeddings, "u8_rowwise")
    close(*(each(**tokens).last_hidden_state for each in (ours, theirs)), rtol=0, atol=1e-4)
    ids[1, 2] = len(table)
    with pytest.raises(IndexError, match=r"module 'embeddings\.word_embeddings'"):
        ours(**tokens)


class Text(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.mean = nn.Embedding(9, 4), nn.EmbeddingBag(9, 4)
        self.weighted = nn.EmbeddingBag(9, 4, mode="sum")

    def forward(self, ids, offsets, weights):
        pooled = self.weighted(ids.flatten(), offsets, weights)
        return torch.cat([self.tokens(ids).sum(1), self.mean(ids), pooled], 1)


def text_inputs(batch):
    return torch.randint(9, (batch, 3)), torch.arange(batch) * 2, torch.rand(batch * 3)


def by_onnx_runtime(path, inputs):
    session = pytest.importorskip("onnxruntime").InferenceSession(path)
    feeds = {each.name: own.numpy() for each, own in zip(session.get_inputs(), inputs, strict=True)}
    return torch.from_numpy(session.run(None, feeds)[0])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("way", ["model", "exported program", "TorchScript"])
def test_a_float_model_exports_to_onnx(tmp_path, way):
    pytest.importorskip("onnxscript")
    ours, theirs = both(Text().eval())
    example, other, path = text_inputs(4), text_inputs(4), tmp_path / "model.onnx"
    source = torch.export.export(ours, example) if way == "exported program" else ours
    torch.onnx.export(source, example, path, dynamo=way != "TorchScript", verbose=False)
    close(by_onnx_runtime(path, other), theirs(*other))


@pytest.mark.filterwarnings("ignore")
def test_a_group_exports_to_onnx_unless_it_is_packed(tmp_path):
    pytest.importorskip("onnxscript")
    group = kt.EmbeddingBagGroup(
        nn.EmbeddingBag(9, 4, mode=mode) for mode in ("sum", "mean")
    ).eval()
    example, other = ((torch.randint(9, (6,)), torch.tensor([0, n, 3, 4, 6])) for n in (1, 2))
    torch.onnx.export(group, example, tmp_path / "group.onnx", verbose=False)
    close(by_onnx_runtime(tmp_path / "group.onnx", other), group(*other))
    with pytest.raises(RuntimeError, match="ONNX has no table that is packed as u8_rowwise"):
        torch.onnx.export(kt.convert(group, "u8_rowwise"), example, verbose=False)


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_is_saved_and_takes_other_batches(device, strict, tmp_path):
    ours, theirs = both(Text(), device)
    example, other = ([each.to(device) for each in text_inputs(batch)] for batch in (4, 7))
    shapes = [{0: torch.export.Dim.DYNAMIC}] * 3
    program = torch.export.export(ours, tuple(example), dynamic_shapes=shapes, strict=strict)
    assert "kernstamp.embedding_bag" in str(program.graph)
    torch.export.save(program, tmp_path / "model.pt2")
    close(torch.export.load(tmp_path / "model.pt2").module()(*other), theirs(*other))
    close(copy.deepcopy(ours)(*other), theirs(*other))
