"""What became slower between two runs."""

from collections.abc import Iterator
from dataclasses import dataclass

from lib.bench.results import Run, Time, duration
from lib.setup import ToolError

LEAST_CHANGE = 0.05


@dataclass(frozen=True)
class Change:
    """One of kernstamp's times in both runs."""

    name: str
    old: Time
    new: Time
    drift: float | None  # how many times as long a peer of the same case took

    @property
    def factor(self) -> float:
        """Times as long as before."""
        return self.new.seconds / self.old.seconds

    @property
    def verdict(self) -> str:
        """Empty within the noise of the samples."""
        limit = 1 + max(LEAST_CHANGE, self.old.spread + self.new.spread)
        return "slower" if self.factor > limit else "faster" if self.factor < 1 / limit else ""


def changes(old: Run, new: Run) -> Iterator[Change]:
    """For the cases that both have."""
    before = {(case.name, time.who): time for case in old.cases for time in case.times}
    for case in new.cases:
        pairs = [(before[case.name, t.who], t) for t in case.times if (case.name, t.who) in before]
        drift = next(
            (b.seconds / a.seconds for a, b in pairs if b.role == "peer" and b.spread), None
        )
        for a, b in pairs:
            if b.role in ("ours", "variant"):
                yield Change(f"{case.name} {b.who}", a, b, drift)


def show(old: Run, new: Run) -> bool:
    """Prints the changes, and returns whether any is a regression."""
    found = list(changes(old, new))
    if not found:
        raise ToolError("the two results have no case in common")
    for key in old.machine.keys() & new.machine.keys():
        if old.machine[key] != new.machine[key]:
            print(f"warning: {key} was {old.machine[key]}, and is {new.machine[key]}")
    for change in sorted((each for each in found if each.verdict), key=lambda each: -each.factor):
        times = f"{duration(change.old.seconds)} -> {duration(change.new.seconds)}"
        drift = f"; its peer {change.drift:.2f}x" if change.drift else ""
        print(f"{change.verdict}  {change.name:<64}{times:>20}  {change.factor:.2f}x{drift}")
    verdicts = [change.verdict for change in found]
    lone = len({case.name for case in old.cases} ^ {case.name for case in new.cases})
    print(
        f"{verdicts.count('slower')} slower, {verdicts.count('faster')} faster, "
        f"{verdicts.count('')} within the noise; {lone} cases are in one result only"
    )
    return "slower" in verdicts
