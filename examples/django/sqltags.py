"""Tags Django's SQL with the Celery task that runs it, and with that task's tenant.

Copy this file into your project, and call tag_sql once, where you make the Celery app.
"""

import logging
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

from celery import Task, current_app
from django.db.backends.signals import connection_created

MAX_NAME = 63  # what PostgreSQL keeps of application_name
MAX_TENANT = 44


def tag_sql(tenant_of: Callable[[Task], object]) -> None:
    """tenant_of is given the running task, and returns its tenant or None."""

    def tags() -> tuple[str, str]:
        task = current_app.current_worker_task
        if task is None:
            return "", ""
        try:
            tenant = tenant_of(task)
        except Exception:  # A task must not fail for its tag.
            logging.getLogger(__name__).debug("no tenant for %s", task.name, exc_info=True)
            tenant = None
        return task.name, "" if tenant is None else str(tenant)

    def wrapper(execute: Callable[..., Any], sql: Any, params: Any, many: bool, context: dict[str, Any]) -> Any:
        connection = context["connection"]
        if connection.vendor == "postgresql":
            with connection.wrap_database_errors:
                name_session(connection.connection, session_name(*tags()))
        elif connection.vendor == "mysql" and isinstance(sql, str) and not many:
            # executemany would take a comment for a reason to send one row at a time.
            text = comment(*tags())
            sql = (text if params is None else text.replace("%", "%%")) + sql
        return execute(sql, params, many, context)

    def install(connection: Any, **_: object) -> None:
        if wrapper not in connection.execute_wrappers:
            connection.execute_wrappers.insert(0, wrapper)

    connection_created.connect(install, weak=False)


def escape(text: str, keep: str = "") -> str:
    return quote(text, safe=keep, errors="replace")


def comment(job: str, tenant: str) -> str:
    pairs = [f"{key}='{escape(value)}'" for key, value in (("job", job), ("tenant", tenant)) if value]
    return f"/*{','.join(pairs)}*/ " if pairs else ""


def session_name(job: str, tenant: str) -> str:
    """A job that does not fit has its middle replaced by *, which rules read as a pattern."""
    if not job:
        return ""
    tenant = escape(tenant, ":#")
    end = f"/{tenant}" if 0 < len(tenant) <= MAX_TENANT else ""
    name, keep = f"job:{escape(job, ':#')}{end}", min(len(job), MAX_NAME) // 2
    while len(name) > MAX_NAME:
        name = f"job:{escape(job[:keep], ':#')}*{escape(job[len(job) - keep:], ':#')}{end}"
        keep -= 1
    return name


def name_session(session: Any, name: str) -> None:
    """The server reports each change of name, so asking costs no round trip."""
    current = session.info.parameter_status("application_name") or ""
    in_transaction = session.info.transaction_status != 0
    if in_transaction or current == name or not name and not current.startswith("job:"):
        return
    with session.cursor() as cursor:
        cursor.execute(f"SET application_name = '{name}'" if name else "RESET application_name")
