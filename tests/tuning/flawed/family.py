from kernstamp.codegen import Axis, Family

WAYS = ("slow", "quick", "wrong", "lazy", "tail", "crash", "meddle", "hang", "leave", "broken")
WAYS += ("second", "third")  # wrong in one of the other operations alone


class Flawed(Family):
    """Scales numbers. Most of its schedules are quick, and fail in some way."""

    axes = (Axis("n", (1,), numbers=(1, 2)),)
    schedules = {"scalar": (Axis("way", ("slow",), WAYS),)}

    def cases(self, kernel):
        return [{}]


FAMILY = Flawed()
