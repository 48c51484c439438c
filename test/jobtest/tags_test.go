package jobtest

import (
	"path/filepath"
	"testing"

	_ "github.com/go-sql-driver/mysql"
	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/heatsink/heatsink/sqltag"
	"github.com/heatsink/heatsink/test/testenv"
)

// taggedApp has jobs that ask the database how it sees them, and note the answer in Redis.
const taggedApp = `
	$LOAD_PATH << ENV.fetch("GEM_LIB")
	require "active_record"
	require "heatsink/sidekiq"
	Heatsink::Sidekiq.tag_sql { |args, _job| args[0] }
	ActiveRecord::Base.establish_connection(ENV.fetch("DATABASE_URL"))
	class Session < ActiveRecord::Base; end
	module Seen
	  def perform(*)
	    tag = Session.transaction { Session.where(one: 1).pick(:tag) }
	    Sidekiq.redis { |redis| redis.rpush("seen", tag) }
	  end
	end
	class SeenJob
	  include Sidekiq::Job
	  include Seen
	end
	class SeenActiveJob < ActiveJob::Base
	  include Seen
	end
	module Reconciliation
	  class OfEveryInvoiceWithItsPaymentsAndRefundsJob < SeenJob; end
	end
	class PreparedJob < SeenJob
	  def perform(*)
	    sql = "SELECT count(*) FROM pg_prepared_statements WHERE statement LIKE '%sessions%tag%' AND statement NOT LIKE '%count%'"
	    Sidekiq.redis { |redis| redis.rpush("seen", Session.connection.select_value(sql)) }
	  end
	end
`

// seen runs three jobs on one connection, and checks that the database saw the tags that Go would give.
func seen(t *testing.T, url string, form func(sqltag.Tags) string) (*testenv.Sidekiq, *testenv.Redis) {
	redis := testenv.StartRedis(t)
	worker := testenv.StartSidekiq(t, testenv.SidekiqOptions{
		Redis: redis.URL(), Concurrency: 1, ActiveJob: true, Setup: taggedApp,
		Env: []string{"DATABASE_URL=" + url, "GEM_LIB=" + must(filepath.Abs("../../ruby/lib"))},
	})
	const long = "Reconciliation::OfEveryInvoiceWithItsPaymentsAndRefundsJob"
	worker.Ruby(`SeenJob.perform_async("\u00e9 */'", 1); SeenActiveJob.perform_later(Account.new(7), 2)
		` + long + `.perform_async(1234567890, 3)`)
	for _, tags := range []sqltag.Tags{
		{Job: "SeenJob", Tenant: "é */'"}, {Job: "SeenActiveJob", Tenant: "7"}, {Job: long, Tenant: "1234567890"},
	} {
		equal(t, "the tag", redis.Do("BLPOP", "seen", "20").String(), "[seen "+form(tags)+"]")
	}
	return worker, redis
}

func TestActiveRecordNamesItsPostgresSession(t *testing.T) {
	t.Parallel()
	testenv.Binary(t, "sidekiq")
	db := testenv.StartPostgres(t).Primary
	db.Exec("CREATE VIEW sessions AS SELECT 1 AS one, current_setting('application_name') AS tag")
	worker, redis := seen(t, db.URL, sqltag.Tags.SessionName)
	worker.Ruby(`PreparedJob.perform_async(1, 4)`)
	equal(t, "prepared statements for three tenants", redis.Do("BLPOP", "seen", "20").String(), "[seen 1]")
}

func TestActiveRecordCommentsItsMariaDBStatements(t *testing.T) {
	t.Parallel()
	testenv.Binary(t, "sidekiq")
	db := testenv.StartMariaDB(t, testenv.MySQLOptions{}).Primary
	db.Exec("CREATE VIEW sessions AS SELECT 1 AS one, LEFT(info, LOCATE('SELECT', info) - 1) AS tag " +
		"FROM information_schema.processlist WHERE id = CONNECTION_ID()")
	url := "mysql2://admin:secret@" + db.Addr + "/app"
	seen(t, url, func(tags sqltag.Tags) string { return tags.Comment("") })
}
