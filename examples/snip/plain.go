package main

import (
	"context"
	"sync/atomic"
)

// plain is Snip as it would first be written: a query and a transaction for each
// click. Only the viral command uses it, for comparison.
type plain struct {
	links         *links
	commits, rows atomic.Int64
}

const (
	createPlain = `CREATE TABLE IF NOT EXISTS snip_plain_clicks (code TEXT PRIMARY KEY, clicks BIGINT NOT NULL);
		CREATE TABLE IF NOT EXISTS snip_plain_visitors
		(code TEXT, country TEXT, visitor TEXT, PRIMARY KEY (code, country, visitor))`
	dropPlain = `DROP TABLE IF EXISTS snip_plain_clicks; DROP TABLE IF EXISTS snip_plain_visitors`
)

func (p *plain) follow(ctx context.Context, c click) (string, error) {
	url, err := p.links.find(ctx, c.code)
	if err != nil {
		return "", err
	}
	tx, err := p.links.first().BeginTx(ctx, nil)
	if err != nil {
		return "", err
	}
	defer func() { _ = tx.Rollback() }()
	const visit = `INSERT INTO snip_plain_visitors VALUES ($1, $2, $3) ON CONFLICT DO NOTHING`
	result, err := tx.ExecContext(ctx, visit, c.code, c.country, c.visitor)
	if err != nil {
		return "", err
	}
	newVisitors, err := result.RowsAffected()
	if err != nil {
		return "", err
	}
	const count = `INSERT INTO snip_plain_clicks VALUES ($1, 1)
		ON CONFLICT (code) DO UPDATE SET clicks = snip_plain_clicks.clicks + 1`
	if _, err := tx.ExecContext(ctx, count, c.code); err != nil {
		return "", err
	}
	p.commits.Add(1)
	p.rows.Add(1 + newVisitors)
	return url, tx.Commit()
}

func (p *plain) totals(ctx context.Context, code string) (clicks, visitors int64, err error) {
	err = p.links.first().QueryRowContext(ctx,
		`SELECT clicks, (SELECT count(*) FROM snip_plain_visitors WHERE code = $1)
		FROM snip_plain_clicks WHERE code = $1`, code).Scan(&clicks, &visitors)
	return clicks, visitors, err
}
