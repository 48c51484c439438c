package twemproxy

import (
	"encoding/json"
	"testing"
)

// These are from twemproxy 0.5.0 on x86-64. test/proxytest compares every hash with the program itself.
func TestKnownKeys(t *testing.T) {
	const stored = `{"hash":"fnv1a_64","distribution":"ketama","hash_tag":"{}","servers":[` +
		`{"label":"s1","weight":1,"shard":"a"},{"label":"s2","weight":1,"shard":"b"},{"label":"s3","weight":1,"shard":"c"}]}`
	ring := new(Ring)
	if err := json.Unmarshal([]byte(stored), ring); err != nil {
		t.Fatal(err)
	}
	for key, want := range map[string]string{
		"a": "c", "foo": "c", "{foo}x": "c", "{}foo": "c", "user:1": "b", "user:1000": "a", "hello": "b", "é": "b",
	} {
		if got := ring.Owner([]byte(key)); got != want {
			t.Errorf("%q is on %s, want %s", key, got, want)
		}
	}
	if again, err := json.Marshal(ring); err != nil || string(again) != stored {
		t.Errorf("it is stored as %s: %v", again, err)
	}
}

func TestOwnerDoesNotAllocate(t *testing.T) {
	key := []byte("user:{1000}:followers")
	for _, hash := range Hashes() {
		ring, err := NewRing(Pool{Hash: hash, Distribution: Ketama, Servers: []Server{{"s1", 1, "a"}}})
		if err != nil {
			t.Fatal(err)
		}
		if n := testing.AllocsPerRun(10, func() { ring.Owner(key) }); n > 0 {
			t.Errorf("%s allocates %v times", hash, n)
		}
	}
}
