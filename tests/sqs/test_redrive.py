import base64
import json
import time

import pytest
from conftest import bodies, refusal


def policy(target, count=1):
    return json.dumps({"deadLetterTargetArn": target.arn, "maxReceiveCount": count})


def latest_task(sqs, source, until):
    for _ in range(900):
        [task] = sqs.list_message_move_tasks(SourceArn=source.arn)["Results"]
        if until(task):
            return task
        time.sleep(0.1)
    pytest.fail(f"the task stayed at {task}")


def fail_once(queue, *sent):
    for body in sent:
        queue.send(body)
    assert bodies(queue.receive(VisibilityTimeout=0)) == list(sent)


@pytest.mark.parametrize("fifo", [False, True])
def test_a_message_moves_whole_after_its_last_receive(create, fifo):
    dead = create(fifo)
    queue = create(fifo, RedrivePolicy=policy(dead, "2"))
    assert json.loads(queue.attributes()["RedrivePolicy"]) == json.loads(policy(dead, 2))
    attributes = {"colour": {"DataType": "String", "StringValue": "red"}}
    ordering = {"MessageGroupId": "g", "MessageDeduplicationId": "d"} if fifo else {}
    sent = queue.send(MessageAttributes=attributes, **ordering)
    assert [len(queue.receive(VisibilityTimeout=0)) for _ in range(3)] == [1, 1, 0]

    message = dead.await_one(AttributeNames=["All"], MessageAttributeNames=["All"])
    assert (message["MessageId"], message["MessageAttributes"]) == (sent["MessageId"], attributes)
    expected = ordering | {"DeadLetterQueueSourceArn": queue.arn, "ApproximateReceiveCount": "3"}
    assert expected.items() <= message["Attributes"].items()
    assert (queue.counts(), dead.counts()) == ((0, 0, 0), (0, 1, 0))


def test_dead_letter_queues_can_form_a_chain(create):
    last = create()
    middle = create(RedrivePolicy=policy(last, 2))
    first = create(RedrivePolicy=policy(middle))
    first.send()
    first.await_one(VisibilityTimeout=1)
    for _ in range(2):
        middle.await_one(VisibilityTimeout=0)
    assert last.await_one()["Body"] == "body"


def test_removing_the_policy_lifts_the_limit(create):
    dead = create()
    queue, other = create(RedrivePolicy=policy(dead)), create(RedrivePolicy=policy(dead))
    assert dead.list_dead_letter_source_queues()["queueUrls"] == sorted([queue.url, other.url])
    queue.set(RedrivePolicy="")
    assert dead.list_dead_letter_source_queues()["queueUrls"] == [other.url]
    queue.send()
    assert all(queue.receive(VisibilityTimeout=0) for _ in range(12))


def test_a_bad_policy_is_refused(create, queue):
    dead = create()
    allowing = {"redrivePermission": "byQueue", "sourceQueueArns": [dead.arn]}
    choosy = create(RedriveAllowPolicy=json.dumps(allowing))
    closed = create(RedriveAllowPolicy='{"redrivePermission": "denyAll"}')
    for text in [
        "[]",
        '{"maxReceiveCount": 1}',
        *(json.dumps({"deadLetterTargetArn": arn, "maxReceiveCount": 1}) for arn in ["dummy", dead.arn + "-not"]),
        *(policy(dead, count) for count in [0, 1001, "many", 1.5]),
        *(policy(target) for target in [create(fifo=True), choosy, closed]),
    ]:
        assert refusal(queue.set, RedrivePolicy=text) == "InvalidParameterValue", text
    assert refusal(queue.set, RedriveAllowPolicy='{"redrivePermission": "byQueue"}') == "InvalidParameterValue"
    dead.set(RedrivePolicy=policy(choosy))


def test_a_move_task_sends_each_message_back_to_its_source(sqs, create):
    dead = create()
    sources = [create(RedrivePolicy=policy(dead)) for _ in range(2)]
    for source in sources:
        fail_once(source, source.name)
    for message in [dead.await_one(), dead.await_one()]:
        dead.hide(message, 0)
    sqs.start_message_move_task(SourceArn=dead.arn)
    task = latest_task(sqs, dead, lambda task: task["Status"] != "RUNNING")
    assert (task["Status"], task["ApproximateNumberOfMessagesMoved"], dead.counts()) == ("COMPLETED", 2, (0, 0, 0))
    for source in sources:
        [message] = source.receive(AttributeNames=["ApproximateReceiveCount", "DeadLetterQueueSourceArn"])
        assert (message["Body"], message["Attributes"]) == (source.name, {"ApproximateReceiveCount": "1"})


def test_a_move_task_keeps_to_its_rate_and_can_be_cancelled(sqs, create):
    dead, elsewhere = create(), create()
    assert refusal(sqs.start_message_move_task, SourceArn=dead.arn) == "InvalidParameterValue"
    create(RedrivePolicy=policy(dead))
    for _ in range(10):
        dead.send_message_batch(Entries=[{"Id": id, "MessageBody": id} for id in "0123456789"])
    start = {"SourceArn": dead.arn, "DestinationArn": elsewhere.arn, "MaxNumberOfMessagesPerSecond": 1}
    began = time.monotonic()
    handle = sqs.start_message_move_task(**start)["TaskHandle"]
    assert json.loads(base64.b64decode(handle))["sourceArn"] == dead.arn
    assert refusal(sqs.cancel_message_move_task, TaskHandle=handle[1:]) == "InvalidParameterValue"
    assert refusal(sqs.start_message_move_task, **start) == "InvalidParameterValue"
    assert latest_task(sqs, dead, lambda task: task["ApproximateNumberOfMessagesMoved"])["TaskHandle"] == handle
    moved = sqs.cancel_message_move_task(TaskHandle=handle)["ApproximateNumberOfMessagesMoved"]
    assert moved <= time.monotonic() - began
    assert (elsewhere.counts(), dead.counts()) == ((moved, 0, 0), (100 - moved, 0, 0))
    assert refusal(sqs.cancel_message_move_task, TaskHandle=handle) == "ResourceNotFoundException"

    # These were sent straight to the dead-letter queue, so they have nowhere to go back to.
    sqs.start_message_move_task(SourceArn=dead.arn)
    latest_task(sqs, dead, lambda task: task.get("FailureReason") == "CouldNotDetermineMessageSource")
    tasks = sqs.list_message_move_tasks(SourceArn=dead.arn, MaxResults=10)["Results"]
    assert ([task["Status"] for task in tasks], dead.counts()) == (["FAILED", "CANCELLED"], (100 - moved, 0, 0))
