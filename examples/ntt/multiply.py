"""Multiplies two polynomials. First run `kernstamp pack kernels.toml --family-dir ntt` here."""

import kernstamp as ks
import numpy as np

PRIME = 998244353
ks.load_pack("kernels.so")
ntt = ks.family("ntt")

factors = np.zeros((2, 16), np.uint32)
factors[:, :3] = [[1, 2, 3], [4, 5, 6]]
a, b = ntt.forward(factors, prime=PRIME).astype(np.uint64)
print(ntt.inverse((a * b % PRIME).astype(np.uint32)[None], prime=PRIME)[0, :5])  # 4 13 28 27 18
