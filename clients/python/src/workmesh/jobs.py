"""Jobs as they go to the server and come back."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from datetime import datetime, timedelta
from typing import Any, Literal, Self, TypedDict, Unpack

Duration = float | str | timedelta
"""Seconds, text such as "90s", or a timedelta."""

State = Literal["scheduled", "blocked", "ready", "running", "completed", "failed", "cancelled"]


class Options(TypedDict, total=False):
    """The options of a job. `None` is the same as leaving one out."""

    priority: int | None
    delay: Duration | None
    run_at: datetime | str | None
    max_attempts: int | None
    timeout: Duration | None
    key: str | None
    key_window: Duration | None
    replace: bool | None
    group: str | None
    name: str | None
    after: Sequence[int | str] | None
    on_parent_failure: Literal["wait", "cancel", "run"] | None
    attributes: dict[str, Any] | None
    run: dict[str, Any] | None


class NewJob:
    """A payload with its options, and with its queue where that is not the one named elsewhere."""

    def __init__(self, payload: object, *, queue: str | None = None, **options: Unpack[Options]) -> None:
        given: dict[str, object] = {"queue": queue, **options}
        self.fields = {"payload": payload} | {name: plain(value) for name, value in given.items() if value is not None}


def plain(option: object) -> object:
    """An option's value as JSON holds it."""
    if isinstance(option, timedelta):
        return option.total_seconds()
    if isinstance(option, datetime):
        if option.utcoffset() is None:
            raise ValueError(f"{option} has no time zone; use datetime.now(UTC) or .astimezone()")
        return option.isoformat()
    return list(option) if isinstance(option, range) else option


@dataclass(frozen=True, slots=True)
class Enqueued:
    id: int
    duplicate: bool
    """The key was taken, and `id` is the job that holds it."""


@dataclass(frozen=True, slots=True)
class Job:
    id: int
    queue: str
    state: State
    attempt: int
    max_attempts: int
    priority: int
    payload: Any
    result: Any
    flags: list[str]
    error: str | None
    waiting_for: str | None
    progress: Any
    checkpoint: Any
    key: str | None
    group: str | None
    after: list[int]
    attributes: dict[str, Any] | None
    history: list[dict[str, Any]]
    run: dict[str, Any] | None

    @classmethod
    def from_json(cls, job: dict[str, Any]) -> Self:
        return cls(**{field.name: job[field.name] for field in fields(cls)})

    @property
    def is_finished(self) -> bool:
        return self.state in ("completed", "failed", "cancelled")
