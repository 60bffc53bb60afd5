"""Failures that the command line reports in a line or two, without a stack trace."""


class RunError(Exception):
    """A run cannot start or go on, for a reason that its message tells the user how to remove."""
