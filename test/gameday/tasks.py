
# The game day's jobs as Celery's tasks, on Django. This text follows the app of test/testenv.
import sys
from urllib.parse import urlparse

import django.conf
from django.db import connection, transaction

sys.dont_write_bytecode = True
sys.path.append(os.environ["RECIPE"])
from sqltags import tag_sql

at = urlparse(os.environ["DATABASE_URL"])
postgres = at.scheme == "postgres"
database = {"HOST": at.hostname, "PORT": at.port, "USER": at.username, "PASSWORD": at.password}
if postgres:
    database |= {"ENGINE": "django.db.backends.postgresql", "NAME": "postgres"}
else:  # Django's own level cannot write to a binary log of statements.
    database |= {"ENGINE": "django.db.backends.mysql", "NAME": "app", "OPTIONS": {"isolation_level": None}}
django.conf.settings.configure(DATABASES={"default": database})
tag_sql(lambda task: task.request.args[0])


def flag(name: str) -> str | None:
    try:
        return Path(os.environ["FLAGS"], name).read_text()
    except FileNotFoundError:
        return None


def query(task: Task, tenant: str, label: str, *statements: str) -> None:
    with journaled(task, tenant, label), connection.cursor() as cursor:
        for sql in statements:
            cursor.execute(sql)


@app.task(name="SyncJob", bind=True)
def sync_job(self: Task, tenant: str, label: str) -> None:
    query(self, tenant, label, "SELECT 1")


@app.task(name="ImportJob", bind=True)
def import_job(self: Task, tenant: str, label: str) -> None:
    query(self, tenant, label, f"INSERT INTO imports (n) VALUES (SLEEP({0.15 if flag('drain') is None else 0}))")


@app.task(name="OrderJob", bind=True)
@transaction.atomic
def order_job(self: Task, tenant: str, label: str) -> None:
    take = "UPDATE stocks SET items = items - 1 WHERE id = 1"
    query(self, tenant, label, take, f"INSERT INTO orders (tenant) VALUES ('{tenant}')")


@app.task(name="ReportJob", bind=True, autoretry_for=(Exception,), default_retry_delay=15)
def report_job(self: Task, tenant: str, label: str) -> None:
    seconds = {None: 0, "": 1.5, "slow": 3, "endless": 300}[flag(tenant)]
    query(self, tenant, label, f"SELECT {'pg_sleep' if postgres else 'SLEEP'}({seconds})")


@app.task(name="MailJob", bind=True)
def mail_job(self: Task, tenant: str, label: str) -> None:
    with journaled(self, tenant, label):
        time.sleep(0.02)


@app.task(name="ExportJob", bind=True)
def export_job(self: Task, tenant: str, label: str) -> None:
    with journaled(self, tenant, label):
        time.sleep(0.1 if flag("drain") is None else 0)
