package config

import (
	"errors"
	"io/fs"
	"math"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/redis/glob"
)

// The errors of these types do not quote the text, which may have come from a
// variable that holds a secret. The decoder quotes what the file says.

// Addr is a HOST:PORT to listen on. Port 0 picks a free one.
type Addr string

// UnmarshalText implements [encoding.TextUnmarshaler].
func (a *Addr) UnmarshalText(text []byte) error {
	if strings.HasPrefix(string(text), "/") {
		if !socketAddr.Match(text) {
			return errors.New("must be a socket's path, and may go on with a space and its mode, such as 0660")
		}
		*a = Addr(text)
		return nil
	}
	host, port, err := net.SplitHostPort(string(text))
	if _, badPort := strconv.ParseUint(port, 10, 16); err != nil || badPort != nil || strings.ContainsAny(host, "/@ ") {
		return errors.New("must be HOST:PORT, such as 127.0.0.1:6380")
	}
	*a = Addr(text)
	return nil
}

var socketAddr = regexp.MustCompile(`^(/\S+)(?: +0?([0-7]{1,3}))?$`)

// Socket returns the path of a Unix socket, or "", and its mode, or 0.
func (a Addr) Socket() (path string, mode fs.FileMode) {
	parts := socketAddr.FindStringSubmatch(string(a))
	if parts == nil {
		return "", 0
	}
	bits, _ := strconv.ParseUint(parts[2], 8, 32)
	return parts[1], fs.FileMode(bits)
}

// Loopback reports whether only this machine can connect to the address.
func (a Addr) Loopback() bool {
	host, _, _ := net.SplitHostPort(string(a))
	ip, err := netip.ParseAddr(host)
	return strings.HasPrefix(string(a), "/") || host == "localhost" || err == nil && ip.IsLoopback()
}

// Secret is text that prints as a mask.
type Secret string

const mask = "xxxxx"

// Reveal returns the text.
func (s Secret) Reveal() string { return string(s) }

func (Secret) String() string { return mask }

// MarshalText keeps the text out of JSON and structured logs.
func (Secret) MarshalText() ([]byte, error) { return []byte(mask), nil }

// UnmarshalText drops the line end that a secret read from a file often has.
func (s *Secret) UnmarshalText(text []byte) error {
	*s = Secret(strings.TrimRight(string(text), "\r\n"))
	return nil
}

var quantity = regexp.MustCompile(`^(\d+(?:_\d{3})*(?:\.\d+)?) *(.*)$`)

// parseQuantity reads a number above zero and one of the units.
func parseQuantity(text string, units map[string]float64) (float64, bool) {
	parts := quantity.FindStringSubmatch(text)
	if parts == nil {
		return 0, false
	}
	n, err := strconv.ParseFloat(parts[1], 64)
	n *= units[strings.ToLower(strings.ReplaceAll(parts[2], " ", ""))]
	return n, err == nil && n > 0 && n < math.MaxInt64
}

// Rate is a count a second, written as 1000/s, 600/m or 10/h.
type Rate float64

// UnmarshalText implements [encoding.TextUnmarshaler].
func (r *Rate) UnmarshalText(text []byte) error {
	n, ok := parseQuantity(string(text), map[string]float64{
		"/s": 1, "/sec": 1, "/second": 1,
		"/m": 1.0 / 60, "/min": 1.0 / 60, "/minute": 1.0 / 60,
		"/h": 1.0 / 3600, "/hour": 1.0 / 3600,
	})
	if !ok {
		return errors.New("must be a rate above zero, such as 1000/s or 600/m")
	}
	*r = Rate(n)
	return nil
}

// Size is a number of bytes, written as 64MB. As in redis.conf, a KB is 1,024 bytes.
type Size int64

// UnmarshalText implements [encoding.TextUnmarshaler].
func (s *Size) UnmarshalText(text []byte) error {
	n, ok := parseQuantity(string(text), map[string]float64{
		"b": 1, "kb": 1 << 10, "kib": 1 << 10, "mb": 1 << 20, "mib": 1 << 20, "gb": 1 << 30, "gib": 1 << 30,
	})
	if !ok || n < 1 {
		return errors.New("must be a size above zero, such as 64MB")
	}
	*s = Size(n)
	return nil
}

// Pattern is a Redis glob, in which \xNN stands for a byte, as it does in the keys that top prints.
type Pattern string

// UnmarshalText implements [encoding.TextUnmarshaler].
func (p *Pattern) UnmarshalText(text []byte) error {
	*p = Pattern(apiv1.UnescapeKey(string(text)))
	return errors.Unwrap(glob.Check(string(*p)))
}
