import json
import os
import time

import pytest
from conftest import Queue, bodies, connect, refusal


def test_a_new_queue_has_the_defaults_of_aws(sqs):
    queue = Queue(sqs, sqs.create_queue(QueueName="defaults")["QueueUrl"])
    assert queue.url == f"{os.environ['WORKMESH_URL']}/000000000000/defaults"
    assert sqs.get_queue_url(QueueName="defaults")["QueueUrl"] == queue.url
    attributes = queue.attributes()
    for name in ["CreatedTimestamp", "LastModifiedTimestamp"]:
        assert int(attributes.pop(name)) == pytest.approx(time.time(), abs=300)
    assert attributes == {
        "ApproximateNumberOfMessages": "0",
        "ApproximateNumberOfMessagesDelayed": "0",
        "ApproximateNumberOfMessagesNotVisible": "0",
        "DelaySeconds": "0",
        "MaximumMessageSize": "1048576",
        "MessageRetentionPeriod": "345600",
        "QueueArn": "arn:aws:sqs:us-east-1:000000000000:defaults",
        "ReceiveMessageWaitTimeSeconds": "0",
        "SqsManagedSseEnabled": "false",
        "VisibilityTimeout": "30",
    }
    assert "Attributes" not in queue.get_queue_attributes()
    assert Queue(connect(region_name="eu-west-2"), queue.url).arn == "arn:aws:sqs:eu-west-2:000000000000:defaults"


def test_creating_again_is_refused_only_for_attributes_that_differ(sqs, create):
    queue = create(DelaySeconds="5")
    for attributes in [{}, {"DelaySeconds": "5"}, {"MaximumMessageSize": "1048576"}]:
        assert sqs.create_queue(QueueName=queue.name, Attributes=attributes)["QueueUrl"] == queue.url
    with pytest.raises(sqs.exceptions.QueueNameExists, match="QueueAlreadyExists.*DelaySeconds"):
        sqs.create_queue(QueueName=queue.name, Attributes={"DelaySeconds": "6"})


@pytest.mark.parametrize(
    ("name", "fifo"),
    [("", 0), ("a/b", 0), ("a.b", 0), ("é", 0), ("x" * 81, 0), ("a.fifo", 0), ("a", 1), ("x" * 76 + ".fifo", 1)],
)
def test_a_bad_name_is_refused(sqs, name, fifo):
    attributes = {"FifoQueue": "true"} if fifo else {}
    assert refusal(sqs.create_queue, QueueName=name, Attributes=attributes) == "InvalidParameterValue"


@pytest.mark.parametrize(
    ("name", "least", "most"),
    [
        ("DelaySeconds", 0, 900),
        ("MaximumMessageSize", 1024, 1048576),
        ("MessageRetentionPeriod", 60, 1209600),
        ("ReceiveMessageWaitTimeSeconds", 0, 20),
        ("VisibilityTimeout", 0, 43200),
        ("KmsDataKeyReusePeriodSeconds", 60, 86400),
    ],
)
def test_a_number_must_be_in_its_range(queue, name, least, most):
    for value in [least, most]:
        queue.set(**{name: str(value)})
        assert queue.attributes(name) == {name: str(value)}
    for value in [least - 1, most + 1, "", "1.5", "many"]:
        assert refusal(queue.set, **{name: str(value)}) == "InvalidAttributeValue"
    assert queue.attributes(name) == {name: str(most)}


def test_the_reuse_period_of_a_key_shows_only_with_a_key_or_another_value(queue):
    queue.set(KmsMasterKeyId="key")
    assert queue.attributes()["KmsDataKeyReusePeriodSeconds"] == "300"
    queue.set(KmsMasterKeyId="", KmsDataKeyReusePeriodSeconds="300")
    assert "KmsDataKeyReusePeriodSeconds" not in queue.attributes()


