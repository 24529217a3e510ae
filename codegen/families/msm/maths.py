"""Checking a curve needs this number theory. Points are affine, and None is infinity."""

import hashlib
import itertools
import math

Point = tuple[int, int] | None

_ROUNDS = 24


def is_prime(n: int) -> bool:
    """Runs Miller-Rabin on n > 3. Bases are hashed from n, so no composite can be made to pass."""
    twos = ((n - 1) & (1 - n)).bit_length() - 1
    for round_ in range(_ROUNDS):
        digest = hashlib.sha512(f"{n} {round_}".encode()).digest()
        x = pow(2 + int.from_bytes(digest) % (n - 3), (n - 1) >> twos, n)
        if x != 1 and all(pow(x, 1 << i, n) != n - 1 for i in range(twos)):
            return False
    return True


def add(first: Point, second: Point, p: int) -> Point:
    """Applies the group law of y^2 = x^3 + b."""
    if first is None or second is None:
        return first or second
    (x1, y1), (x2, y2) = first, second
    if x1 == x2 and (y1 + y2) % p == 0:
        return None
    rise, run = (3 * x1 * x1, 2 * y1) if x1 == x2 else (y2 - y1, x2 - x1)
    slope = rise * pow(run, -1, p)
    x = (slope * slope - x1 - x2) % p
    return x, (slope * (x1 - x) - y1) % p


def multiply(scalar: int, point: Point, p: int) -> Point:
    """The scalar must not be negative."""
    total: Point = None
    for bit in f"{scalar:b}":
        total = add(total, total, p)
        if bit == "1":
            total = add(total, point, p)
    return total


def cube_root_of_one(prime: int) -> int:
    """Returns a root other than 1. The prime must be 1 modulo 3."""
    powers = (pow(base, (prime - 1) // 3, prime) for base in itertools.count(2))
    return next(root for root in powers if root != 1)


def subgroup_test(p: int, r: int, generator: tuple[int, int]) -> tuple[int, int, int]:
    """Finds u, v and beta, such that u (x, y) + v (beta x, y) is infinity in the subgroup alone.

    With beta a cube root of one, that map has degree u^2 - uv + v^2. If this is r and the map sends
    the generator to infinity, its kernel is the subgroup, and u and v have half the length of r.
    """
    if p % 3 == 1 and r % 3 == 1:
        x, y = generator
        root = cube_root_of_one(p)
        for beta, (u, v) in itertools.product((root, root * root % p), _of_norm(r)):
            if add(multiply(u, generator, p), multiply(v, (beta * x % p, y), p), p) is None:
                return u, v, beta
    return r, 0, 1


def _of_norm(r: int) -> list[tuple[int, int]]:
    """Finds u > v > 0 with u^2 - uv + v^2 = r by Cornacchia's method, the smaller v first."""
    larger, a = r, (2 * cube_root_of_one(r) + 1) % r  # a square root of -3
    while a * a > r:
        larger, a = a, larger % a
    b = math.isqrt((r - a * a) // 3)  # r = a^2 + 3 b^2
    u, v = max(a + b, 2 * b), min(a + b, 2 * b)
    return [(u, v) for v in sorted((v, u - v)) if u * u - u * v + v * v == r]
