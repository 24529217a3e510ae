"""Checks the kernel against the paper. Run `kernstamp pack kernels.toml` here, and then pytest."""

from pathlib import Path

import kernstamp as ks
import numpy as np

ALPHA, BETA, L1, L2 = 0.3, 0.5, 0.8, 0.2


def test_updates_follow_the_paper() -> None:
    ks.load_pack(Path(__file__).with_name("kernels.so"))
    random, shape = np.random.default_rng(0), (50, 19)
    table = np.zeros(shape, np.float32)
    state = {"z": np.zeros_like(table), "n": np.zeros_like(table)}
    w, z, n = np.zeros((3, *shape))
    for step in range(1, 11):
        bags = random.integers(len(table), size=(8, 3))
        gradient = random.standard_normal((8, shape[1]), np.float32)
        backward = ks.EmbeddingBackward(table, bags)
        backward.update(gradient, "ftrl", state, step=step, lr=ALPHA, beta=BETA, l1=L1, l2=L2)

        g = np.zeros(shape)
        np.add.at(g, bags, gradient[:, None])
        z += g - (np.sqrt(n + g**2) - np.sqrt(n)) / ALPHA * w
        n += g**2
        w = np.where(abs(z) <= L1, 0, -(z - np.sign(z) * L1) / ((BETA + np.sqrt(n)) / ALPHA + L2))
        np.testing.assert_allclose([table, state["z"], state["n"]], [w, z, n], rtol=1e-4, atol=1e-5)
    assert 0.1 < np.mean(table == 0) < 0.9  # Both branches were taken.
