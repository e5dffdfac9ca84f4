"""Celery tasks that run until the file GO exists."""

import os
import time
from pathlib import Path

from celery_tasks import app

app.conf.broker_transport_options |= {"wait_time_seconds": 1}


def linger(name):
    print(f"{name} began")
    while not Path(os.environ["GO"]).exists():
        time.sleep(0.05)
    print(f"{name} ended")


early = app.task(name="early", acks_late=False)(linger)
late = app.task(name="late", acks_late=True)(linger)
