"""Learning-rate schedules: functions from the share of the run done to a factor on the rate."""

import math

from stnkit._settings import check_count, check_number


class WarmupCosine:
    """Rises linearly from zero over the first `warmup_fraction` of the run, then falls to zero."""

    def __init__(self, warmup_fraction: float) -> None:
        self.warmup_fraction = check_number("warmup_fraction", warmup_fraction, 0, 1)

    def __call__(self, progress: float) -> float:
        if progress < self.warmup_fraction:
            return progress / self.warmup_fraction
        if progress >= 1:
            return 0.0
        decayed = (progress - self.warmup_fraction) / (1 - self.warmup_fraction)
        return (1 + math.cos(math.pi * decayed)) / 2


class StepDecay:
    """Cuts the run into `stages` equal parts, each at `factor` times the rate of the one before."""

    def __init__(self, stages: int, factor: float) -> None:
        self.stages = check_count("stages", stages)
        self.factor = check_number("factor", factor, 0, 1)

    def __call__(self, progress: float) -> float:
        return self.factor ** min(int(progress * self.stages), self.stages - 1)
