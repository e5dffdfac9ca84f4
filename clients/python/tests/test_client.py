import asyncio
import os
from datetime import UTC, datetime, timedelta

import psycopg
import pytest
from psycopg.rows import dict_row

import workmesh

PAYLOAD = {"big": 2**64, "text": "\0🦀'%s"}


def ready(client, queue):
    return client.request("GET", f"/v1/queues/{queue}")["counts"]["ready"]


@pytest.mark.parametrize("way", ["http", "sql"])
def test_a_job_keeps_its_payload_and_options(client, queue, way):
    def enqueue(payload, **options):
        if way == "http":
            return client.enqueue(queue, payload, **options).id
        with psycopg.connect(os.environ["DATABASE_URL"], row_factory=dict_row) as connection:
            return workmesh.enqueue_in(connection, queue, payload, **options)

    options = {"priority": 3, "max_attempts": 2, "key": "k", "group": "g", "attributes": {"trace": "t"}}
    id = enqueue(PAYLOAD, delay=timedelta(hours=1), timeout="1m 30s", key_window=60, replace=None, **options)
    job = client.job(id)
    assert (job.payload, job.state) == (PAYLOAD, "scheduled")
    assert {name: getattr(job, name) for name in options} == options
    assert client.request("GET", f"/v1/jobs/{id}")["timeout"] == 90

    assert enqueue("new", key="k", replace=True, run_at=datetime(2100, 1, 1, tzinfo=UTC)) == id
    assert client.job(id).payload == "new"
    assert client.job(enqueue(None, after=[id], on_parent_failure="cancel")).state == "blocked"
    with pytest.raises(ValueError, match="time zone"):
        enqueue(1, run_at=datetime(2100, 1, 1))


def test_a_rollback_leaves_no_job(client, queue):
    async def enqueue_twice():
        async with await psycopg.AsyncConnection.connect(os.environ["DATABASE_URL"]) as connection:
            await workmesh.enqueue_in_async(connection, queue, "lost")
            await connection.rollback()
            return await workmesh.enqueue_in_async(connection, queue, "kept")

    assert client.job(asyncio.run(enqueue_twice())).payload == "kept"
    assert ready(client, queue) == 1


def test_waiting_ends_in_a_result_an_error_or_a_timeout(client, queue):
    id = client.enqueue(queue, 1).id
    with pytest.raises(TimeoutError):
        client.result(id, timeout=0.05)
    client.cancel(id)
    with pytest.raises(workmesh.JobFailed, match="cancelled"):
        client.result(id)
    assert client.retry(id).state == "ready"
    with pytest.raises(workmesh.Refused, match="no job"):
        client.result(2**60)


def test_a_refusal_names_its_cause(client, queue):
    with pytest.raises(workmesh.Refused, match="prio") as refusal:
        client.enqueue(queue, 1, prio=1)
    assert refusal.value.code == "invalid_request"
    for one_payload in ["text", {"to": "a"}]:
        with pytest.raises(TypeError, match="list of payloads"):
            client.enqueue_all(queue, one_payload)
    with pytest.raises(workmesh.Refused, match="queue name"):
        client.enqueue("a/b", 1)
    with pytest.raises(workmesh.Refused, match="unauthorized"):
        workmesh.Client(token="wrong").worker(queue)(print).run()


def test_an_enqueue_whose_answer_was_lost_is_repeated_only_with_a_key(client, flaky, queue):
    flaky.client.enqueue(queue, 0)
    flaky.answers_to_lose = 1
    with pytest.raises(workmesh.NoAnswer):
        flaky.client.enqueue(queue, 1)
    flaky.answers_to_lose = 1
    assert flaky.client.enqueue(queue, 2, key="k").duplicate
    assert ready(client, queue) == 3
