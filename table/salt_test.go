package table_test

import (
	"encoding/hex"
	"fmt"
	"slices"
	"testing"

	"github.com/heatsink/heatsink/table"
)

func TestSaltsReadBackAsWritten(t *testing.T) {
	e := &env{T: t}
	for _, text := range []string{"none", "hash:1", "hash:256", "hash:16:prefix=8", "mod:10", "random:16", "phoenix:8", "func:4:by-city.v2"} {
		if salt, err := table.ParseSalt(text); err != nil || salt.String() != text {
			t.Errorf("%s became %s, %v", text, salt, err)
		}
	}
	for text, want := range map[string]string{
		"": "not one of", "hash": "not one of", "md5:16": "not one of", ":4": "not one of", "none:4": "not one of",
		"hash:16:": "not one of", "mod:16:prefix=8": "not one of", "hash:16:prefix=x": "not one of",
		"hash:0": "1 to 256", "random:257": "1 to 256", "mod:-1": "1 to 256", "hash:4:prefix=0": "prefix has", "func:4": "name has",
	} {
		_, err := table.ParseSalt(text)
		e.fails(err, want)
	}
}

// Stored tables depend on every one of these. Phoenix's came from running its Java.
func TestBucketsNeverChange(t *testing.T) {
	for _, c := range []struct {
		salt, key string
		want      int
	}{
		{"hash:256", "61", 0x5b}, // xxHash64 of "a" is d24ec4f1a98c6e5b
		{"hash:256:prefix=1", "616263", 0x5b},
		{"mod:10", "8000000000000001", 9},
		{"mod:31", "8000000000000001", 9},
		{"mod:16", "0000000000000031", 1},
		{"mod:16", hex.EncodeToString([]byte("12345678")), 12345678 % 16},
		{"mod:16", hex.EncodeToString([]byte("order-0042")), 42 % 16},
		{"mod:7", hex.EncodeToString([]byte("100000000000000000000000")), 5},
		{"phoenix:10", "61", 8},
		{"phoenix:16", "757365722d30303030303432", 13},
		{"phoenix:256", "ff80fe", 28},
		{"phoenix:16", "8000000000000001", 14},
		{"phoenix:10", "000e040517011a", 8},
	} {
		salt, _ := table.ParseSalt(c.salt)
		key, _ := hex.DecodeString(c.key)
		if got, err := salt.Bucket(key); err != nil || got != c.want {
			t.Errorf("%s puts %s in %d, want %d: %v", c.salt, c.key, got, c.want, err)
		}
	}
}

func TestHashSpreadsTimestampsWithAFixedLastByte(t *testing.T) {
	for _, buckets := range []int{10, 16, 31} {
		const keys = 1_000_000
		counts, salt := make([]int, buckets), table.Hash(buckets)
		for i := range uint64(keys) {
			bucket, _ := salt.Bucket(append(bigEndian(1_700_000_000_000+i), 'x'))
			counts[bucket]++
		}
		if mean := keys / buckets; slices.Max(counts) > mean*103/100 || slices.Min(counts) < mean*97/100 {
			t.Errorf("%s: %v", salt, counts)
		}
	}
}

func ExampleParseSalt() {
	salt, err := table.ParseSalt("mod:16")
	check(err)
	fmt.Println(salt.Bucket([]byte("order-35")))
	// Output: 3 <nil>
}
