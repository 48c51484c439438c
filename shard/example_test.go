package shard_test

import (
	"fmt"
	"log"

	"github.com/heatsink/heatsink/shard"
)

func Example() {
	m, err := shard.NewMap("a", "b", "c")
	if err != nil {
		log.Fatal(err)
	}
	for _, key := range []string{"foo", "bar", "{bar}:clicks"} {
		slot := shard.Slot([]byte(key))
		fmt.Println(key, slot, m.Owner(slot))
	}
	// Output:
	// foo 12182 c
	// bar 5061 a
	// {bar}:clicks 5061 a
}

// At start-up, reconcile the stored map with the configured shards.
func ExampleMap_Reconcile() {
	stored, err := shard.ParseMap([]byte(`{"version":1,"shards":{"a":[[0,8191]],"b":[[8192,16383]]}}`))
	if err != nil {
		log.Fatal(err)
	}
	grown, err := stored.Reconcile("new", "b", "a")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(grown.Equal(stored), grown.Owned("new"))

	_, err = stored.Reconcile("a", "new")
	fmt.Println(err)
	// Output:
	// true 0
	// shard "b" owns 8192 slots, so it cannot be dropped or renamed
}

// A program usually gets its directory from a server, with the root package's client.
func ExampleDirectory() {
	d, err := shard.NewDirectory(map[string]shard.Home{
		"acme": {Shell: "eu", Store: "main"},
		"42":   {Store: "big"},
	})
	if err != nil {
		log.Fatal(err)
	}
	for _, tenant := range []string{"acme", "acme2", "42", "042"} {
		home, ok := d.Lookup(tenant)
		fmt.Printf("%s %q %t\n", tenant, home.Store, ok)
	}
	// Output:
	// acme "main" true
	// acme2 "" false
	// 42 "big" true
	// 042 "" false
}
