package shield_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/heatsink/heatsink/shield"
)

const secret = "sixteen bytes or more"

func TestAFleetMakesOneLoadPerTTL(t *testing.T) {
	for name, perSecond := range map[string]int{"hot on each instance": 200, "hot only in sum": 40} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				start := time.Now()
				f := newFleet(t, 5, func(context.Context, string) (int, error) {
					return int(time.Since(start)), nil
				}, shield.Options{})
				key, warm := f.key(), uint64(0)
				for i := range 7 * perSecond {
					if i == 2*perSecond {
						warm = f.loads()
					}
					for _, s := range f.shields[1:] { // the owner has no callers of its own
						loadedAt, err := s.Get(t.Context(), key)
						if age := time.Since(start) - time.Duration(loadedAt); err != nil || age >= time.Second {
							t.Fatalf("an answer %v old: %v", age, err)
						}
					}
					time.Sleep(time.Second / time.Duration(perSecond))
				}
				if n := f.loads() - warm; n > 6 || f.loads() != f.shields[0].Stats().Loads {
					t.Errorf("%d loads in five seconds; the owner made %d of all %d", n, f.shields[0].Stats().Loads,
						f.loads())
				}
			})
		})
	}
}

func TestTheOwnersMissesAndFailuresAreShared(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		load, next := scripted()
		f := newFleet(t, 2, load, shield.Options{})
		got := ask(t.Context(), f.shields[1], f.key())
		next <- returns(0, shield.ErrNotFound)
		want(t, got, 0, shield.ErrNotFound)

		got = ask(t.Context(), f.shields[1], f.key())
		time.Sleep(3 * time.Second) // a slow load is not a dead peer
		next <- returns(0, errDown)
		wantText(t, (<-got).err, "on peer http://0", errDown.Error())
		if n := f.shields[1].Stats().Loads; n != 0 {
			t.Errorf("%d local loads", n)
		}
	})
}

func TestAPeerThatFailsMeansALocalLoad(t *testing.T) {
	impostor, err := shield.NewPeers(shield.PeerOptions{Self: "http://0", Secret: "not the fleet's secret"})
	must(t, err)
	for cause, fault := range map[string]http.Handler{
		"connection refused": nil,
		"no answer in time":  http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }),
		"no answer": http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.WriteHeader(http.StatusOK)
			<-r.Context().Done()
		}),
		"404": http.NotFoundHandler(),
		"403": impostor,
		"signature is wrong": http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			_, _ = w.Write(append(make([]byte, 32), `{"outcome":"found","data":"OTk5"}`...))
		}),
	} {
		t.Run(cause, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFleet(t, 2, counting(), shield.Options{})
				if f.hosts.Delete("0"); fault != nil {
					f.hosts.Store("0", fault)
				}
				want(t, ask(t.Context(), f.shields[1], f.key()), 1, nil)
				start := time.Now()
				if want(t, ask(t.Context(), f.shields[1], f.key()), 2, nil); time.Since(start) > 0 {
					t.Error("a second caller waited for the same peer")
				}
				wantText(t, &f.log, cause)
				wantText(t, f.shields[1].Invalidate(t.Context(), f.key()), "peer http://0", cause)

				f.hosts.Store("0", f.peers[0])
				time.Sleep(time.Second)
				if want(t, ask(t.Context(), f.shields[1], f.key()), 3, nil); f.shields[0].Stats().Loads != 1 {
					t.Error("the peer is not asked again once it is back")
				}
			})
		})
	}
}

func TestInvalidationOutlivesItsCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, 2, counting(), shield.Options{Threshold: 1})
		want(t, ask(t.Context(), f.shields[1], f.key()), 1, nil)
		gone, cancel := context.WithCancel(t.Context())
		cancel()
		must(t, f.shields[1].Invalidate(gone, f.key()))
		want(t, ask(t.Context(), f.shields[0], f.key()), 2, nil)
	})
}

func TestAPanicOnTheOwnerHarmsNoCallerElsewhere(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int64
		f := newFleet(t, 2, func(context.Context, string) (int, error) {
			time.Sleep(time.Millisecond)
			if calls.Add(1) == 1 {
				panic("boom")
			}
			return 7, nil
		}, shield.Options{})
		first, second := ask(t.Context(), f.shields[1], f.key()), ask(t.Context(), f.shields[1], f.key())
		want(t, first, 7, nil)
		want(t, second, 7, nil)
	})
}

func TestAPeersCallerDoesNotWaitForTheOwnersRenewal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		load, next := scripted()
		f := newFleet(t, 2, load, shield.Options{Threshold: 10})
		var warming []<-chan result
		for range 20 {
			warming = append(warming, ask(t.Context(), f.shields[0], f.key()))
		}
		synctest.Wait()
		next <- returns(1, nil)
		want(t, warming[0], 1, nil)

		time.Sleep(980 * time.Millisecond)
		want(t, ask(t.Context(), f.shields[1], f.key()), 1, nil)
		next <- returns(2, nil)
		synctest.Wait()
		want(t, ask(t.Context(), f.shields[1], f.key()), 2, nil)
	})
}

