"""Only a GPU call has torch make its result, so this takes that step alone, on the CPU."""

import pytest

torch = pytest.importorskip("torch")

from kernstamp.torch._kernels import _OperatorPlace  # noqa: E402


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("shape", [(3, 5), (1, 1), (0, 4)])
def test_an_operator_returns_the_rows_that_its_kernel_is_given(shape, dtype):
    place = _OperatorPlace("table", torch.nn.Parameter(torch.ones(2, 2)), False)
    rows, finish = place.destination(None, shape, dtype)
    result = finish()
    assert type(result) is torch.Tensor
    assert result.is_contiguous()
    assert not result.requires_grad
    assert (result.shape, result.dtype) == (shape, getattr(torch, dtype))
    assert (rows.shape, rows.dtype, rows.address) == (shape, dtype, result.data_ptr())
