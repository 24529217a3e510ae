from kernstamp.codegen import ANY, Axis, Family, Kernel


class RowNormFamily(Family):
    """Scales each row to length 1."""

    axes = (Axis("dim", default=(ANY,), words=(ANY,), numbers=range(1, 4097), prefix="d"),)
    schedules = {
        "avx2": (Axis("unroll", (4,), numbers=(1, 2, 4, 8), prefix="u"),),
        "cuda": (Axis("warps", (4,), numbers=(1, 2, 4, 8), prefix="w"),),
    }

    def constants(self, kernel: Kernel) -> dict[str, object]:
        dim = kernel.problem["dim"]  # as a constant, it lets the compiler unroll
        return {"dim": "call.dim" if dim == ANY else dim, **kernel.schedule}

    def cases(self, kernel: Kernel) -> list[dict[str, int]]:
        dim = kernel.problem["dim"]
        return [{"dim": int(size)} for size in ((1, 7, 8, 33, 1000) if dim == ANY else (dim,))]


FAMILY = RowNormFamily()
