"""Enqueue jobs on a workmesh server, and work on them."""

from .assignment import Assignment, GiveUp, Release, Retry
from .client import Client
from .errors import Error, JobFailed, NoAnswer, Refused, Unreachable
from .jobs import Duration, Enqueued, Job, NewJob, Options
from .sql import enqueue_in, enqueue_in_async
from .worker import Worker

__all__ = [
    "Assignment",
    "Client",
    "Duration",
    "Enqueued",
    "Error",
    "GiveUp",
    "Job",
    "JobFailed",
    "NewJob",
    "NoAnswer",
    "Options",
    "Refused",
    "Release",
    "Retry",
    "Unreachable",
    "Worker",
    "enqueue_in",
    "enqueue_in_async",
]
