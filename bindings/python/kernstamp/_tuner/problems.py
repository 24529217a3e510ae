"""Finds the problems that a manifest gives the tuner."""

from collections.abc import Collection, Mapping, Set
from dataclasses import dataclass, field

from ..codegen import ANY, Kernel
from ..codegen.manifest import Manifest
from ..codegen.model import Sizes, Value
from ..codegen.targets import FEATURES

UNSIZED = Sizes()

Inputs = Mapping[str, str]  # An entry says this of its data, in words for the workload.


@dataclass
class Problem:
    """A problem is one family, target and point on the axes, at each size that it names."""

    device: str
    # Plans on this device get these now. UNSIZED is for plans that name no sizes.
    current: dict[Sizes, Kernel] = field(default_factory=dict)
    # These sizes have an entry for this device or for any. Plans at the others get `current`
    # only while there is no such entry at all.
    placed: set[Sizes] = field(default_factory=set)
    # The data is the same on any device, so the first entry that describes it at a size holds.
    inputs: dict[Sizes, Inputs] = field(default_factory=dict)

    @property
    def kernel(self) -> Kernel:
        return next(iter(self.current.values()))

    @property
    def label(self) -> str:
        family, target, *values = self.kernel.slot
        axes = zip(self.kernel.problem, values, strict=True)
        return " ".join([str(family), *(f"{axis}={value}" for axis, value in axes), str(target)])

    @property
    def sizes(self) -> list[Sizes]:
        """Lists those to time at. With none, the workload has its own."""
        return [sizes for sizes in self.current if sizes != UNSIZED] or [UNSIZED]

    def at(self, sizes: Sizes) -> Kernel:
        """Sizes with no entry get the kernel for plans that name none."""
        return self.current.get(sizes) or self.current.get(UNSIZED, self.kernel)

    def inputs_at(self, sizes: Sizes) -> Inputs:
        """Sizes with no entry get the first entry's."""
        return self.inputs.get(sizes, next(iter(self.inputs.values()), {}))

    def to_write(self, changed: Set[Sizes]) -> set[Sizes]:
        """Picks sizes with a new winner, and those that would get another size's kernel."""
        unplaced = self.current.keys() - self.placed
        if changed:
            return {*changed, *unplaced}
        return {sizes for sizes in unplaced if self._is_shadowed(sizes)}

    def _is_shadowed(self, sizes: Sizes) -> bool:
        return any(self.current[other] != self.current[sizes] for other in self.placed)

    def obstacle(self) -> str | None:
        """Says why there is nothing to time."""
        kernel = self.kernel
        if not self.device:
            return f"{' with '.join([kernel.target, *kernel.features])} does not run here"
        if not kernel.family.schedules[kernel.target]:
            return "there is only one schedule"
        if not stand_ins(kernel):
            return "its family's cases() give no value for an axis that is 'any'"
        return None


def stand_ins(kernel: Kernel) -> list[Mapping[str, Value]]:
    """Lists the problems that the kernel is tried on, with no 'any' left. The largest come last."""
    opened = [axis for axis, value in kernel.problem.items() if value == ANY]
    if not opened:
        return [kernel.problem]
    usable = (sizes for sizes in kernel.family.stand_ins(kernel) if sizes.keys() >= set(opened))
    points = sorted({tuple(sizes[axis] for axis in opened) for sizes in usable})
    return [{**kernel.problem, **dict(zip(opened, point, strict=True))} for point in points]


def find_problems(
    manifest: Manifest, devices: Mapping[str, str], features: Collection[str] = FEATURES
) -> list[Problem]:
    """Keeps the manifest's order.

    `devices` has the model that runs each target here, and `features` has those of the CPU.
    """
    problems: dict[object, Problem] = {}
    best_rank: dict[object, int] = {}
    for entry in manifest.entries:
        device, sizes = entry.placement
        for kernel in entry.kernels():
            runs = all(feature in features for feature in kernel.features)
            model = devices.get(kernel.target, "") if runs else ""
            problem = problems.setdefault(kernel.slot, Problem(model))
            own = 1 if not device else 0 if device == problem.device else 2  # as in the runtime
            if own < best_rank.get((kernel.slot, sizes), 3):
                best_rank[kernel.slot, sizes] = own
                problem.current[sizes] = kernel
            if own < 2:
                problem.placed.add(sizes)
            if not problem.inputs.get(sizes):
                problem.inputs[sizes] = entry.inputs
    for problem in problems.values():
        if len(problem.current) > 1:
            problem.current.setdefault(UNSIZED, problem.kernel)
    return list(problems.values())


def describe_sizes(sizes: Sizes) -> str:
    return " ".join(f"{key}={size}" for key, size in sizes._asdict().items() if size) or "any size"
