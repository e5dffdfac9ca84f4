import hashlib
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import Queue, bodies, connect, refusal

MIB = 1024 * 1024


def text(value, kind="String"):
    return {"DataType": kind, "StringValue": value}


@pytest.mark.parametrize(
    "body",
    [
        "plain",
        '"quoted"',
        "12",
        '{"b": 1.0,  "a": "\\u0000\\ud800"}',
        " [] ",
        "\r\n\t😀é",
        '"' * MIB,
        "[" * 999 + "]" * 999,
    ],
    ids=range(8),
)
def test_a_body_comes_back_as_it_was_sent(queue, body):
    sent = queue.send(body)
    [message] = queue.receive()
    assert message.keys() == {"MessageId", "ReceiptHandle", "Body", "MD5OfBody"}
    assert message["Body"] == body
    assert message["MD5OfBody"] == sent["MD5OfMessageBody"] == hashlib.md5(body.encode()).hexdigest()
    assert message["MessageId"] == sent["MessageId"] == str(uuid.UUID(sent["MessageId"], version=4))
    assert "SequenceNumber" not in sent
    queue.delete(message)
    assert queue.counts() == (0, 0, 0)


def test_the_digests_of_attributes_are_those_that_aws_gives(queue):
    words = {"Help.Me": text("Me"), "Hello": text("There"), "General": text("Kenobi")}
    assert queue.send(MessageAttributes=words)["MD5OfMessageAttributes"] == "4c360f3fdafd970e05fae2f149d997f5"
    for asked, names, digest in [
        (["All"], set(words), "4c360f3fdafd970e05fae2f149d997f5"),
        ([".*"], set(words), "4c360f3fdafd970e05fae2f149d997f5"),
        (["Hello", "Absent"], {"Hello"}, "a311262e065454b75da111d535b8dacd"),
        (["Hel.*"], {"Hello", "Help.Me"}, "83fee93c1bcd8b9a5a923ffacdc636c7"),
        (["Hel"], set(), None),
    ]:
        [message] = queue.receive(VisibilityTimeout=0, MessageAttributeNames=asked)
        assert (set(message.get("MessageAttributes", {})), message.get("MD5OfMessageAttributes")) == (names, digest)

    value = b"traceparent\x1e00-774062d6c37081a5a0b9b5b88e30627c-2d2482211f6489da-01"
    trace = "Root=1-5759e988-bd862e3fe1be46a994272793;Parent=53995c3f42cd8ad8;Sampled=1"
    binary = {"attr1": {"DataType": "Binary", "BinaryValue": value}}
    sent = queue.send(MessageAttributes=binary, MessageSystemAttributes={"AWSTraceHeader": text(trace)})
    assert sent["MD5OfMessageAttributes"] == "8cbe4db156db8a94db8b801b7addb984"
    assert sent["MD5OfMessageSystemAttributes"] == "5ae4d5d7636402d80f4eb6d213245a88"
    message = queue.receive(MessageAttributeNames=["All"], MessageSystemAttributeNames=["AWSTraceHeader"])[1]
    assert (message["MessageAttributes"], message["Attributes"]) == (binary, {"AWSTraceHeader": trace})


def test_a_message_without_a_trace_header_takes_that_of_its_request(queue):
    traced = Queue(connect(), queue.url)
    traced.sqs.meta.events.register(
        "before-sign", lambda request, **_: request.headers.add_header("X-Amzn-Trace-Id", "a")
    )
    assert "MD5OfMessageSystemAttributes" not in traced.send()
    traced.send(MessageSystemAttributes={"AWSTraceHeader": text("b")})
    assert [message["Attributes"]["AWSTraceHeader"] for message in queue.receive(AttributeNames=["All"])] == ["a", "b"]


