package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/heatsink/heatsink/table"
)

// readSaltFlag is embedded by the commands that can read a table that was never adopted.
type readSaltFlag struct {
	Salt string `placeholder:"SALT" help:"For a table that was never adopted: the salt that its keys have, or none."`
}

// readTable opens the table without altering it. salt is as typed, or empty for the stored one.
func (a *tableArg) readTable(ctx context.Context, salt string, use func(*table.Table) error) error {
	if salt == "" {
		err := a.withTable(ctx, use)
		if errors.Is(err, table.ErrNoSalt) {
			return fmt.Errorf("table %q has %w; "+
				"give --salt with the salt that its keys have or none, or adopt it first",
				a.Name, table.ErrNoSalt)
		}
		return err
	}
	given, err := parseSalt(salt)
	if err != nil {
		return err
	}
	return a.withDB(func(db *table.DB) error {
		t, err := db.OpenReadOnly(ctx, a.Name, given)
		if err != nil {
			return err
		}
		a.notForIDs = given.String() != table.None().String()
		return use(t)
	})
}

// readSnapshot is readTable for a snapshot of the table.
func (a *tableArg) readSnapshot(
	ctx context.Context, db *table.DB, name, salt string, use func(*table.Snapshot) error,
) error {
	s, err := openSnapshot(ctx, db, name, salt)
	if err != nil {
		return err
	}
	if of := s.Info().Table; of != a.Name && of != strings.TrimPrefix(a.Name, "default:") {
		return errors.Join(fmt.Errorf("snapshot %q is of table %q, not %q", name, of, a.Name), s.Close())
	}
	return errors.Join(use(s), s.Close())
}

func openSnapshot(ctx context.Context, db *table.DB, name, salt string) (*table.Snapshot, error) {
	if salt == "" {
		return db.OpenSnapshot(ctx, name)
	}
	given, err := parseSalt(salt)
	if err != nil {
		return nil, err
	}
	return db.OpenSnapshotAs(ctx, name, given)
}
