package state_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/heatsink/heatsink/internal/control/state"
	"github.com/heatsink/heatsink/test/testenv"
)

// churn writes for long enough that a node which compacts has done so several times.
func churn(t *testing.T, s *state.Store) {
	for start := time.Now(); time.Since(start) < 1500*time.Millisecond; time.Sleep(50 * time.Millisecond) {
		commit(t, s, numbers(s).Put("x", 1))
	}
}

func TestAnotherApplicationKeepsItsHistory(t *testing.T) {
	t.Parallel()
	for _, key := range []string{"/a/before", "/fleet", "/fleetwood/after"} {
		t.Run(key, func(t *testing.T) {
			t.Parallel()
			url := testenv.StartEtcd(t, nil).URL
			raw := rawClient(t, url)
			first, err := raw.Put(t.Context(), key, "old")
			if err != nil {
				t.Fatal(err)
			}
			must(raw.Put(t.Context(), key, "new"))
			readOld := func() error {
				_, err := raw.Get(t.Context(), key, clientv3.WithRev(first.Header.Revision))
				return err
			}

			opts := nodeOf(t, url)
			opts.Etcd.KeepHistory = time.Millisecond
			s := open(t, opts)
			churn(t, s)
			if err := readOld(); err != nil {
				t.Fatal(err)
			}
			closeStore(t, s)

			opts.Etcd.CompactShared = true
			s = open(t, opts)
			testenv.Eventually(t, "the compaction that was asked for", func() error {
				commit(t, s, numbers(s).Put("x", 1))
				if !errors.Is(readOld(), rpctypes.ErrCompacted) {
					return errors.New("the old revision is still there")
				}
				return nil
			})
		})
	}
}

func enableAuth(t *testing.T, raw *clientv3.Client) {
	must(raw.UserAdd(t.Context(), "root", "open-sesame"))
	must(raw.UserGrantRole(t.Context(), "root", "root"))
	must(raw.UserAdd(t.Context(), "node", "open-sesame"))
	must(raw.RoleAdd(t.Context(), "node"))
	readWrite := clientv3.PermissionType(clientv3.PermReadWrite)
	must(raw.RoleGrantPermission(t.Context(), "node", "/fleet/", "/fleet0", readWrite))
	must(raw.UserGrantRole(t.Context(), "node", "node"))
	must(raw.AuthEnable(t.Context()))
}

func TestAUserConfinedToItsPrefixDoesNotCompact(t *testing.T) {
	t.Parallel()
	opts := nodeOf(t, testenv.StartEtcd(t, nil, "--bcrypt-cost", "4").URL)
	enableAuth(t, rawClient(t, opts.Etcd.Endpoints[0]))
	opts.Etcd.Username, opts.Etcd.Password, opts.Etcd.KeepHistory = "node", "open-sesame", time.Millisecond
	churn(t, open(t, opts))

	root, err := clientv3.New(clientv3.Config{Endpoints: opts.Etcd.Endpoints, Username: "root", Password: "open-sesame"})
	if err != nil {
		t.Fatal(err)
	}
	defer root.Close()
	if _, err := root.Get(t.Context(), "/fleet/t/x", clientv3.WithRev(1)); err != nil {
		t.Error(err)
	}
}

func TestWritesSlowAsASharedEtcdFills(t *testing.T) {
	t.Parallel()
	url := testenv.StartEtcd(t, nil, "--quota-backend-bytes", fmt.Sprint(4<<20)).URL
	raw := rawClient(t, url)
	must(raw.Put(t.Context(), "/other", "x"))
	opts := nodeOf(t, url)
	opts.Etcd.KeepHistory = time.Millisecond
	s := open(t, opts)
	awaitSlowdown := func(want string) {
		t.Helper()
		testenv.Eventually(t, want, func() error {
			commit(t, s, numbers(s).Put("x", 1))
			if factor, why := s.Slowdown(); !strings.Contains(fmt.Sprint(why), want) || (factor > 1) != (why != nil) {
				return fmt.Errorf("%d: %s", factor, fmt.Sprint(why))
			}
			return nil
		})
	}
	awaitSlowdown("<nil>")

	reports := state.NewTable[string](s, "live/r", 1)
	for range 24 {
		commit(t, s, reports.Put("a", strings.Repeat("x", 100<<10)))
	}
	awaitSlowdown("times less often")

	commit(t, s, reports.Delete("a"))
	must(raw.Compact(t.Context(), get(t, numbers(s), "x").Rev, clientv3.WithCompactPhysical()))
	awaitSlowdown("<nil>")
}

func TestTheNodeStaysCurrentAsTokensExpire(t *testing.T) {
	t.Parallel()
	key := testenv.NewCerts(t).KeyFile
	url := testenv.StartEtcd(t, nil, "--bcrypt-cost", "4", "--auth-token", "jwt,sign-method=ES256,ttl=2s,priv-key="+key).URL
	enableAuth(t, rawClient(t, url))
	join := func() *state.Store {
		opts := nodeOf(t, url)
		opts.Etcd.Username, opts.Etcd.Password = "node", "open-sesame"
		return open(t, opts)
	}
	writer, reader := join(), join()
	for i, start := 0, time.Now(); time.Since(start) < 7*time.Second; i++ {
		commit(t, writer, numbers(writer).Put("x", i).WithTTL(time.Hour))
		awaitRecords(t, numbers(reader), fmt.Sprint("x=", i))
		if err := errors.Join(writer.Trouble(), reader.Trouble()); err != nil {
			t.Fatal(err)
		}
		time.Sleep(50 * time.Millisecond)
	}
}
