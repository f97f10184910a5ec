"""What the client raises. A denial, a timeout and a failed program are results, and are not raised."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .messages import Reason, Status


class Error(Exception):
    """Sluice could not be asked, or did not answer."""


class Unavailable(Error):
    """The server is out of reach. An execution that it had accepted may still finish."""


class FileWarning(UserWarning):
    """A file was read masked or uninspected, was left out, or will not work as it was written."""


class Refused(Error):
    """Sluice refused a call that is not answered with a result, such as a download."""

    def __init__(self, status: Status, reasons: Sequence[Reason], retry_after: timedelta | None = None) -> None:
        super().__init__(status, reasons, retry_after)
        self.status = status
        self.reasons = reasons
        self.retry_after = retry_after
        """When the call is worth making again, if the server says."""

    def __str__(self) -> str:
        return ": ".join([self.status, *(reason.message for reason in self.reasons)])
