"""One run of a worker: what it holds, and the two threads that talk to the server.

The *courier* sends every write that is due and asks for as many jobs as there are free slots, so a busy worker makes
one round trip per job or batch. It never waits for jobs, since its answer also confirms the writes. Only when there
is nothing to write does the *poller* wait for them.
"""

import math
import os
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from .assignment import Assignment, Write, failure
from .claims import Claims, log
from .errors import Error, Refused
from .jobs import Duration, plain
from .transport import Transport

MOST_HELD = 10_000
REQUEST_BYTES = 8 << 20
LONGEST_SILENCE = 2.0
"""Even a long lease is renewed this often, since the reply is how a worker hears that a job was cancelled."""
POLL_WAIT = 20.0
DRAIN_POLL_WAIT = 0.1
SHORTEST_EMPTY_POLL = 0.05
LAST_WORDS = 3.0
"""How long a worker that abandons its jobs tries to give them back."""


@dataclass(frozen=True)
class Settings:
    path: str
    concurrency: int
    prefetch: int
    lease_for: Duration | None
    name: str | None

    def __post_init__(self) -> None:
        if self.concurrency < 1 or self.prefetch < 0 or self.concurrency + self.prefetch > MOST_HELD:
            raise ValueError(f"concurrency is at least 1, prefetch at least 0, and their sum at most {MOST_HELD}")


