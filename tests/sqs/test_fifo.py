import hashlib
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import bodies, refusal


@pytest.fixture
def queue(create):
    return create(fifo=True, ContentBasedDeduplication="true")


def send(queue, *names):
    """A message's group is its first letter."""
    return [queue.send(name, MessageGroupId=name[0]) for name in names]


def test_one_receive_takes_runs_of_messages_from_the_oldest_groups_first(queue):
    send(queue, "z1", "b1", "z2", "a1", "z3", "b2")
    assert bodies(queue.receive(4)) == ["z1", "z2", "z3", "b1"]
    assert bodies(queue.receive()) == ["a1"]


def test_a_group_waits_until_all_of_its_messages_in_flight_are_deleted(queue):
    send(queue, "a1", "a2", "a3")
    first, second = queue.receive(2)
    queue.delete(first)
    assert queue.receive() == []
    queue.delete(second)
    assert bodies(queue.receive()) == ["a3"]


def test_messages_return_in_their_order_and_never_past_one_in_flight(queue):
    send(queue, "a1", "a2", "a3", "a4")
    assert bodies(queue.receive(3, VisibilityTimeout=0)) == ["a1", "a2", "a3"]
    first, _, third = queue.receive(3)
    queue.hide(third, 0)
    assert queue.receive() == []
    queue.hide(first, 0)
    assert bodies(queue.receive()) == ["a1"]


def test_a_duplicate_is_accepted_and_not_delivered_even_after_a_delete(queue):
    [first] = send(queue, "a1")
    assert queue.send("a1", MessageGroupId="other")["MessageId"] == first["MessageId"]
    [message] = queue.receive(AttributeNames=["All"])
    digest = hashlib.sha256(b"a1").hexdigest()
    expected = {"MessageGroupId": "a", "MessageDeduplicationId": digest, "SequenceNumber": first["SequenceNumber"]}
    assert expected.items() <= message["Attributes"].items()
    queue.delete(message)
    queue.send("another body", MessageGroupId="a", MessageDeduplicationId=digest)
    queue.send("a1", MessageGroupId="a", MessageDeduplicationId="overrides")
    assert bodies(queue.receive()) == ["a1"]


def test_deduplication_can_be_per_group(create):
    queue = create(fifo=True, DeduplicationScope="messageGroup", FifoThroughputLimit="perMessageGroupId")
    entries = [
        {"Id": name, "MessageBody": name, "MessageGroupId": name[0], "MessageDeduplicationId": "same"}
        for name in ["a1", "b1", "a2"]
    ]
    assert len(queue.send_message_batch(Entries=entries)["Successful"]) == 3
    assert bodies(queue.receive()) == ["a1", "b1"]


def test_sequence_numbers_grow(queue):
    numbers = [sent["SequenceNumber"] for sent in send(queue, *(f"a{number}" for number in range(12)))]
    assert numbers == sorted(set(numbers)) == sorted(numbers, key=int)


def test_a_message_needs_a_group_and_a_deduplication_id(create):
    queue = create(fifo=True)
    assert refusal(queue.send, MessageDeduplicationId="d") == "MissingParameter"
    assert refusal(queue.send, MessageGroupId="g") == "InvalidParameterValue"
    good = {"MessageGroupId": "g", "MessageDeduplicationId": "d"}
    for bad in [{"DelaySeconds": 1}, {"MessageGroupId": "x" * 129}, {"MessageDeduplicationId": ""}]:
        assert refusal(queue.send, **good | bad) == "InvalidParameterValue"
    entries = [good | {"Id": "a", "MessageBody": "a"}, {"Id": "b", "MessageBody": "b"}]
    assert refusal(queue.send_message_batch, Entries=entries) == "InvalidParameterValue"
    assert queue.counts() == (0, 0, 0)


def test_a_handle_is_refused_after_its_timeout(queue):
    send(queue, "a1")
    [message] = queue.receive(VisibilityTimeout=0)
    assert refusal(queue.delete, message) == refusal(queue.hide, message, 60) == "InvalidParameterValue"
    [message] = queue.receive()
    queue.delete(message)
    queue.delete(message)


def test_a_receive_attempt_can_be_repeated_until_one_of_its_messages_changes(queue):
    send(queue, "b1", "a1", "b2")
    attempt = {"ReceiveRequestAttemptId": "once", "AttributeNames": ["All"]}
    messages = queue.receive(**attempt)
    assert bodies(messages) == ["b1", "b2", "a1"]
    assert queue.receive(**attempt) == queue.receive(**attempt) == messages
    assert queue.receive(ReceiveRequestAttemptId="another") == []
    queue.hide(messages[2], 800)
    assert queue.receive(**attempt) == []


def test_competing_consumers_see_every_group_in_order(queue):
    choose = random.Random(1).choice
    sent = [f"{choose('abcdefghijklmnopqrst' + 'z' * 20)}{number:03}" for number in range(200)]
    seen, busy, lock = [], set(), threading.Lock()

    def consume():
        deadline = time.monotonic() + 80
        while len(seen) < len(sent) and time.monotonic() < deadline:
            messages = queue.receive(7, WaitTimeSeconds=1)
            groups = {body[0] for body in bodies(messages)}
            with lock:
                assert not groups & busy
                busy.update(groups)
                seen.extend(bodies(messages))
            queue.counts()
            with lock:
                busy.difference_update(groups)
            for message in messages:
                queue.delete(message)

    with ThreadPoolExecutor() as pool:
        consumers = [pool.submit(consume) for _ in range(4)]
        for start in range(0, len(sent), 10):
            entries = [
                {"Id": name, "MessageBody": name, "MessageGroupId": name[0]} for name in sent[start : start + 10]
            ]
            queue.send_message_batch(Entries=entries)
        for consumer in consumers:
            consumer.result()
    assert sorted(seen, key=lambda body: body[0]) == sorted(sent)
