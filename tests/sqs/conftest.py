"""boto3 against the server at WORKMESH_URL, which the integration tests start: run `scripts/test sqs`."""

import os
import uuid

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import ClientError


def connect(**options):
    config = Config(parameter_validation=False, read_timeout=90)
    return boto3.client("sqs", endpoint_url=os.environ["WORKMESH_URL"], config=config, **options)


def refusal(call, *args, **kwargs):
    """The code of the error that the call must raise."""
    with pytest.raises(ClientError) as raised:
        call(*args, **kwargs)
    return raised.value.response["Error"]["Code"].removeprefix("AWS.SimpleQueueService.")


def bodies(messages):
    return [message["Body"] for message in messages]


class Queue:
    """Calls the client's methods with the queue's URL filled in."""

    def __init__(self, sqs, url):
        self.sqs, self.url, self.name = sqs, url, url.rsplit("/")[-1]

    def __getattr__(self, method):
        return lambda **parameters: getattr(self.sqs, method)(QueueUrl=self.url, **parameters)

    def send(self, body="body", **parameters):
        return self.send_message(MessageBody=body, **parameters)

    def receive(self, most=10, **parameters):
        return self.receive_message(MaxNumberOfMessages=most, **parameters).get("Messages", [])

    def await_one(self, **parameters):
        for _ in range(4):
            for message in self.receive(1, WaitTimeSeconds=20, **parameters):
                return message
        pytest.fail("no message came")

    def delete(self, message):
        self.delete_message(ReceiptHandle=message["ReceiptHandle"])

    def hide(self, message, seconds):
        self.change_message_visibility(ReceiptHandle=message["ReceiptHandle"], VisibilityTimeout=seconds)

    def attributes(self, *names):
        return self.get_queue_attributes(AttributeNames=names or ["All"]).get("Attributes", {})

    def set(self, **attributes):
        self.set_queue_attributes(Attributes=attributes)

    def counts(self):
        """Visible, in flight and delayed."""
        attributes = self.attributes()
        return tuple(int(attributes[f"ApproximateNumberOfMessages{kind}"]) for kind in ["", "NotVisible", "Delayed"])

    @property
    def arn(self):
        return self.attributes("QueueArn")["QueueArn"]


@pytest.fixture(scope="session")
def sqs():
    return connect()


@pytest.fixture
def create(sqs):
    def create(fifo=False, **attributes):
        name = uuid.uuid4().hex + ".fifo" * fifo
        # On a busy machine, the default timeout could pass in the middle of a test.
        defaults = {"VisibilityTimeout": "900"} | ({"FifoQueue": "true"} if fifo else {})
        return Queue(sqs, sqs.create_queue(QueueName=name, Attributes=defaults | attributes)["QueueUrl"])

    return create


@pytest.fixture
def queue(create):
    return create()