func TestASilentPeerGathersNoConnections(t *testing.T) {
	silent, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	defer silent.Close()
	peers, err := shield.NewPeers(shield.PeerOptions{Self: "http://0",
		URLs: []string{"https://" + silent.Addr().String()}, Secret: secret, Timeout: time.Second})
	must(t, err)
	wantText(t, open(t, counting(), shield.Options{Name: "n", Peers: peers}).Invalidate(t.Context(), "k"),
		"peer https://")
	conn, err := silent.Accept()
	must(t, err)
	defer conn.Close()
	must(t, conn.SetDeadline(time.Now().Add(20*time.Second)))
	_, err = io.Copy(io.Discard, conn)
	must(t, err)
}

func TestOldMessagesAreRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, 2, counting(), shield.Options{})
		var request []byte
		deliver := func() *httptest.ResponseRecorder {
			w := httptest.NewRecorder()
			f.peers[0].ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/", bytes.NewReader(request)))
			return w
		}
		var firstReply []byte
		f.hosts.Store("0",
			http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { // a cache in front of the peer
				if firstReply == nil {
					request, _ = io.ReadAll(r.Body)
					firstReply = deliver().Body.Bytes()
				}
				_, _ = w.Write(firstReply)
			}))
		want(t, ask(t.Context(), f.shields[1], f.key()), 1, nil)
		want(t, ask(t.Context(), f.shields[1], f.key()), 2, nil)
		if bytes.Contains(request, []byte(secret)) {
			t.Error("the secret was sent")
		}
		time.Sleep(6 * time.Minute)
		wantText(t, deliver().Body, "clocks")
	})
}

func TestPeersThatDisagreeDoNotWaitForEachOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, 2, func(context.Context, string) (int, error) {
			time.Sleep(time.Millisecond)
			return 7, nil
		}, shield.Options{})
		must(t, errors.Join(f.peers[0].Set("http://1"), f.peers[1].Set("http://0")))
		start, a, b := time.Now(), ask(t.Context(), f.shields[0], "k"), ask(t.Context(), f.shields[1], "k")
		want(t, a, 7, nil)
		if want(t, b, 7, nil); time.Since(start) > time.Millisecond {
			t.Errorf("took %v", time.Since(start))
		}
	})
}

func TestKeysSpreadEvenlyAndFewMove(t *testing.T) {
	peers, err := shield.NewPeers(shield.PeerOptions{Self: "http://0", URLs: urls(10), Secret: secret})
	must(t, err)
	before, owned := map[string]string{}, map[string]int{}
	for i := range 20_000 {
		key := fmt.Sprint("user:", i)
		before[key] = peers.Owner(key)
		owned[before[key]]++
	}
	// The exact figures pin the hash, which instances of different versions must share.
	for i, n := range []int{1996, 2025, 1980, 1975, 2038, 2023, 2000, 2024, 1960, 1979} {
		if got := owned[urls(10)[i]]; got != n {
			t.Errorf("peer %d owns %d keys, not %d", i, got, n)
		}
	}
	must(t, peers.Set(append(urls(11), " http://3/ ")...))
	moved := 0
	for key, was := range before {
		if now := peers.Owner(key); now == "http://10" {
			moved++
		} else if now != was {
			t.Fatalf("%s moved from %s to %s", key, was, now)
		}
	}
	if moved < 1600 || moved > 2000 {
		t.Errorf("the eleventh peer took %d of 20,000 keys", moved)
	}
}

// Over real sockets: once a write's Invalidate has returned, no instance answers with less.
func TestInvalidationReachesAFleetUnderLoad(t *testing.T) {
	var row, acknowledged atomic.Int64
	var list []string
	var muxes []*http.ServeMux
	for range 4 {
		mux := http.NewServeMux()
		server := httptest.NewServer(mux)
		t.Cleanup(server.Close)
		list, muxes = append(list, server.URL), append(muxes, mux)
	}
	var shields []*shield.Shield[int]
	for i, self := range list {
		peers, err := shield.NewPeers(shield.PeerOptions{Self: self, URLs: list, Secret: secret, Timeout: time.Minute})
		must(t, err)
		muxes[i].Handle("/", peers)
		shields = append(shields, open(t, func(context.Context, string) (int, error) {
			defer time.Sleep(200 * time.Microsecond) // widens the race
			return int(row.Load()), nil
		}, shield.Options{Name: "row", Peers: peers, Threshold: 1, TTL: time.Hour, Timeout: time.Minute}))
	}
	ctx, stop := context.WithCancel(t.Context())
	var readers sync.WaitGroup
	defer readers.Wait()
	defer stop()
	for _, s := range shields {
		readers.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(50 * time.Microsecond) {
				least := int(acknowledged.Load())
				if got, err := s.Get(t.Context(), "k"); err != nil || got < least {
					t.Errorf("got %d, %v, after %d was acknowledged", got, err, least)
					return
				}
			}
		})
	}
	for i := range 200 {
		n := row.Add(1)
		must(t, shields[i%len(shields)].Invalidate(ctx, "k"))
		acknowledged.Store(n)
	}
}

// A request as the first version sent it, at the moment when a bubble's clock starts.
func TestTheFirstProtocolIsStillServed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		request, err := os.ReadFile("testdata/request-v1.bin")
		must(t, err)
		w := httptest.NewRecorder()
		newFleet(t, 1, counting(), shield.Options{}).peers[0].ServeHTTP(w,
			httptest.NewRequest(http.MethodPost, "/", bytes.NewReader(request)))
		if got := w.Body.String(); !strings.HasSuffix(got,
			`{"outcome":"found","data":"MQ==","left":[950000000,1000000000,1000000000],"loaded":true}`) {
			t.Errorf("got %q", got)
		}
	})
}
