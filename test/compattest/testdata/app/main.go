// Command app is a user's program. It is compiled with the released packages and
// with the current ones, so it may use only what was released.
//
//	app add|read STORE WHERE   adds to counters and a rollup, or prints them
//	app id DIR                 prints the time in a new ID, and dies without closing
package main

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"fmt"
	"log"
	"os"
	"strconv"
	"time"

	_ "github.com/go-sql-driver/mysql"
	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/redis/go-redis/v9"

	"github.com/heatsink/heatsink/counter"
	"github.com/heatsink/heatsink/counter/rediscounter"
	"github.com/heatsink/heatsink/counter/sqlcounter"
	"github.com/heatsink/heatsink/counter/sqlitecounter"
	"github.com/heatsink/heatsink/counter/tablecounter"
	"github.com/heatsink/heatsink/rollup"
	"github.com/heatsink/heatsink/spreadid"
	"github.com/heatsink/heatsink/table/pebbletable"
)

func main() {
	ctx := context.Background()
	if os.Args[1] == "id" {
		ids := must(spreadid.New(ctx, spreadid.Fixed(7, os.Args[2]), spreadid.Options{}))
		fmt.Println(spreadid.DefaultLayout().Decode(must(ids.Next(ctx))).Time.UnixMilli())
		return
	}
	store, closeStore := open(ctx, os.Args[2], os.Args[3])
	clicks := must(counter.New(ctx, store, "clicks", counter.Options{Threshold: 1}))
	likes := must(counter.New(ctx, store, "likes", counter.Options{Consumer: "likes/0"}))
	visits := must(rollup.New(ctx, store, "visits", rollup.Options{Dimensions: []string{"country"}}))
	if os.Args[1] == "add" {
		add(ctx, clicks, likes, visits)
	} else {
		read(ctx, clicks, likes, visits)
		check(clicks.Close(ctx)) // After adding it is left open, as by a crash, so that split rows stay.
	}
	check(likes.Close(ctx))
	check(visits.Close(ctx))
	check(closeStore())
}

func open(ctx context.Context, kind, where string) (*counter.Store, func() error) {
	switch kind {
	case "sqlite":
		return must(sqlitecounter.Open(ctx, where)), func() error { return nil }
	case "postgres":
		db := must(sql.Open("pgx", where))
		return must(sqlcounter.Open(ctx, db, sqlcounter.Postgres)), db.Close
	case "mysql":
		db := must(sql.Open("mysql", where))
		return must(sqlcounter.Open(ctx, db, sqlcounter.MySQL)), db.Close
	case "redis":
		client := redis.NewClient(&redis.Options{Addr: where})
		return must(rediscounter.Open(ctx, client, "app")), client.Close
	}
	db := must(pebbletable.Open(where))
	return must(tablecounter.Open(ctx, db, "counts")), db.Close
}

const oddKey = "caf\xe9:{1}\x00"

var noon = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

func add(ctx context.Context, clicks, likes *counter.Counter, visits *rollup.Rollup) {
	for range 20 {
		check(clicks.AddWait(ctx, oddKey, 5))
	}
	round := likes.NextOffset()
	check(likes.AddAt(ctx, round, counter.Delta{Key: "post", N: 3}))
	// One sketch stays sparse, and the other turns dense.
	for country, visitors := range map[string]int{"IS": 3, "DE": 5000} {
		for i := range visitors {
			visitor := country + strconv.Itoa(int(round)) + "/" + strconv.Itoa(i)
			check(visits.Add(ctx, rollup.Event{Key: "/", Time: noon, Values: []string{country}, Visitor: visitor,
				Amount: 2}))
		}
	}
}

func read(ctx context.Context, clicks, likes *counter.Counter, visits *rollup.Rollup) {
	fmt.Printf("clicks=%d likes=%d next=%d\n", must(clicks.Get(ctx, oddKey)), must(likes.Get(ctx, "post")),
		likes.NextOffset())
	for _, row := range must(visits.Query(ctx,
		rollup.Query{Key: "/", From: noon, To: noon.Add(time.Hour), By: "country"})) {
		fmt.Printf("%s count=%d sum=%d visitors=%d sketch=%x\n", row.Value, row.Count, row.Sum, row.Visitors,
			sha256.Sum256(row.Sketch))
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