class Session:
    def __init__(
        self,
        settings: Settings,
        new_transport: Callable[[], Transport],
        start: Callable[[list[Assignment]], object],
        drain: bool,
    ) -> None:
        name = settings.name or f"{socket.gethostname()}:{os.getpid()}"
        self._claims = Claims(settings.path, {"worker": name, "lease_for": plain(settings.lease_for)}, new_transport)
        self._start, self._drain = start, drain
        self._capacity = settings.concurrency + settings.prefetch
        self.ended: Future[None] = Future()
        self.is_finishing = False

        self._lock = threading.RLock()
        self._wake_courier, self._wake_poller = threading.Condition(self._lock), threading.Condition(self._lock)
        self._held: dict[str, Assignment] = {}
        """The jobs that are still ours. A handler whose lease was lost keeps its slot until it ends."""
        self._outbox: deque[Write] = deque()
        self._free = self._capacity
        self._is_exchanging = False
        self._is_polling = True
        self._is_abandoning = False
        self._renew_every, self._renew_at = LONGEST_SILENCE, math.inf

    def begin(self) -> None:
        for loop in (self._courier, self._poller):
            threading.Thread(target=self._guard, args=(loop,), name=f"workmesh{loop.__name__}", daemon=True).start()

    def finish(self) -> None:
        """Claim no more, and end once the jobs that have started are settled."""
        with self._lock:
            self.is_finishing = True
            self._wake_poller.notify()
        self._claims.hang_up()

    def abandon(self) -> None:
        """Also stop the jobs in hand, and give them back with no attempt spent."""
        self.finish()
        with self._lock:
            self._is_abandoning = True
            self._outbox.extend(job._write("release") for job in self._stop_all())
            self._wake_courier.notify()
        deadline = threading.Timer(LAST_WORDS, self._end)
        deadline.daemon = True
        deadline.start()

    def settle(self, job: Assignment, write: Write) -> None:
        """The handler has ended. Any thread may call it."""
        if write.kind == "fail":
            log.warning("job %d, attempt %d failed; the job holds the traceback", job.id, job.attempt)
        with self._lock:
            self._free += 1
            if self._held.pop(job.lease, None):
                self._outbox.append(write)
            else:
                self._wake_poller.notify()
            self._wake_courier.notify()

    def _guard(self, loop: Callable[[], None]) -> None:
        try:
            loop()
        except BaseException as fault:
            self._end(fault)

    def _end(self, fault: BaseException | None = None) -> None:
        self.finish()
        with self._lock:
            if self.ended.done():
                return
            self._stop_all()
            self._claims.close()
            self._wake_courier.notify()
            if fault:
                self.ended.set_exception(fault)
            else:
                self.ended.set_result(None)

    def _stop_all(self) -> list[Assignment]:
        jobs, self._held = list(self._held.values()), {}
        for job in jobs:
            job._stop()
        return jobs

    def _is_idle(self) -> bool:
        return not (self._outbox or self._is_exchanging) and (self._free == self._capacity or self._is_abandoning)

    def _courier(self) -> None:
        while True:
            with self._lock:
                self._is_exchanging = False
                while not (writes := self._due()):
                    if self.ended.done() or (not self._is_polling and self._is_idle()):
                        return self._end()
                    self._wake_poller.notify()
                    self._wake_courier.wait(self._renew_at - time.monotonic() if self._held else None)
                self._is_exchanging = True
                # While writes are left behind, more jobs would only lengthen the pile.
                asked = 0 if self.is_finishing or self._outbox else self._free
                self._free -= asked
            self._take_in(self._deliver(writes, asked), asked)

    def _due(self) -> list[Write]:
        writes: list[Write] = []
        if self._held and (now := time.monotonic()) >= self._renew_at:
            self._renew_at = now + self._renew_every
            writes = [job._heartbeat() for job in self._held.values()]
        size = 0
        while self._outbox and size < REQUEST_BYTES and len(writes) < MOST_HELD:
            writes.append(self._outbox.popleft())
            size += len(writes[-1].json)
        return writes

    def _deliver(self, writes: list[Write], asked: int = 0) -> list[Any]:
        """Returns the jobs that came back. A request that is refused is halved, so one bad result spoils no other."""
        try:
            answer = self._claims.exchange(writes, asked)
        except Refused as refusal:
            if refusal.status in (401, 404):
                raise
            if len(writes) == 1:
                self._refused(writes[0], refusal)
                return []
            return self._deliver(writes[: len(writes) // 2]) + self._deliver(writes[len(writes) // 2 :])
        for refused in answer["refused"]:
            self._lose(refused["lease"], refused["code"])
        return list(answer["jobs"])

    def _refused(self, write: Write, refusal: Refused) -> None:
        log.warning("the server refused a %s: %s", write.kind, refusal)
        report = failure(write.lease, f"the server refused this attempt's outcome: {refusal.detail}")
        with self._lock:
            if job := self._held.get(write.lease):
                job._progress = None
            elif write.kind != "heartbeat" and write != report:
                self._outbox.append(report)

    def _lose(self, lease: str, code: str) -> None:
        log.warning("a job is no longer ours: %s", code)
        with self._lock:
            if job := self._held.pop(lease, None):
                job._stop()

    def _commit(self, write: Write) -> None:
        for refused in self._claims.exchange([write])["refused"]:
            self._lose(write.lease, refused["code"])
            raise Refused(409, refused["code"], "the job is no longer ours")

    def _poller(self) -> None:
        try:
            while asked := self._reserve_for_poll():
                began = time.monotonic()
                answer = self._poll(asked)
                if not answer["jobs"]:
                    if self._drain and self._is_idle() and (answer.get("answered_all") or self._claims.is_drained()):
                        self.finish()
                    elif not self.is_finishing:
                        # A server that is shutting down answers polls at once.
                        time.sleep(max(0, began + SHORTEST_EMPTY_POLL - time.monotonic()))
        except Error:
            if not self.is_finishing:
                raise
        with self._lock:
            self._is_polling = False
            self._wake_courier.notify()

    def _reserve_for_poll(self) -> int:
        with self._lock:
            self._wake_poller.wait_for(
                lambda: self.is_finishing or (self._free and not (self._outbox or self._is_exchanging))
            )
            asked = 0 if self.is_finishing else self._free
            self._free -= asked
            return asked

    def _poll(self, asked: int) -> dict[str, Any]:
        answer: dict[str, Any] = {"jobs": []}
        try:
            answer = self._claims.poll(asked, DRAIN_POLL_WAIT if self._drain else POLL_WAIT)
        except Refused as refusal:
            if refusal.status < 500:
                raise
            log.warning("%s; trying again", refusal)
            time.sleep(1)
        finally:
            self._take_in(answer["jobs"], asked)
        return answer

    def _take_in(self, claimed: list[Any], asked: int) -> None:
        jobs = [Assignment(job, self._commit) for job in claimed]
        with self._lock:
            if self.is_finishing:
                self._outbox.extend(job._write("release") for job in jobs)
                jobs = []
            self._free += asked - len(jobs)
            if jobs:
                every = min(LONGEST_SILENCE, *(job["lease_for"] / 3 for job in claimed))
                self._renew_every = min(self._renew_every, every)
                self._renew_at = min(self._renew_at if self._held else math.inf, time.monotonic() + every)
                self._held.update((job.lease, job) for job in jobs)
            self._wake_courier.notify()
        if jobs:
            self._start(jobs)
