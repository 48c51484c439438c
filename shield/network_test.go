package shield_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"sync"
	"testing"

	"github.com/heatsink/heatsink/shield"
)

// network joins handlers by host name with no sockets, so that a bubble's clock can run it.
type network struct{ hosts sync.Map }

type pipeWriter struct {
	*io.PipeWriter
	start func(status int)
	once  sync.Once
}

func (w *pipeWriter) Header() http.Header    { return http.Header{} }
func (w *pipeWriter) WriteHeader(status int) { w.once.Do(func() { w.start(status) }) }
func (w *pipeWriter) Flush()                 { w.WriteHeader(http.StatusOK) }
func (w *pipeWriter) Write(p []byte) (int, error) {
	w.Flush()
	return w.PipeWriter.Write(p)
}

func (n *network) RoundTrip(r *http.Request) (*http.Response, error) {
	h, ok := n.hosts.Load(r.URL.Host)
	if !ok {
		return nil, errors.New("connection refused")
	}
	body, pipe := io.Pipe()
	status := make(chan int, 1)
	context.AfterFunc(r.Context(), func() { _ = pipe.CloseWithError(context.Cause(r.Context())) })
	go func() {
		defer func() { _ = pipe.CloseWithError(context.Cause(r.Context())) }()
		h.(http.Handler).ServeHTTP(&pipeWriter{PipeWriter: pipe, start: func(code int) { status <- code }}, r)
	}()
	select {
	case code := <-status:
		return &http.Response{StatusCode: code, Body: body}, nil
	case <-r.Context().Done():
		return nil, context.Cause(r.Context())
	}
}

// fleet is instances at http://0, http://1 and so on.
type fleet struct {
	network
	peers   []*shield.Peers
	shields []*shield.Shield[int]
	log     bytes.Buffer
}

func newFleet(t *testing.T, size int, load loader, opts shield.Options) *fleet {
	f := new(fleet)
	logger := slog.New(slog.NewTextHandler(&f.log, nil))
	for i := range size {
		peers, err := shield.NewPeers(shield.PeerOptions{Self: urls(size)[i], URLs: urls(size), Secret: secret,
			Transport: f, Logger: logger})
		must(t, err)
		opts.Name, opts.Peers = "test", peers
		f.hosts.Store(fmt.Sprint(i), peers)
		f.peers, f.shields = append(f.peers, peers), append(f.shields, open(t, load, opts))
	}
	return f
}

func urls(n int) (list []string) {
	for i := range n {
		list = append(list, fmt.Sprint("http://", i))
	}
	return list
}

// key returns a key, not valid as text, that instance 0 owns.
func (f *fleet) key() string {
	for i := 0; ; i++ {
		if key := fmt.Sprint("\xff\x00/../", i); f.peers[0].Owner(key) == "http://0" {
			return key
		}
	}
}

func (f *fleet) loads() (sum uint64) {
	for _, s := range f.shields {
		sum += s.Stats().Loads
	}
	return sum
}
