package jobtest

import (
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/heatsink/heatsink/sqltag"
	"github.com/heatsink/heatsink/test/testenv"
)

// djangoTasks each return what the database saw of them.
const djangoTasks = `
import sys, django.conf
from urllib.parse import urlparse
from django.db import DatabaseError, connection, transaction

at = urlparse(os.environ["DATABASE_URL"])
postgres = at.scheme == "postgres"
django.conf.settings.configure(DATABASES={"default": {
    "ENGINE": "django.db.backends." + ("postgresql" if postgres else "mysql"), "NAME": "postgres" if postgres else "app",
    "HOST": at.hostname, "PORT": at.port, "USER": at.username, "PASSWORD": at.password,
}})
sys.dont_write_bytecode = True
sys.path.append(os.environ["RECIPE"])
from sqltags import tag_sql
tag_sql(lambda task: task.request.args[0])

def seen():
    with connection.cursor() as cursor:
        if postgres:
            cursor.execute("SELECT current_setting('application_name') || %s", [""])
        else:
            cursor.execute("SELECT info FROM information_schema.processlist WHERE id = connection_id() + %s", [0])
        return cursor.fetchone()[0].partition("SELECT")[0]

def query(*_):
    with transaction.atomic():
        try:
            with transaction.atomic():
                connection.cursor().execute("SELECT '100%' FROM missing")
        except DatabaseError:
            pass
        inside = seen()
        transaction.set_rollback(True)
    assert inside == seen()
    return inside

for name in ("shop.query", "shop." + "long" * 20):
    app.task(name=name, shared=False, lazy=False)(query)
`

func TestTheDjangoRecipeTagsSQLAsGoDoes(t *testing.T) {
	each(t, []string{"psycopg2", "MySQLdb"}, func(t *testing.T, driver string) {
		testenv.Python(t, "django", driver)
		var url string
		form := sqltag.Tags.SessionName
		if driver == "psycopg2" {
			url = testenv.StartPostgres(t).Primary.URL
		} else {
			url = testenv.StartMariaDB(t, testenv.MySQLOptions{}).Primary.URL
			form = func(tags sqltag.Tags) string { return tags.Comment("") }
		}
		redis := testenv.StartRedis(t).URL()
		w := testenv.StartCelery(t, testenv.CeleryOptions{
			Redis: redis, Concurrency: 1, Setup: djangoTasks, Settings: settings{"result_backend": redis},
			Env: []string{"DATABASE_URL=" + url, "RECIPE=" + must(filepath.Abs("../../examples/django"))},
		})
		var code, want string
		for _, tags := range []sqltag.Tags{
			{Job: "shop.query", Tenant: "42"},
			{Job: "shop.query", Tenant: "o'é */ 100%s"},
			{Job: "shop.query"},
			{Job: "shop.query", Tenant: strings.Repeat("x", 45)},
			{Job: "shop." + strings.Repeat("long", 20), Tenant: "7"},
		} {
			args := "[]"
			if tags.Tenant != "" {
				args = "[" + strconv.Quote(tags.Tenant) + "]"
			}
			code += "print(app.send_task('" + tags.Job + "', " + args + ").get(timeout=60))\n"
			want += form(tags) + "\n"
		}
		// What follows a task on its connection is not the task's.
		code += `app.tasks["shop.query"].apply([1], throw=True); print("after:" + seen())`
		equal(t, "the tags", w.Python(code), want+"after:")
	})
}
