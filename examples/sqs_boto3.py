"""Send, receive and delete with boto3.

pip install boto3
python3 examples/sqs_boto3.py
"""

import json
import os

import boto3

sqs = boto3.resource(
    "sqs",
    endpoint_url=os.environ.get("WORKMESH_URL", "http://127.0.0.1:7171"),
    region_name="us-east-1",
    # A server without a token takes any key.
    aws_access_key_id=os.environ.get("AWS_ACCESS_KEY_ID", "any"),
    aws_secret_access_key=os.environ.get("AWS_SECRET_ACCESS_KEY", "any"),
)
queue = sqs.create_queue(QueueName="greetings")
queue.send_message(MessageBody=json.dumps({"name": "world"}))

for message in queue.receive_messages(WaitTimeSeconds=20):
    print(f"Hello, {json.loads(message.body)['name']}")
    message.delete()
