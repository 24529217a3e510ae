from kernstamp.codegen import (
    ANY,
    Axis,
    Family,
    Fault,
    In,
    InOut,
    Operation,
    Out,
    Scalar,
    Scratch,
    Table,
)


class Blend(Family):
    """Has one of everything that a family may declare."""

    axes = (
        Axis("type", ("f32",), ("f32", "f64")),
        Axis("seed", (ANY,), (ANY,), range(2**64), prefix="s"),
        Axis("dim", (ANY,), (ANY,), range(1, 100), prefix="d"),
    )
    schedules = {"scalar": (Axis("way", (1,), numbers=(1, 2), prefix="w"),), "cuda": ()}
    operations = (
        # y[i, j, k] = alpha x[i, j, last - k] + offsets[k] + shift, and totals has each row's sum.
        Operation(
            "mirror",
            In("x", "type", "batch", "rows", "dim"),
            Scalar("alpha", "f64"),
            Scalar("shift", "i32", -1),
            Out("y", "type", "batch", "rows", "dim"),
            Out("totals", "f64", "batch", "rows"),
            Scratch("staged", "type", "batch", "rows", "padded"),
        ),
        Operation("count_up", Out("words", "u64", "count", 2)),
        Operation("halve", InOut("words", "u64", "count", 2)),
    )
    state = (Table("offsets", "f32"), Scalar("padded", "u64"))
    faults = (
        Fault("odd", "words", 'word {position} is {value}, which is "odd"'),
        Fault("not_finite", "x", "element {position}, in row {row}, is not finite"),
    )

    def cases(self, kernel):
        return [{"seed": 2**64 - 2, "dim": 5}]


FAMILY = Blend()
