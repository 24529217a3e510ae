"""How many exactly singular integer matrices the solvers flag, beside NumPy."""

from collections.abc import Callable
from itertools import product

import kernstamp as ks
import numpy as np
from numpy.typing import NDArray

SIZES = (2, 3, 4, 6, 8, 9, 12, 16, 24, 32, 48, 64, 100)
MATRICES = 400
GRAMS = ("Gram of columns", "Gram of rows")
KINDS = {"lu": ("column", "row", *GRAMS), "cholesky": GRAMS}


def singular(random: np.random.Generator, n: int, kind: str) -> NDArray[np.int64]:
    """One column is a multiple of another. Every element is exact in single precision."""
    matrices = random.integers(-9, 10, (MATRICES, n, n))
    for a in matrices:
        source, copy = random.choice(n, 2, replace=False)
        a[:, copy] = a[:, source] * random.choice((1, 1, 2, 3, -5, 7))
    transposed = matrices.transpose(0, 2, 1)
    if kind in GRAMS:
        return transposed @ matrices if kind == GRAMS[0] else matrices @ transposed
    return matrices if kind == "column" else transposed


def raises(function: Callable[[NDArray[np.floating]], object], a: NDArray[np.floating]) -> bool:
    """NumPy gives one verdict for a whole batch, so it gets each matrix alone."""
    try:
        function(a)
    except np.linalg.LinAlgError:
        return True
    return False


def main() -> None:
    """Prints the mean and the least share over all sizes and kinds."""
    random = np.random.default_rng(0)
    for method, dtype in product(KINDS, (np.float32, np.float64)):
        peer = np.linalg.inv if method == "lu" else np.linalg.cholesky
        shares = []
        for n, kind in product(SIZES, KINDS[method]):
            a = singular(random, n, kind).astype(dtype, order="C")
            _, info = ks.solve(a, np.ones((MATRICES, n, 1), dtype), method=method)
            shares.append((np.mean(info != 0), np.mean([raises(peer, each) for each in a])))
        ours, theirs = np.transpose(shares)
        print(
            f"{method}, {dtype.__name__}: kernstamp {ours.mean():.2%} (least {ours.min():.2%}), "
            f"NumPy {theirs.mean():.0%} (least {theirs.min():.0%}), "
            f"which flags more in {np.sum(theirs > ours)} of {len(ours)} cells"
        )


if __name__ == "__main__":
    main()
