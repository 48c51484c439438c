package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"github.com/heatsink/heatsink/shield"
)

const (
	peerPath = "/-/shield"
	maxURL   = 2048
	// countryHeader is set by a CDN in front. Use your own's.
	countryHeader = "CF-IPCountry"

	homePage = `<!doctype html><title>Snip</title>
<form method="post" action="/links">
<label>Link <input name="url" type="url" size="60" required></label> <button>Shorten</button></form>`
)

var (
	validCode    = regexp.MustCompile(fmt.Sprintf(`^[a-z2-7]{%d}$`, codeLength))
	validCountry = regexp.MustCompile(`^[A-Z]{2}$`)
)

func (s *snip) routes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, homePage) })
	mux.HandleFunc("POST /links", s.serveShorten)
	mux.HandleFunc("GET /{code}", withCode(redirect(s.follow)))
	mux.HandleFunc("GET /{code}/stats", withCode(s.serveStats))
	if s.peers != nil {
		mux.Handle("POST "+peerPath, s.peers)
	}
	return mux
}

func (s *snip) serveShorten(w http.ResponseWriter, r *http.Request) {
	r.Body = http.MaxBytesReader(w, r.Body, 4*maxURL)
	target := strings.TrimSpace(r.FormValue("url"))
	u, err := url.Parse(target)
	isWeb := err == nil && u.Host != "" && (u.Scheme == "http" || u.Scheme == "https")
	if !isWeb || len(target) > maxURL || strings.ToValidUTF8(target, "") != target {
		why := fmt.Sprintf("url must be an http:// or https:// address of up to %d bytes", maxURL)
		http.Error(w, why, http.StatusBadRequest)
		return
	}
	code, err := s.shorten(r.Context(), u.String())
	if err != nil {
		fail(w, err)
		return
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.WriteHeader(http.StatusCreated)
	fmt.Fprintf(w, "http://%s/%s\n", r.Host, code)
}

// A linkHandler serves a request about one link.
type linkHandler func(w http.ResponseWriter, r *http.Request, code string) error

// withCode keeps what cannot be a code, such as favicon.ico, away from the database.
func withCode(h linkHandler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if code := r.PathValue("code"); !validCode.MatchString(code) {
			fail(w, shield.ErrNotFound)
		} else if err := h(w, r, code); err != nil {
			fail(w, err)
		}
	}
}

func redirect(follow func(context.Context, click) (string, error)) linkHandler {
	return func(w http.ResponseWriter, r *http.Request, code string) error {
		address, _, _ := net.SplitHostPort(r.RemoteAddr)
		c := click{code: code, country: r.Header.Get(countryHeader), visitor: address + " " + r.UserAgent()}
		if !validCountry.MatchString(c.country) {
			c.country = "unknown"
		}
		target, err := follow(r.Context(), c)
		if err == nil {
			http.Redirect(w, r, target, http.StatusFound) // a browser would remember a 301, and its clicks go uncounted
		}
		return err
	}
}

func (s *snip) serveStats(w http.ResponseWriter, r *http.Request, code string) error {
	st, err := s.stats(r.Context(), code)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	return json.NewEncoder(w).Encode(st)
}

func fail(w http.ResponseWriter, err error) {
	if errors.Is(err, shield.ErrNotFound) {
		http.Error(w, "there is no such link", http.StatusNotFound)
		return
	}
	slog.Error("cannot serve a request", "error", err)
	http.Error(w, "try again shortly", http.StatusServiceUnavailable)
}