def test_receives_are_counted_without_limit_and_the_first_is_remembered(queue):
    queue.send(MessageGroupId="tenant")
    seen = [queue.receive(VisibilityTimeout=0, AttributeNames=["All"])[0]["Attributes"] for _ in range(15)]
    assert [attributes.pop("ApproximateReceiveCount") for attributes in seen] == [str(n) for n in range(1, 16)]
    first = seen[0]
    assert seen == [first] * 15
    assert first.keys() == {"SenderId", "SentTimestamp", "ApproximateFirstReceiveTimestamp", "MessageGroupId"}
    assert time.time() * 1000 - 300_000 < int(first["SentTimestamp"]) <= int(first["ApproximateFirstReceiveTimestamp"])


def test_a_bad_message_is_refused_and_not_stored(create):
    queue = create(MaximumMessageSize="1024")
    bad_attributes = [
        *({name: text("v")} for name in ["", ".a", "a.", "a..b", "aWs.x", "Amazon.x", "a!", "x" * 257]),
        *(
            {"a": value}
            for value in [text(""), text("\x08"), text("v", "Text"), text("v", "Number"), text("v", "Binary")]
        ),
        {"a": text("1", "Number." + "x" * 256)},
        {f"a{number}": text("v") for number in range(11)},
    ]
    for parameters in [
        {"body": "é" * 513},
        {"body": "x" * 1017, "MessageAttributes": {"k": text("v")}},
        {"body": "x" * 9 * MIB},
        {"DelaySeconds": -1},
        {"DelaySeconds": 901},
        {"MessageGroupId": "a b"},
        {"MessageDeduplicationId": "only-for-fifo"},
        {"MessageSystemAttributes": {"Other": text("v")}},
        *({"MessageAttributes": attributes} for attributes in bad_attributes),
    ]:
        assert refusal(queue.send, **parameters) == "InvalidParameterValue", str(parameters)[:200]
    for body in ["\0", "a\x1f", "\uffff", "\ud800"]:
        assert refusal(queue.send, body) == "InvalidMessageContents"
    assert refusal(queue.send, "") == "MissingParameter"
    assert queue.counts() == (0, 0, 0)
    queue.send("x" * 1016, MessageAttributes={"k": text("v")})
    assert refusal(create().send, "x" * (MIB + 1)) == "InvalidParameterValue"


def test_a_receive_outside_the_limits_is_refused(queue):
    for parameters in [{"most": 0}, {"most": 11}, {"WaitTimeSeconds": 21}, {"VisibilityTimeout": 43201}]:
        assert refusal(queue.receive, **parameters) == "InvalidParameterValue"
    assert "Messages" not in queue.receive_message()


def test_the_good_entries_of_a_batch_go_through(create):
    queue = create(MaximumMessageSize="1024")
    sent = ["one", "\x01", "x" * 1025, "\udfff", "two"]
    report = queue.send_message_batch(Entries=[{"Id": str(n), "MessageBody": body} for n, body in enumerate(sent)])
    assert [(entry["Id"], entry["Code"], entry["SenderFault"]) for entry in report["Failed"]] == [
        ("1", "InvalidMessageContents", True),
        ("2", "InvalidParameterValue", True),
        ("3", "InvalidMessageContents", True),
    ]
    one, two = queue.receive()
    assert [(entry["Id"], entry["MessageId"]) for entry in report["Successful"]] == [
        ("0", one["MessageId"]),
        ("4", two["MessageId"]),
    ]

    def outcomes(report):
        return [entry["Id"] for entry in report["Successful"]], [entry["Code"] for entry in report["Failed"]]

    bad = {"Id": "bad", "ReceiptHandle": "nonsense", "VisibilityTimeout": 0}
    late = {"Id": "late", "ReceiptHandle": one["ReceiptHandle"], "VisibilityTimeout": 43201}
    good = {"Id": "good", "ReceiptHandle": two["ReceiptHandle"], "VisibilityTimeout": 0}
    report = queue.change_message_visibility_batch(Entries=[bad, late, good])
    assert outcomes(report) == (["good"], ["ReceiptHandleIsInvalid", "InvalidParameterValue"])
    entries = [{"Id": "bad", "ReceiptHandle": "nonsense"}, {"Id": "good", "ReceiptHandle": one["ReceiptHandle"]}]
    assert outcomes(queue.delete_message_batch(Entries=entries)) == (["good"], ["ReceiptHandleIsInvalid"])
    assert (queue.counts(), bodies(queue.receive())) == ((1, 0, 0), ["two"])


