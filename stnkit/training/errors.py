"""Failures that the command line reports in a line or two, without a stack trace."""


class RunError(Exception):
    """A run cannot start or go on, for a reason that its message tells the user how to remove."""


class Diverged(RunError):
    """The loss or the weights are no longer finite. Every rank raises this at the same step."""

    @classmethod
    def at(cls, finding: str, step: int) -> "Diverged":
        return cls(
            f"{finding} at step {step}, so training stopped. "
            "Earlier checkpoints are kept. Try a lower optimizer.lr."
        )


class Interrupted(Exception):
    """A signal stopped the run, after it was saved. Every rank raises this at the same step."""

    def __init__(self, signal_number: int, step: int) -> None:
        super().__init__(signal_number, step)
        self.signal_number = signal_number
        self.step = step
