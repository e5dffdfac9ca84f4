"""Enqueueing in the caller's own transaction, so that a job exists if and only if that commits."""

from collections.abc import Awaitable, Mapping
from datetime import timedelta
from typing import Any, Protocol, Unpack

from .jobs import Options, plain
from .transport import encode

_TYPES = {
    "priority": "int",
    "delay": "interval",
    "run_at": "timestamptz",
    "max_attempts": "int",
    "timeout": "interval",
    "key": "text",
    "key_window": "interval",
    "replace": "boolean",
    "group": "text",
    "after": "bigint[]",
    "on_parent_failure": "text",
    "attributes": "jsonb",
    "run": "jsonb",
}


class Connection(Protocol):
    """Such as psycopg's, psycopg2's or Django's."""

    def cursor(self) -> Any: ...


class AsyncConnection(Protocol):
    def execute(self, query: Any, params: Any, /) -> Awaitable[Any]: ...


def enqueue_in(connection: Connection, queue: str, payload: object, **options: Unpack[Options]) -> int:
    """Enqueues through a connection to workmesh's database, and returns the job's id. It does not commit."""
    with connection.cursor() as cursor:
        cursor.execute(*_statement(queue, payload, options))
        return _id(cursor.fetchone())


async def enqueue_in_async(connection: AsyncConnection, queue: str, payload: object, **options: Unpack[Options]) -> int:
    """`enqueue_in` for psycopg's `AsyncConnection`."""
    cursor = await connection.execute(*_statement(queue, payload, options))
    return _id(await cursor.fetchone())


def _statement(queue: str, payload: object, options: Mapping[str, Any]) -> tuple[str, list[object]]:
    given = {name: value for name, value in options.items() if value is not None}
    if unknown := given.keys() - _TYPES.keys():
        raise TypeError(f"not an option of a job enqueued through SQL: {', '.join(sorted(unknown))}")
    named = "".join(f', "{name}" => %s::{_TYPES[name]}' for name in given)
    values = [_parameter(_TYPES[name], value) for name, value in given.items()]
    return f"select workmesh.enqueue(%s::text, %s::json{named}) as id", [queue, encode(payload).decode(), *values]


def _parameter(sql_type: str, value: Any) -> object:
    if sql_type == "interval":
        return timedelta(seconds=value) if isinstance(value, int | float) else value
    if sql_type == "jsonb":
        return encode(value).decode()
    return list(value) if sql_type == "bigint[]" else plain(value)


def _id(row: Any) -> int:
    """Whichever kind of row the connection makes."""
    return int(row["id"] if isinstance(row, Mapping) else row[0])
