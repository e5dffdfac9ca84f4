"""The jobs in hand: which run, which wait for a slot, and when their leases need renewing."""

import math
import time
from collections import deque

from .assignment import Assignment, Write
from .pace import PATIENCE, Pace

MOST_HELD = 10_000
LONGEST_SILENCE = 2.0
"""Even a long lease is renewed this often, since the reply is how a worker hears that a job was cancelled."""


class Held:
    """Its session's lock guards it."""

    def __init__(self, concurrency: int, prefetch: int | None) -> None:
        self._concurrency, self._pace = concurrency, Pace(concurrency, prefetch)
        self.ours: dict[str, Assignment] = {}
        """By lease. A handler whose lease was lost keeps its slot until it ends."""
        self._started: dict[str, float] = {}
        self._waiting: deque[tuple[Assignment, float]] = deque()
        self._renew_every, self._renew_at = LONGEST_SILENCE, math.inf

    def __len__(self) -> int:
        return len(self._started) + len(self._waiting)

    def free_slots(self) -> int:
        return self._concurrency - len(self)

    def room(self) -> int:
        """The free slots, and as many as may wait for one."""
        return min(MOST_HELD, self._concurrency + self._pace.ahead()) - len(self)

    def add(self, jobs: list[Assignment], lease_for: float) -> tuple[list[Assignment], list[Write]]:
        """Returns the jobs to start, and the releases of those that must not wait."""
        now, every = time.monotonic(), min(LONGEST_SILENCE, lease_for / 3)
        self._renew_every = min(self._renew_every, every)
        self._renew_at = min(self._renew_at if self.ours else math.inf, now + every)
        self.ours.update((job.lease, job) for job in jobs)
        self._waiting.extend((job, now) for job in jobs)
        starting = list(iter(lambda: self._next(now), None))
        # Were the worker killed, a job that waited on its last attempt would fail without having run.
        is_at_risk = self._pace.is_adaptive and any(job.last_attempt for job in jobs)
        return starting, self.give_back() if is_at_risk else []

    def end(self, job: Assignment) -> Assignment | None:
        """Frees the job's slot, and returns the job that takes it."""
        now = time.monotonic()
        self._pace.record(now - self._started.pop(job.lease))
        return self._next(now)

    def give_back(self) -> list[Write]:
        """The releases of the jobs that wait."""
        self._pace.start_over()
        waiting, self._waiting = self._waiting, deque()
        return [job._write("release") for job, _ in waiting if self.ours.pop(job.lease, None)]

    def stop_all(self) -> list[Assignment]:
        jobs, self.ours = list(self.ours.values()), {}
        for job in jobs:
            job._stop()
        return jobs

    def due(self) -> list[Write]:
        """The releases of jobs that have waited too long, and a heartbeat for every other once any is due."""
        now = time.monotonic()
        writes = self.give_back() if now >= self._give_back_at() else []
        if self.ours and now >= self._renew_at:
            self._renew_at = now + self._renew_every
            writes += [job._heartbeat() for job in self.ours.values()]
        return writes

    def seconds_until_due(self) -> float | None:
        return min(self._renew_at, self._give_back_at()) - time.monotonic() if self.ours else None

    def _give_back_at(self) -> float:
        return self._waiting[0][1] + PATIENCE if self._waiting and self._pace.is_adaptive else math.inf

    def _next(self, now: float) -> Assignment | None:
        while self._waiting and len(self._started) < self._concurrency:
            job, _ = self._waiting.popleft()
            if not job.stopped:
                self._started[job.lease] = now
                return job
        return None