def test_a_bad_batch_is_refused_whole(queue):
    for call, entry in [
        (queue.send_message_batch, {"MessageBody": "body"}),
        (queue.delete_message_batch, {"ReceiptHandle": "any"}),
        (queue.change_message_visibility_batch, {"ReceiptHandle": "any", "VisibilityTimeout": 1}),
    ]:
        for ids, code in [
            ([], "EmptyBatchRequest"),
            ("abcdefghijk", "TooManyEntriesInBatchRequest"),
            ("aba", "BatchEntryIdsNotDistinct"),
            ("a:", "InvalidBatchEntryId"),
            (["x" * 81], "InvalidBatchEntryId"),
        ]:
            assert refusal(call, Entries=[entry | {"Id": id} for id in ids]) == code
    entries = [{"Id": "a", "MessageBody": "x" * MIB}, {"Id": "b", "MessageBody": "x"}]
    assert refusal(queue.send_message_batch, Entries=entries) == "BatchRequestTooLong"
    assert queue.counts() == (0, 0, 0)


def test_a_delay_comes_from_the_message_or_else_the_queue(create):
    queue = create(DelaySeconds="900")
    queue.send("much later")
    queue.send("now", DelaySeconds=0)
    assert (queue.counts(), bodies(queue.receive())) == ((1, 0, 1), ["now"])
    began = time.monotonic()
    queue.send("soon", DelaySeconds=1)
    assert queue.await_one()["Body"] == "soon"
    assert time.monotonic() - began >= 1


def test_a_long_poll_waits_for_its_time_or_a_message(create):
    queue = create(ReceiveMessageWaitTimeSeconds="1")
    began = time.monotonic()
    assert queue.receive() == []
    assert time.monotonic() - began >= 1
    with ThreadPoolExecutor() as pool:
        polls = [pool.submit(queue.await_one) for _ in range(3)]
        for body in "abc":
            queue.send(body)
        assert sorted(poll.result()["Body"] for poll in polls) == ["a", "b", "c"]


def test_a_message_returns_when_its_visibility_timeout_ends(queue):
    queue.send()
    first = queue.await_one(VisibilityTimeout=1)
    second = queue.await_one()
    assert first["MessageId"] == second["MessageId"] and first["ReceiptHandle"] != second["ReceiptHandle"]
    assert queue.receive() == []
    queue.hide(second, 1)
    assert queue.await_one()["MessageId"] == first["MessageId"]


def test_a_stale_handle_does_not_touch_the_message(sqs, create, queue):
    queue.send()
    [stale] = queue.receive(VisibilityTimeout=0)
    [current] = queue.receive()
    queue.delete(stale)
    with pytest.raises(sqs.exceptions.ReceiptHandleIsInvalid):
        queue.hide(stale, 0)
    assert refusal(create().delete, current) == "ReceiptHandleIsInvalid"
    assert refusal(queue.delete, {"ReceiptHandle": "1" + current["ReceiptHandle"]}) == "ReceiptHandleIsInvalid"
    assert queue.counts() == (0, 1, 0)
    queue.hide(current, 0)
    with pytest.raises(sqs.exceptions.MessageNotInflight):
        queue.hide(stale, 900)
    assert queue.counts() == (1, 0, 0)


def test_the_latest_handle_works_after_its_timeout(queue):
    queue.send()
    [message] = queue.receive(VisibilityTimeout=0)
    queue.hide(message, 900)
    assert queue.counts() == (0, 1, 0)
    queue.hide(message, 0)
    queue.delete(message)
    assert queue.counts() == (0, 0, 0)
    queue.delete(message)
    assert refusal(queue.hide, message, 1) == "InvalidParameterValue"
