package main

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/heatsink/heatsink/test/testenv"
)

const (
	connections = 32
	turns       = 21
	turnLength  = 400 * time.Millisecond
)

// serveBare answers every request as a passed check is answered, with no work.
func serveBare(addr string) error {
	body := []byte(`{"StatusCode":200,"Value":0,"Threshold":1,"Message":""}` + "\n")
	return http.ListenAndServe(addr, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			w.Header().Set("Content-Type", "application/json")
			_, _ = w.Write(body)
		}
	}))
}

func checks(t testenv.T, binary string) {
	_, node, _ := oneStore(t, binary)
	self, err := os.Executable()
	must(t, err)
	bare := testenv.Addr(t)
	testenv.Start(t, testenv.Command{Path: self, Args: []string{"-bare", bare}, Ready: testenv.Listening(bare)})

	for _, method := range []string{http.MethodHead, http.MethodGet} {
		var ours, theirs, ratios []float64
		for range turns {
			a, b := hammer(t, strings.TrimPrefix(node.URL, "http://"), method), hammer(t, bare, method)
			ours, theirs, ratios = append(ours, a), append(theirs, b), append(ratios, a/b)
		}
		fmt.Printf("%s: %.0f checks a second; the bare handler, %.0f\n", method, median(ours), median(theirs))
		target(median(ratios) >= 0.9, "%s reaches %.2f of a bare net/http handler (at least 0.9)", method, median(ratios))
	}
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// hammer returns the answers a second. It is lighter than net/http's client,
// which would take most of the machine and hide the difference.
func hammer(t testenv.T, addr, method string) float64 {
	request := method + " /check/bench/mysql/main HTTP/1.1\r\nHost: " + addr + "\r\n\r\n"
	last := "\r\n"
	if method == http.MethodGet {
		last = "}\n"
	}
	var (
		group   errgroup.Group
		answers atomic.Int64
	)
	began := time.Now()
	for range connections {
		group.Go(func() error {
			conn, err := net.Dial("tcp", addr)
			if err != nil {
				return err
			}
			defer conn.Close()
			for r := bufio.NewReader(conn); time.Since(began) < turnLength; answers.Add(1) {
				if _, err := io.WriteString(conn, request); err != nil {
					return err
				}
				if err := readOK(r, last); err != nil {
					return err
				}
			}
			return nil
		})
	}
	must(t, group.Wait())
	return float64(answers.Load()) / time.Since(began).Seconds()
}

// readOK reads a 200 up to the line that ends it: the empty one, or the body.
func readOK(r *bufio.Reader, last string) error {
	line, err := r.ReadSlice('\n')
	if err == nil && !bytes.HasPrefix(line, []byte("HTTP/1.1 200")) {
		return fmt.Errorf("the answer was %q", line)
	}
	for err == nil && string(line) != last && !bytes.HasSuffix(line, []byte("}\n")) {
		line, err = r.ReadSlice('\n')
	}
	return err
}
