package pgxtag_test

import (
	"context"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/heatsink/heatsink/sqltag"
	"github.com/heatsink/heatsink/sqltag/pgxtag"
	"github.com/heatsink/heatsink/test/testenv"
)

func TestASessionIsNamedAfterItsTagsAndSharesItsStatements(t *testing.T) {
	config, err := pgx.ParseConfig(testenv.StartPostgres(t).Primary.URL + "&application_name=shop")
	if err != nil {
		t.Fatal(err)
	}
	pgxtag.Configure(config)
	db := stdlib.OpenDB(*config)
	defer db.Close()
	db.SetMaxOpenConns(1)

	const own = "SELECT application_name FROM pg_stat_activity WHERE pid = pg_backend_pid() AND $1"
	check := func(row interface{ Scan(...any) error }, want string) {
		t.Helper()
		var got string
		if err := row.Scan(&got); err != nil || got != want {
			t.Errorf("got %q, want %q: %v", got, want, err)
		}
	}
	of := func(tenant string) context.Context {
		return sqltag.With(t.Context(), sqltag.Tags{Job: "Report", Tenant: tenant})
	}
	check(db.QueryRowContext(of("42"), own, true), "job:Report/42")
	check(db.QueryRowContext(of("é'"), own, true), "job:Report/%C3%A9%27")
	check(db.QueryRowContext(t.Context(), own, true), "shop")

	tx, err := db.BeginTx(of("7"), nil)
	if err != nil {
		t.Fatal(err)
	}
	check(tx.QueryRowContext(t.Context(), own, true), "job:Report/7")
	if err := tx.Rollback(); err != nil {
		t.Fatal(err)
	}
	check(db.QueryRowContext(t.Context(), own, true), "shop")
	check(db.QueryRowContext(of("42"), "SELECT count(*)::text FROM pg_prepared_statements WHERE statement = $1", own), "1")
}
