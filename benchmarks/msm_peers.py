"""Times ks.MsmBases on one thread beside ckzg and arkworks, whose results must agree."""

import importlib.metadata
import os
import random
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import kernstamp as ks
from lib.bench import results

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


def ours(points: list[bytes], precompute_bytes: int) -> Contender:
    """On compressed points."""
    bases = ks.MsmBases(
        "bls12_381", points, encoding="compressed", check=False, precompute_bytes=precompute_bytes
    )
    return lambda scalars: lambda: bases.msm(scalars)


def race(title: str, count: int, rounds: int, contenders: Mapping[str, Contender]) -> None:
    """They take turns on fresh scalars."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        scalars = b"".join(random.randrange(ORDER).to_bytes(32) for _ in range(count))
        points = set()
        for name, prepare in contenders.items():
            call = prepare(scalars)
            began = time.perf_counter()
            points.add(call())
            times[name].append(time.perf_counter() - began)
        if len(points) != 1:
            raise SystemExit(f"{title}: the results differ")
    results.emit(title, "call", times, variants=["precomputed"])


def beside_ckzg(name: str) -> None:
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

    precomputed = ours(points, 16 << 20)
    race(name, BLOB, 31, {results.OURS: ours(points, 0), "ckzg": peer, "precomputed": precomputed})


def beside_arkworks(name: str) -> None:
    """Its points are decoded from bytes, and its scalars are made before the clock runs."""
    ark, count = arkworks(), 1 << 16
    points = [compressed(point) for point in random_points(ark.G1Point(), count)]
    theirs = [ark.G1Point.from_compressed_bytes_unchecked(point) for point in points]

    def peer(data: bytes) -> Callable[[], bytes]:
        little = (data[i : i + 32][::-1] for i in range(0, len(data), 32))
        scalars = [ark.Scalar.from_le_bytes(each) for each in little]
        return lambda: compressed(ark.G1Point.multiexp_unchecked(theirs, scalars))

    race(name, count, 7, {results.OURS: ours(points, 0), "arkworks": peer})


def main(wanted: str) -> None:
    """Runs the races whose names match."""
    for name, run, peer in (
        ("msm/cpu/peers/kzg_blob", beside_ckzg, "ckzg"),
        ("msm/cpu/peers/bls12_381/log16", beside_arkworks, "py-arkworks-bls12381"),
    ):
        if re.search(wanted, f"{name}/"):
            results.emit_version(peer, importlib.metadata.version(peer))
            run(name)


if __name__ == "__main__":
    main(sys.argv[1])
