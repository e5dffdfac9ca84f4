"""What can go wrong between a client and its server."""

from .jobs import Job


class Error(Exception):
    """The base of the errors here."""

    is_passing = False
    """Whether the same request may well succeed a little later."""
    is_in_doubt = False
    """Whether the request may have taken effect all the same."""


class Refused(Error):
    """The server said no. `code` is stable, and `detail` names the cause."""

    def __init__(self, status: int, code: str, detail: str) -> None:
        super().__init__(status, code, detail)
        self.status, self.code, self.detail = status, code, detail
        self.is_passing = status in (429, 503)
        self.is_in_doubt = status >= 500 and code not in ("busy", "backlogged")

    def __str__(self) -> str:
        return f"{self.detail} ({self.code})"


class Unreachable(Error):
    """The request was never sent."""

    is_passing = True


class NoAnswer(Error):
    """The request may or may not have taken effect."""

    is_passing = True
    is_in_doubt = True


class JobFailed(Error):
    """The job that was waited for failed or was cancelled."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.job = job

    def __str__(self) -> str:
        return f"job {self.job.id} {self.job.state}" + (f": {self.job.error}" if self.job.error else "")