def test_attributes_that_do_not_fit_the_queue_are_refused(create):
    assert refusal(create, FifoQueue="false") == "InvalidAttributeName"
    standard, fifo = create(), create(fifo=True)
    for name in ["Colour", "QueueArn", "FifoQueue", "ContentBasedDeduplication"]:
        assert refusal(standard.set, **{name: "true"}) == "InvalidAttributeName"
    assert refusal(standard.attributes, "Colour") == "InvalidAttributeName"
    assert refusal(standard.set, KmsMasterKeyId="key", SqsManagedSseEnabled="true") == "InvalidAttributeName"
    assert refusal(standard.set, Policy="not json") == "InvalidAttributeValue"
    for attributes in [
        {"FifoQueue": "false"},
        {"FifoThroughputLimit": "perMessageGroupId"},
        {"DeduplicationScope": "x"},
    ]:
        assert refusal(fifo.set, **attributes) == "InvalidAttributeValue"


def test_a_policy_is_kept_until_it_is_emptied(queue):
    policy = json.dumps({"Version": "2012-10-17", "Statement": []})
    queue.set(Policy=policy)
    assert queue.attributes("Policy") == {"Policy": policy}
    queue.set(Policy="")
    assert "Policy" not in queue.attributes()


def test_queues_are_listed_by_prefix_and_in_pages(sqs):
    urls = [sqs.create_queue(QueueName=f"page_{number}")["QueueUrl"] for number in range(5)]
    sqs.create_queue(QueueName="page-not")
    pages = sqs.get_paginator("list_queues").paginate(QueueNamePrefix="page_", PaginationConfig={"PageSize": 2})
    assert [page["QueueUrls"] for page in pages] == [urls[:2], urls[2:4], urls[4:]]
    assert "NextToken" not in sqs.list_queues(QueueNamePrefix="page_", MaxResults=5)
    assert "QueueUrls" not in sqs.list_queues(QueueNamePrefix="Page")
    for parameters in [{"MaxResults": 0}, {"MaxResults": 1001}, {"NextToken": "?"}]:
        assert refusal(sqs.list_queues, **parameters) == "InvalidParameterValue"


def test_tags_are_added_replaced_and_removed(sqs):
    queue = Queue(sqs, sqs.create_queue(QueueName="tagged", tags={"a": "1", "b": ""})["QueueUrl"])
    queue.tag_queue(Tags={"a": "2", "A": "3"})
    assert queue.list_queue_tags()["Tags"] == {"a": "2", "A": "3", "b": ""}
    assert refusal(queue.tag_queue, Tags={str(number): "" for number in range(48)}) == "InvalidParameterValue"
    assert refusal(queue.tag_queue, Tags={}) == "MissingParameter"
    queue.untag_queue(TagKeys=["a", "A", "b", "never there"])
    assert "Tags" not in queue.list_queue_tags()


def test_a_purge_takes_messages_in_every_state_once_a_minute(sqs, queue):
    for delay in [0, 0, 900]:
        queue.send(DelaySeconds=delay)
    queue.receive(1)
    assert queue.counts() == (1, 1, 1)
    queue.purge_queue()
    with pytest.raises(sqs.exceptions.PurgeQueueInProgress):
        queue.purge_queue()
    assert queue.counts() == (0, 0, 0)
    queue.send("after")
    assert bodies(queue.receive()) == ["after"]


def test_a_deleted_queue_is_gone_with_all_that_it_had(sqs, create):
    queue = create(MaximumMessageSize="2000")
    queue.send()
    queue.send()
    queue.receive(1)
    queue.delete_queue()
    for call in [queue.send, queue.receive, queue.attributes, queue.purge_queue, queue.delete_queue]:
        assert refusal(call) == "NonExistentQueue"
    with pytest.raises(sqs.exceptions.QueueDoesNotExist):
        sqs.get_queue_url(QueueName=queue.name)
    sqs.create_queue(QueueName=queue.name)
    assert (queue.counts(), queue.attributes()["MaximumMessageSize"]) == ((0, 0, 0), "1048576")


def test_a_url_from_aws_leads_to_the_queue_of_that_name(sqs, queue):
    sqs.send_message(QueueUrl=f"https://sqs.example.org/123456789012/{queue.name}", MessageBody="moved")
    assert bodies(queue.receive()) == ["moved"]


def test_every_action_of_the_service_is_served_or_refused_by_name(sqs):
    for method, action in sqs.meta.method_to_api_mapping.items():
        if action.endswith("Permission"):
            with pytest.raises(sqs.exceptions.UnsupportedOperation, match=f"{action} is not supported"):
                getattr(sqs, method)()
        elif action != "ListQueues":
            assert refusal(getattr(sqs, method)) == "MissingParameter", action
