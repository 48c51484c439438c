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
	Salt *table.Salt `placeholder:"SALT" help:"For a table that was never adopted: the salt that its keys have, or none."`
}

// adviseSalt tells the user of a command that has a readSaltFlag how to get past a missing salt.
func (a *tableArg) adviseSalt(err error) error {
	if errors.Is(err, table.ErrNoSalt) {
		const advice = "give --salt with the salt that its keys have or none, or adopt it first"
		return fmt.Errorf("table %q has %w; %s", a.Name, table.ErrNoSalt, advice)
	}
	return err
}

// readSnapshot is withTable for a snapshot of the table.
func (a *tableArg) readSnapshot(
	ctx context.Context, db *table.DB, name string, given *table.Salt, use func(*table.Snapshot) error,
) (err error) {
	var s *table.Snapshot
	if given == nil {
		s, err = db.OpenSnapshot(ctx, name)
	} else {
		s, err = db.OpenSnapshotAs(ctx, name, *given)
	}
	if err != nil {
		return err
	}
	if of := s.Info().Table; of != a.Name && of != strings.TrimPrefix(a.Name, "default:") {
		return errors.Join(fmt.Errorf("snapshot %q is of table %q, not %q", name, of, a.Name), s.Close())
	}
	return errors.Join(use(s), s.Close())
}
