package tenanttest

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	_ "github.com/go-sql-driver/mysql"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/shard"
)

// newLedger returns an app's fleet over the stores old and new, at these addresses.
func newLedger(ctx context.Context, name, server string, addrs ...string) (fleet *shard.Fleet[*sql.DB], closeAll func(), err error) {
	client, err := heatsink.NewClient(server, heatsink.Options{})
	if err != nil {
		return nil, nil, err
	}
	stores := map[string]*sql.DB{}
	for i, addr := range addrs {
		if stores[[]string{"old", "new"}[i]], err = sql.Open("mysql", "admin:secret@tcp("+addr+")/app"); err != nil {
			return nil, nil, err
		}
	}
	fleet, err = shard.NewFleet(ctx, stores, shard.FleetOptions{
		Name: name, Follow: client, Ranges: []shard.Range{{First: 0, Last: 255, Store: "old"}}, HoldWait: 200 * time.Millisecond,
	})
	return fleet, func() {
		fleet.Close()
		for _, db := range stores {
			_ = db.Close()
		}
	}, err
}

// writeEntries adds a tenant's rows until ctx ends, and reports each that was
// acknowledged. A transaction is nearly always open, so that a hold meets one.
func writeEntries(ctx context.Context, fleet *shard.Fleet[*sql.DB], tenant string, acked func(id string)) error {
	for ctx.Err() == nil {
		id := rand.Text()
		err := fleet.Write(context.WithoutCancel(ctx), tenant, "", func(ctx context.Context, p shard.Place[*sql.DB]) error {
			tx, err := p.DB.BeginTx(ctx, nil)
			if err != nil {
				return err
			}
			_, err = tx.ExecContext(ctx, "INSERT INTO ledger VALUES (?, ?)", tenant, id)
			time.Sleep(20 * time.Millisecond)
			return errors.Join(err, tx.Commit())
		})
		if err == nil {
			acked(id)
		} else if !errors.Is(err, shard.ErrHeld) {
			return err
		}
	}
	return nil
}

// ledgerAppMain is an app that can be paused: ledger-app TENANT SERVER OLD NEW.
func ledgerAppMain() {
	fleet, _, err := newLedger(context.Background(), "paused", os.Args[2], os.Args[3:]...)
	if err == nil {
		err = writeEntries(context.Background(), fleet, os.Args[1], func(id string) { fmt.Println(id) })
	}
	log.Fatal(err)
}

// A writer is an app in this process.
type writer struct {
	fleet *shard.Fleet[*sql.DB]
	stop  func()

	mu    sync.Mutex
	acked []string
}

func startWriter(t *testing.T, tenant, server string, addrs ...string) *writer {
	fleet, closeAll, err := newLedger(t.Context(), "web", server, addrs...)
	must(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	w := &writer{fleet: fleet, stop: sync.OnceFunc(func() { cancel(); running.Wait(); closeAll() })}
	t.Cleanup(w.stop)
	for range 2 {
		running.Go(func() {
			if err := writeEntries(ctx, fleet, tenant, func(id string) {
				w.mu.Lock()
				defer w.mu.Unlock()
				w.acked = append(w.acked, id)
			}); err != nil {
				t.Error(err)
			}
		})
	}
	w.goesOn(t)
	return w
}

func (w *writer) ids() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.acked)
}

func (w *writer) goesOn(t *testing.T) {
	t.Helper()
	before := len(w.ids())
	until(t, "more writes", func() bool { return len(w.ids()) > before+4 })
}
