"""Learning-rate schedules: functions from the share of the run done to a factor on the rate."""

import math
from abc import ABC, abstractmethod

from stnkit._settings import check_count, check_number


class _Schedule(ABC):
    """Rises linearly from zero over the first `warmup_fraction` of the run, then decays."""

    def __init__(self, warmup_fraction: float) -> None:
        self.warmup_fraction = check_number("warmup_fraction", warmup_fraction, 0, 1)

    def __call__(self, progress: float) -> float:
        if progress < self.warmup_fraction:
            return progress / self.warmup_fraction
        if progress >= 1:
            return self._decay(1)
        return self._decay((progress - self.warmup_fraction) / (1 - self.warmup_fraction))

    @abstractmethod
    def _decay(self, progress: float) -> float:
        """Return the factor at this share of the steps after the warm-up."""


class WarmupCosine(_Schedule):
    """After the warm-up, falls to zero on a cosine."""

    def _decay(self, progress: float) -> float:
        return (1 + math.cos(math.pi * progress)) / 2


class StepDecay(_Schedule):
    """After the warm-up, `stages` equal parts, each at `factor` times the rate of the last."""

    def __init__(self, stages: int, factor: float, warmup_fraction: float = 0) -> None:
        super().__init__(warmup_fraction)
        self.stages = check_count("stages", stages)
        self.factor = check_number("factor", factor, 0, 1)

    def _decay(self, progress: float) -> float:
        return self.factor ** min(int(progress * self.stages), self.stages - 1)
