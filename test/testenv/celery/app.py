"""The app that test workers run, on Celery 5. It knows nothing of Heatsink."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timezone
from pathlib import Path

from celery import Celery, Task, signals

app = Celery("shop", broker=os.environ["BROKER_URL"])
app.conf.update(json.loads(os.environ["CELERY_SETTINGS"]) or {})


@signals.worker_ready.connect
def announce(**_: object) -> None:
    Path(os.environ["READY"]).touch()


def now() -> str:
    return datetime.now(timezone.utc).isoformat()


def write(run: dict[str, object]) -> None:
    with open(os.environ["JOURNAL"], "a") as journal:
        journal.write(json.dumps(run) + "\n")


@contextmanager
def journaled(task: Task, tenant: object, label: object) -> Iterator[None]:
    """A task does not know which list it came from, so its queue is its worker's."""
    run: dict[str, object] = {
        "jid": task.request.id,
        "class": task.name,
        "tenant": str(tenant),
        "label": str(label),
        "queue": os.environ["QUEUES"],
        "start": now(),
    }
    write(run)
    try:
        yield
    except Exception:
        write(run | {"end": now(), "failed": True})
        raise
    write(run | {"end": now()})


@app.task(name="shop.record", bind=True)
def record(self: Task, tenant: object, label: object, seconds: float = 0) -> object:
    with journaled(self, tenant, label):
        time.sleep(seconds)
    return label


@app.task(name="shop.report", bind=True)
def report(self: Task, result: object = None, *, shop_id: object) -> None:
    with journaled(self, shop_id, result):
        pass


@app.task(name="shop.wait", bind=True)
def wait(self: Task, tenant: object, label: object, path: str) -> None:
    with journaled(self, tenant, label):
        while not os.path.exists(path):
            time.sleep(0.02)


@app.task(name="shop.fail", bind=True, autoretry_for=(OSError,), max_retries=None, default_retry_delay=0.2)
def fail(self: Task, tenant: object, label: object, path: str) -> None:
    with journaled(self, tenant, label):
        os.stat(path)
