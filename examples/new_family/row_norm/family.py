from kernstamp.codegen import ANY, Axis, Family, In, Kernel, Operation, Out


class RowNormFamily(Family):
    """Scales each row to length 1. Zeros stay zeros."""

    axes = (Axis("dim", default=(ANY,), words=(ANY,), numbers=range(1, 4097), prefix="d"),)
    schedules = {
        "cpu": (Axis("unroll", (4,), numbers=(1, 2, 4, 8), prefix="u"),),
        "cuda": (Axis("warps", (4,), numbers=(1, 2, 4, 8), prefix="w"),),
    }
    operations = (Operation("run", In("x", "f32", "rows", "dim"), Out("y", "f32", "rows", "dim")),)

    def cases(self, kernel: Kernel) -> list[dict[str, int]]:
        dim = kernel.problem["dim"]
        return [{"dim": int(size)} for size in ((1, 7, 8, 33, 1000) if dim == ANY else (dim,))]


FAMILY = RowNormFamily()
