package main

import (
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/heatsink/heatsink/test/testenv"
)

const repeats = 5

func head(client *http.Client, url string) (int, error) {
	resp, err := client.Head(url)
	if err != nil {
		return 0, err
	}
	return resp.StatusCode, resp.Body.Close()
}

// awaitStatus polls every few milliseconds, through failures to connect.
func awaitStatus(t testenv.T, client *http.Client, url string, want int) {
	for deadline := time.Now().Add(testenv.Patience); ; time.Sleep(5 * time.Millisecond) {
		status, err := head(client, url)
		if status == want {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("%s: status %d, error %v; want %d", url, status, err, want)
		}
	}
}

func oneStore(t testenv.T, binary string) (db *testenv.MySQL, node *testenv.Node, checkURL string) {
	db = testenv.StartMariaDB(t, testenv.MySQLOptions{Replicas: 1})
	node = testenv.StartNode(t, binary, testenv.Settings{"stores": testenv.Settings{"main": store(db)}})
	checkURL = node.URL + "/check/bench/mysql/main"
	awaitStatus(t, http.DefaultClient, checkURL, http.StatusOK)
	return db, node, checkURL
}

func frozen(t testenv.T, binary string) {
	db, _, url := oneStore(t, binary)
	var took []time.Duration
	for range repeats {
		began := time.Now()
		db.Replicas[0].Freeze()
		awaitStatus(t, http.DefaultClient, url, http.StatusInternalServerError)
		took = append(took, time.Since(began).Round(time.Millisecond))
		db.Replicas[0].Resume()
		awaitStatus(t, http.DefaultClient, url, http.StatusOK)
	}
	fmt.Println("refused after", took)
	target(slices.Max(took) <= 2*time.Second, "a frozen replica is refused within %v (at most 2 s)", slices.Max(took))
}

func start(t testenv.T, binary string) {
	_, node, url := oneStore(t, binary)
	var took []time.Duration
	for range repeats {
		node.Kill()
		began := time.Now()
		node.Restart()
		awaitStatus(t, http.DefaultClient, url, http.StatusOK)
		took = append(took, time.Since(began).Round(time.Millisecond))
	}
	fmt.Println("first 200 after", took)
	target(slices.Max(took) <= time.Second, "the first true answer comes within %v of the start (at most 1 s)", slices.Max(took))
}
