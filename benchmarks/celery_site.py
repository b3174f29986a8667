"""The two-task endpoint on Celery with Redis: a WSGI application and its worker's task."""

import json
import os

from celery import Celery

celery = Celery(broker=os.environ["REDIS_URL"], backend=os.environ["REDIS_URL"])


@celery.task
def double(number):
    return 2 * number


def application(environ, start_response):
    numbers = json.load(environ["wsgi.input"])
    # Not a `group`: waiting for one polls, which made this ten times slower.
    pending = [double.delay(number) for number in numbers]
    outputs = [result.get(timeout=30) for result in pending]
    body = json.dumps({"result": sum(outputs)}).encode()
    headers = [("Content-Type", "application/json"), ("Content-Length", str(len(body)))]
    start_response("200 OK", headers)
    return [body]
