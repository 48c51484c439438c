package shield_test

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"math/big"
	"net/http"
	"net/http/httptest"
	"os"
	"reflect"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/heatsink/heatsink/shield"
)

// memoryTier is a Tier in a map.
type memoryTier struct{ stored sync.Map }

func (m *memoryTier) Get(_ context.Context, key string, _ bool, load func() ([]byte, error)) ([]byte, error) {
	if data, ok := m.stored.Load(key); ok {
		return data.([]byte), nil
	}
	data, err := load()
	if err == nil {
		m.stored.Store(key, data)
	}
	return data, err
}

func (m *memoryTier) Set(_ context.Context, key string, data []byte) error {
	m.stored.Store(key, data)
	return nil
}

func (m *memoryTier) Delete(_ context.Context, key string) error {
	m.stored.Delete(key)
	return nil
}

// carry has two instances get a value, by each of the ways between them. It checks
// whether the value was shared, and that it is exact unless it encodes itself.
func carry[V any](t *testing.T, value V, shared bool, equal ...func(a, b V) bool) {
	t.Helper()
	for _, way := range []string{"peers", "tier", "set"} {
		var net network
		var shields []*shield.Shield[V]
		tier, key := new(memoryTier), "k"
		for i := range 2 {
			opts := shield.Options{Name: "test", Tier: tier}
			if way == "peers" {
				peers, err := shield.NewPeers(shield.PeerOptions{
					Self: urls(2)[i], URLs: urls(1), Secret: secret, Transport: &net, Timeout: time.Minute,
				})
				must(t, err)
				net.hosts.Store(fmt.Sprint(i), peers)
				opts.Peers, opts.Tier = peers, nil
			}
			s, err := shield.New(func(context.Context, string) (V, error) { return value, nil }, opts)
			must(t, err)
			defer s.Close()
			shields = append(shields, s)
		}
		if way == "set" {
			must(t, tier.Set(t.Context(), "test:"+key, []byte("null")))
			must(t, shields[0].Set(t.Context(), key, value))
		}
		for _, s := range shields {
			got, err := s.Get(t.Context(), key)
			if err != nil || len(equal) == 0 && !reflect.DeepEqual(got, value) || len(equal) > 0 &&
				!equal[0](got, value) {
				t.Errorf("by %s: got %#v, %v; want %#v", way, got, err, value)
			}
		}
		if (shields[1].Stats().Loads == 0) != shared || (shields[0].Unshared() == 0) != shared {
			t.Errorf("by %s: %#v was loaded %d more times, and unshared %d times",
				way, value, shields[1].Stats().Loads, shields[0].Unshared())
		}
	}
}

func TestAValueArrivesExactlyOrIsLoadedAgain(t *testing.T) {
	type user struct {
		Name    string
		Tags    map[string][]string `json:",omitempty"`
		Friend  *user
		Hash    []byte    `json:"-"`
		Seen    time.Time `json:"-"`
		balance int
	}
	type stamped struct {
		time.Time // whose methods JSON uses for the whole
		Name      string
	}
	carry(t, stamped{time.Unix(1, 0), "ada"}, false)
	carry(t, "héllo", true)
	carry(t, []byte("\xff\x00"), true)
	carry(t, uint64(math.MaxUint64), true)
	carry(t, user{Name: "ada", Tags: map[string][]string{"a": {"b"}}, Friend: &user{Name: "bo"}}, true)
	carry(t, map[string]any{"n": 1.5, "list": []any{"a", nil, true}}, true)
	carry(t, (*user)(nil), true)
	carry(t, time.Now(), true, time.Time.Equal)
	carry(t, big.NewInt(7), true, func(a, b *big.Int) bool { return a.Cmp(b) == 0 })

	carry(t, "caf\xe9", false)
	carry(t, map[string]int{"\xff": 1}, false)
	carry(t, user{Name: "ada", balance: 5}, false)
	carry(t, []*user{{Friend: &user{Hash: []byte("x")}}}, false)
	carry(t, user{Seen: time.Unix(1, 0)}, false)
	carry(t, map[string]any{"id": int64(1<<53 + 1)}, false)
	carry[any](t, user{Name: "ada"}, false)
	carry(t, math.Inf(1), false)
}

func TestARecordedRequestIsNotServedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		request, err := os.ReadFile("testdata/request-v1.bin")
		must(t, err)
		peers, want := newFleet(t, 1, counting(), shield.Options{}).peers[0], http.StatusOK
		for range 12 {
			w := httptest.NewRecorder()
			peers.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/", bytes.NewReader(request)))
			if w.Code != want {
				t.Fatalf("got %d %q, want %d", w.Code, w.Body, want)
			}
			want = http.StatusForbidden
			time.Sleep(time.Minute)
		}
	})
}

func TestTheReportedRateIsTheTrueOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reporter := sources{}
		s := open(t, counting(), shield.Options{Name: "links", Threshold: 1, Report: reporter})
		for i := range 5000 {
			_, _ = s.Get(t.Context(), "k")
			time.Sleep(time.Millisecond)
			if i < 1500 || i%1013 != 0 {
				continue
			}
			if rate := reporter["shield links"].Summary(time.Now()).Keys[0].Reads; math.Abs(rate-1000) > 15 {
				t.Errorf("1,000 Gets a second are reported as %.0f", rate)
			}
		}
	})
}
