from kernstamp.codegen import ANY, Axis, Family, Fault, InOut, Kernel, Operation, Table

SIZES = tuple(2**log for log in range(4, 13))
PRIMES = (998244353, 2147389441)  # The second is the largest below 2^31 that has every size.
DATA = InOut("data", "u32", "batch", "n")


class Ntt(Family):
    """Takes each row x to X[k] = sum of x[j] w^(jk) modulo a prime, or back."""

    axes = (
        Axis("prime", (ANY,), (ANY,), range(3, 2**31), prefix="p"),
        Axis("n", (ANY,), (ANY,), SIZES, prefix="n"),
    )
    schedules = {
        "cpu": (Axis("unroll", (2,), numbers=(1, 2, 4), prefix="u"),),
        "cuda": (Axis("threads", (128,), numbers=(32, 64, 128, 256), prefix="t"),),
    }
    operations = (Operation("forward", DATA), Operation("inverse", DATA))
    # `roots` has w^i, then w^-i, for i below n / 2, and last 1 / n. A root r's quotient is
    # floor(2^32 r / prime), with which Shoup's method needs no division.
    state = (Table("roots", "u32"), Table("quotients", "u32"))
    faults = (Fault("unreduced", "data", "element {position} is {value}, not below the prime"),)

    def cases(self, kernel: Kernel) -> list[dict[str, int]]:
        prime, n = kernel.problem.values()
        primes, sizes = (PRIMES if prime == ANY else [prime]), (SIZES if n == ANY else [n])
        return [{"prime": int(p), "n": int(size)} for p in primes for size in sizes]


FAMILY = Ntt()
