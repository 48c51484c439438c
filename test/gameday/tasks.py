
# The jobs of jobs.rb as Celery's tasks, on Django. This text follows the app of test/testenv.
import sys
from urllib.parse import urlparse

import django.conf
from django.db import connection

sys.dont_write_bytecode = True
sys.path.append(os.environ["RECIPE"])
from sqltags import tag_sql

at = urlparse(os.environ["DATABASE_URL"])
database = {"HOST": at.hostname, "PORT": at.port, "USER": at.username, "PASSWORD": at.password, "NAME": "app"}
django.conf.settings.configure(DATABASES={"default": {"ENGINE": "django.db.backends.mysql", **database}})
tag_sql(lambda task: task.request.args[0])


def flag(name: str) -> bool:
    return os.path.exists(os.path.join(os.environ["FLAGS"], name))


def query(task: Task, tenant: str, label: str, sql: str) -> None:
    with journaled(task, tenant, label), connection.cursor() as cursor:
        cursor.execute(sql)


@app.task(name="SyncJob", bind=True)
def sync_job(self: Task, tenant: str, label: str) -> None:
    query(self, tenant, label, "SELECT 1")


@app.task(name="ImportJob", bind=True)
def import_job(self: Task, tenant: str, label: str) -> None:
    query(self, tenant, label, f"INSERT INTO imports (n) VALUES (SLEEP({0 if flag('drain') else 0.15}))")


@app.task(name="ReportJob", bind=True)
def report_job(self: Task, tenant: str, label: str) -> None:
    query(self, tenant, label, f"SELECT SLEEP({1.5 if flag(tenant) else 0})")


@app.task(name="ExportJob", bind=True)
def export_job(self: Task, tenant: str, label: str) -> None:
    with journaled(self, tenant, label):
        time.sleep(0 if flag("drain") else 0.1)
