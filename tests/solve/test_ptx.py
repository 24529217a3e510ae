"""What a machine with no GPU can see of the CUDA solvers' compiled code."""

import shutil
import subprocess

import pytest
from lib.setup import ROOT
from projects import INCLUDES


@pytest.mark.skipif(shutil.which("nvcc") is None, reason="nvcc is not on the PATH")
def test_no_argument_is_taken_for_shared_memory(tmp_path, monkeypatch):
    """nvcc 13.0 does that to a struct which is returned with a pointer of each kind."""
    monkeypatch.delenv("NVCC_APPEND_FLAGS", raising=False)  # the optimiser does it
    source, ptx = ROOT / "generated/solve/n2_cuda_l1.cu", tmp_path / "k.ptx"
    flags = ["-std=c++20", "-arch=sm_90", *INCLUDES]
    subprocess.run(["nvcc", *flags, "-ptx", source, "-o", ptx], check=True)
    assert "st.global" in ptx.read_text()
    assert "cvta.to.shared" not in ptx.read_text()
