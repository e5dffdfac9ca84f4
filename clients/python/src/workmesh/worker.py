"""Running a function for each job: a plain one on threads, an async one as tasks."""

import asyncio
import contextlib
import functools
import inspect
import signal
import threading
from collections.abc import Callable, Iterator
from queue import SimpleQueue
from typing import Any

from .assignment import Assignment, Release
from .session import Session, Settings
from .transport import Transport

Handler = Callable[[Assignment], Any]


class Worker:
    """Made by `Client.worker`. Calling it calls the function itself, as a test would."""

    def __init__(self, handler: Handler, settings: Settings, new_transport: Callable[[], Transport]) -> None:
        self.handler = handler
        self._settings, self._new_transport = settings, new_transport
        self._session: Session | None = None

    def __call__(self, job: Assignment) -> Any:
        return self.handler(job)

    def run(self, *, drain: bool = False) -> None:
        """Works until stopped, or with `drain` until nothing is ready, running or waiting for a retry.

        On the main thread, the first SIGTERM or Ctrl-C is `finish`, and the second `abandon`. An outage is waited
        out; only a refusal that waiting cannot cure, such as a bad token, is raised.
        """
        with self._signals():
            if inspect.iscoroutinefunction(self.handler):
                asyncio.run(self.run_async(drain=drain))
            else:
                self._run_threads(drain)

    async def run_async(self, *, drain: bool = False) -> None:
        """As `run`, for an async function in a running loop. It leaves signals alone; cancelling it is `abandon`."""
        if not inspect.iscoroutinefunction(self.handler):
            raise TypeError("run_async needs an async function; call run, on a thread if need be")
        loop = asyncio.get_running_loop()
        tasks: set[asyncio.Task[Any]] = set()

        async def attempt(job: Assignment) -> Any:
            try:
                return await self._call(session, job)
            except SystemExit as exit:
                raise RuntimeError("the function tried to exit") from exit

        def start(jobs: list[Assignment]) -> None:
            for job in jobs:
                tasks.add(task := loop.create_task(attempt(job)))
                job._on_stop = functools.partial(loop.call_soon_threadsafe, task.cancel)
                task.add_done_callback(functools.partial(settle, job))

        def settle(job: Assignment, task: asyncio.Task[Any]) -> None:
            tasks.remove(task)
            if following := session.settle(job, job._settlement(task.result)):
                start([following])

        session = self._begin(lambda jobs: loop.call_soon_threadsafe(start, jobs), drain)
        ended = asyncio.wrap_future(session.ended)
        try:
            await asyncio.shield(ended)
        except asyncio.CancelledError:
            session.abandon()
            await ended
            raise

    def finish(self) -> None:
        """Claim no more, and return from `run` once the jobs that have started are settled."""
        if self._session:
            self._session.finish()

    def abandon(self) -> None:
        """Give back the jobs in hand, with no attempt spent, and return from `run` without waiting for them."""
        if self._session:
            self._session.abandon()

    def _begin(self, start: Callable[[list[Assignment]], object], drain: bool) -> Session:
        self._session = Session(self._settings, self._new_transport, start, drain)
        self._session.begin()
        return self._session

    def _call(self, session: Session, job: Assignment) -> Any:
        if job.stopped or session.is_finishing:
            raise Release
        return self.handler(job)

    def _run_threads(self, drain: bool) -> None:
        waiting: SimpleQueue[Assignment | None] = SimpleQueue()

        def start(jobs: list[Assignment]) -> None:
            for job in jobs:
                waiting.put(job)

        def attempt(job: Assignment) -> Any:
            result = self._call(session, job)
            # An async function that a plain decorator hides, or an object with an async `__call__`.
            return asyncio.run(result) if inspect.iscoroutine(result) else result

        def serve() -> None:
            while job := waiting.get():
                while job:
                    job = session.settle(job, job._settlement(functools.partial(attempt, job)))

        session = self._begin(start, drain)
        # Daemons, since a function that was abandoned must not keep the process alive.
        threads = [threading.Thread(target=serve, daemon=True) for _ in range(self._settings.concurrency)]
        try:
            for thread in threads:
                thread.start()
            session.ended.result()
        finally:
            session.finish()
            for _ in threads:
                waiting.put(None)

    @contextlib.contextmanager
    def _signals(self) -> Iterator[None]:
        def stop(*_: object) -> None:
            if self._session is None:
                raise KeyboardInterrupt
            self.abandon() if self._session.is_finishing else self.finish()

        is_main = threading.current_thread() is threading.main_thread()
        previous = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM) if is_main}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)
