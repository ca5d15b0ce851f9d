"""The errors that reach a user. Each carries its exit status and is printed without a traceback."""

from typing import ClassVar, Literal


class KnowngoodError(Exception):
    """What failed and why, with the remedy and the decisive log lines kept apart."""

    exit_code: ClassVar[int] = 3
    status: ClassVar[Literal["failed", "error", "not-run"]] = "error"
    """What a cell's verdict becomes when one of its stages raises this."""

    def __init__(self, message: str, fix: str | None = None, excerpt: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.fix = fix
        self.excerpt = excerpt


class NegativeAnswer(KnowngoodError):
    """The command worked and the answer is no."""

    exit_code = 1


class InputError(KnowngoodError):
    """Bad usage or a bad file."""

    exit_code = 2


class HostError(KnowngoodError):
    """The host or the network is at fault. It says nothing about a cell."""


class CellFailure(KnowngoodError):
    """The cell is at fault: it does not resolve or does not build."""

    exit_code = 1
    status = "failed"


class NotRunnable(KnowngoodError):
    """The cell cannot be tried until the user supplies something."""

    exit_code = 1
    status = "not-run"
