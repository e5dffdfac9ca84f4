"""Celery with workmesh as its broker.

pip install 'celery[sqs]'
python3 examples/celery_tasks.py                          # sends a task
celery --workdir examples --app celery_tasks worker       # runs it
"""

import os
from urllib.parse import urlsplit

from celery import Celery

server = urlsplit(os.environ.get("WORKMESH_URL", "http://127.0.0.1:7171"))
# A server without a token takes any key.
key, secret = os.environ.get("AWS_ACCESS_KEY_ID", "any"), os.environ.get("AWS_SECRET_ACCESS_KEY", "any")

app = Celery(broker=f"sqs://{key}:{secret}@{server.netloc}")
app.conf.broker_transport_options = {"is_secure": server.scheme == "https", "region": "us-east-1"}
# The job then completes when the task has, and runs again if its worker dies.
app.conf.task_acks_late = True


@app.task(name="greet")
def greet(name: str) -> None:
    print(f"Hello, {name}")


if __name__ == "__main__":
    greet.delay("world")
