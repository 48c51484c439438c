package config

import (
	"cmp"
	"errors"
	"net/url"
	"strconv"
	"strings"
)

// URL locates a server and may hold its password, which it never prints. A
// bare HOST:PORT is a URL with no scheme. URLs compare with ==.
type URL struct{ text Secret }

// ParseURL checks text. Its error does not repeat the text.
func ParseURL(text string) (URL, error) {
	text = strings.TrimSpace(text)
	if !strings.Contains(text, "://") {
		text = "//" + text
	}
	u, err := url.Parse(text)
	// A / ? or # in a password ends the host early, and leaves the @ behind it.
	userParsed := err == nil && u.User != nil && !strings.Contains(u.EscapedPath()+u.EscapedFragment(), "@")
	if strings.Contains(text, "@") && !userParsed {
		return URL{}, errors.New("is not a valid URL: check the host and port, " +
			"and percent-encode any / ? # % or space in the password")
	}
	if err != nil || u.Hostname() == "" && (u.Scheme != "unix" || len(u.Path) < 2) {
		return URL{}, errors.New("is not a valid URL: write it as SCHEME://HOST:PORT")
	}
	if port, err := strconv.ParseUint(u.Port(), 10, 16); u.Port() != "" && (err != nil || port == 0) {
		return URL{}, errors.New("is not a valid URL: the port must be from 1 to 65535")
	}
	return URL{Secret(u.String())}, nil
}

// UnmarshalText implements [encoding.TextUnmarshaler].
func (u *URL) UnmarshalText(text []byte) (err error) {
	*u, err = ParseURL(string(text))
	return err
}

// IsZero reports whether no URL was given.
func (u URL) IsZero() bool { return u.text == "" }

// Parsed returns a copy of the URL, password included.
func (u URL) Parsed() *url.URL {
	parsed, _ := url.Parse(u.text.Reveal()) // ParseURL has checked it
	return parsed
}

// Scheme returns the scheme in lower case.
func (u URL) Scheme() string { return u.Parsed().Scheme }

// WithScheme returns a copy of the URL, password included, with defaultScheme if it had none. It is nil for no URL.
func (u URL) WithScheme(defaultScheme string) *url.URL {
	if u.IsZero() {
		return nil
	}
	parsed := u.Parsed()
	parsed.Scheme = cmp.Or(parsed.Scheme, defaultScheme)
	return parsed
}

// Reveal returns the text of [URL.WithScheme], or nothing for no URL.
func (u URL) Reveal(defaultScheme string) string {
	if u.IsZero() {
		return ""
	}
	return u.WithScheme(defaultScheme).String()
}

// String leaves out the credentials and the query, either of which may be secret.
func (u URL) String() string {
	parsed := u.Parsed()
	return strings.TrimPrefix((&url.URL{Scheme: parsed.Scheme, Host: parsed.Host, Path: parsed.Path}).String(), "//")
}

// MarshalText returns what String does.
func (u URL) MarshalText() ([]byte, error) { return []byte(u.String()), nil }
