"""Times ks.MsmBases beside ckzg and py-arkworks-bls12381, on one thread.

    pip install . ckzg py-arkworks-bls12381
    python benchmarks/msm_peers.py [--only kzg|arkworks]

The contenders take turns on fresh scalars, and their results must agree.
"""

import argparse
import importlib
import os
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import kernstamp as ks

ORDER = 0x73EDA753299D7D483339D80809A1D80553BDA402FFFE5BFEFFFFFFFF00000001
BLOB = 4096
G2_POINTS = 65

# Prepares a call for these big-endian scalars. Only the call, which returns a point, is timed.
Contender = Callable[[bytes], Callable[[], bytes]]


def arkworks() -> Any:
    """Its thread pool reads the variable when it starts."""
    os.environ["RAYON_NUM_THREADS"] = "1"
    return importlib.import_module("py_arkworks_bls12381")


def random_points(generator: Any, count: int) -> Iterator[Any]:
    """In the subgroup, a random step apart."""
    point, step = (generator * arkworks().Scalar(random.getrandbits(64)) for _ in range(2))
    for _ in range(count):
        point = point + step
        yield point


def compressed(point: Any) -> bytes:
    """Of a point of arkworks."""
    return bytes(point.to_compressed_bytes())


def ours(points: list[bytes], precompute_bytes: int) -> tuple[str, Contender]:
    """With a name that tells its memory."""
    bases = ks.MsmBases(
        "bls12_381", points, encoding="compressed", check=False, precompute_bytes=precompute_bytes
    )
    name = f"kernstamp, {bases.nbytes / 2**20:.1f} MiB of bases"
    return name, lambda scalars: lambda: bases.msm(scalars)


def race(title: str, count: int, rounds: int, contenders: Mapping[str, Contender]) -> None:
    """The first contender is the peer."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        scalars = b"".join(random.randrange(ORDER).to_bytes(32) for _ in range(count))
        results = set()
        for name, prepare in contenders.items():
            call = prepare(scalars)
            began = time.perf_counter()
            results.add(call())
            times[name].append(time.perf_counter() - began)
        if len(results) != 1:
            raise SystemExit(f"{title}: the results differ")
    medians = {name: statistics.median(own) for name, own in times.items()}
    print(f"{title}, median of {rounds}")
    for name, median in medians.items():
        print(f"  {name:<36}{median * 1e3:9.1f} ms{next(iter(medians.values())) / median:7.2f}x")


def beside_ckzg() -> None:
    """A commitment takes the same time under any setup, so this makes one up."""
    ckzg, ark = importlib.import_module("ckzg"), arkworks()
    g1 = [compressed(point) for point in random_points(ark.G1Point(), BLOB)]
    g2 = [compressed(point) for point in random_points(ark.G2Point(), G2_POINTS)]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "setup.txt")
        path.write_text("\n".join([f"{BLOB}", f"{G2_POINTS}", *map(bytes.hex, g1 + g2 + g1), ""]))
        setup = ckzg.load_trusted_setup(str(path), 0)
    points = [g1[int(f"{i:012b}"[::-1], 2)] for i in range(BLOB)]

    def peer(blob: bytes) -> Callable[[], bytes]:
        return lambda: bytes(ckzg.blob_to_kzg_commitment(blob, setup))

    race("A KZG blob", BLOB, 31, dict([("ckzg", peer), ours(points, 0), ours(points, 16 << 20)]))


def beside_arkworks() -> None:
    """Its points are decoded from bytes, and its scalars are made before the clock runs."""
    ark, count = arkworks(), 1 << 16
    points = [compressed(point) for point in random_points(ark.G1Point(), count)]
    theirs = [ark.G1Point.from_compressed_bytes_unchecked(point) for point in points]

    def peer(data: bytes) -> Callable[[], bytes]:
        little = (data[i : i + 32][::-1] for i in range(0, len(data), 32))
        scalars = [ark.Scalar.from_le_bytes(each) for each in little]
        return lambda: compressed(ark.G1Point.multiexp_unchecked(theirs, scalars))

    race("BLS12-381 at 2^16", count, 7, dict([("py-arkworks-bls12381", peer), ours(points, 0)]))


def main() -> None:
    """Runs both races, unless the command line names one."""
    races = {"kzg": beside_ckzg, "arkworks": beside_arkworks}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=races)
    only = parser.parse_args().only
    for name in [only] if only else races:
        races[name]()


if __name__ == "__main__":
    main()
