package testenv

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
)

// Sentinel is a primary, its replica and the three Sentinels that watch them.
// It fails over only when told to, however slow the machine is.
type Sentinel struct {
	Name             string // of the monitored primary
	Primary, Replica *Redis // a failover swaps the two
	Sentinels        []*Redis

	t T
}

// StartSentinel starts all five. It takes at most one RedisOptions, of which
// only TLS also applies to the Sentinels themselves.
func StartSentinel(t T, options ...RedisOptions) *Sentinel {
	t.Helper()
	opts := firstOptions(options)
	s := &Sentinel{Name: "main", Primary: StartRedis(t, opts), t: t}
	opts.ReplicaOf = s.Primary
	s.Replica = StartRedis(t, opts)

	config := fmt.Sprintf("sentinel monitor %s 127.0.0.1 %d 2\nsentinel down-after-milliseconds %[1]s 120000\n", s.Name, s.Primary.Port)
	if opts.Password != "" {
		config += fmt.Sprintf("sentinel auth-pass %s %q\n", s.Name, opts.Password)
	}
	for range 3 {
		path := filepath.Join(t.TempDir(), "sentinel.conf")
		must(t, os.WriteFile(path, []byte(config), 0o600))
		s.Sentinels = append(s.Sentinels, launchRedis(t, RedisOptions{TLS: opts.TLS}, []string{path, "--sentinel"}))
	}
	for _, sentinel := range s.Sentinels {
		sentinel.await("num-slaves", "1", "SENTINEL", "MASTER", s.Name)
	}
	return s
}

// Addrs returns the Sentinels' addresses.
func (s *Sentinel) Addrs() []string {
	var addrs []string
	for _, sentinel := range s.Sentinels {
		addrs = append(addrs, sentinel.Addr)
	}
	return addrs
}

// Failover promotes the replica, and waits until every running Sentinel names
// it. As after a network fault, the old primary goes on accepting writes for
// some seconds, and those are lost. If onPromotion is not nil it is called as
// soon as the first Sentinel names the new primary.
func (s *Sentinel) Failover(onPromotion func()) {
	s.t.Helper()
	started := false
	for _, sentinel := range s.Sentinels {
		if !sentinel.Running() {
			continue
		}
		if !started {
			Eventually(s.t, "a failover to start", func() error {
				_, err := sentinel.Try("SENTINEL", "FAILOVER", s.Name)
				return err
			})
		}
		Eventually(s.t, sentinel.Addr+" to name the new primary", func() error {
			if addr := sentinel.Do("SENTINEL", "GET-MASTER-ADDR-BY-NAME", s.Name); addr.Elems[1].Text != strconv.Itoa(s.Replica.Port) {
				return fmt.Errorf("it names %v", addr)
			}
			return nil
		})
		if !started && onPromotion != nil {
			onPromotion()
		}
		started = true
	}
	s.Primary, s.Replica = s.Replica, s.Primary
}

// Crash kills the primary once the replica has every acknowledged write, and
// then does a [Sentinel.Failover].
func (s *Sentinel) Crash(onPromotion func()) {
	s.t.Helper()
	s.Primary.pauseInSync(s.Replica)
	s.Primary.Kill()
	s.Failover(onPromotion)
}
