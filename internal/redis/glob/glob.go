// Package glob matches keys against patterns as Redis's KEYS does: * and ? stand
// for any bytes and any one byte, [a-z] and [^a-z] for one of a set, and a
// backslash makes the next byte plain.
package glob

import (
	"errors"
	"fmt"
	"strings"
)

// A Set is patterns, any of which may match. The zero value matches nothing.
type Set [][]token

// A token is a star, or the set of bytes that one position accepts.
type token struct {
	star  bool
	bytes [4]uint64
}

func (t *token) add(from, to byte) {
	for c := int(min(from, to)); c <= int(max(from, to)); c++ {
		t.bytes[c/64] |= 1 << (c % 64)
	}
}

func (t *token) has(c byte) bool { return t.bytes[c/64]>>(c%64)&1 != 0 }

// Check says what is wrong with a pattern. Redis would guess at such a one.
func Check(pattern string) error {
	_, err := Compile(pattern)
	return err
}

// Readings returns all that a person may mean by a pattern: the pattern itself, the same with plain
// backslashes as in App\Models\*, and the one key that is spelled that way.
func Readings(pattern string) []string {
	readings := []string{pattern}
	if !strings.ContainsAny(pattern, `\[`) {
		return readings
	}
	if plain := strings.ReplaceAll(pattern, `\`, `\\`); Check(plain) == nil {
		readings = append(readings, plain)
	}
	return append(readings, Quote(pattern))
}

// Compile prepares patterns for matching.
func Compile(patterns ...string) (Set, error) {
	var set Set
	for _, pattern := range patterns {
		tokens, err := compile(pattern)
		if err != nil {
			return nil, fmt.Errorf("the pattern %q %w", pattern, err)
		}
		set = append(set, tokens)
	}
	return set, nil
}

func compile(p string) (tokens []token, err error) {
	if p == "" {
		return nil, errors.New("is empty")
	}
	for p != "" && err == nil {
		var t token
		switch p[0] {
		case '*':
			t.star, p = true, p[1:]
		case '?':
			t.add(0, 255)
			p = p[1:]
		case '[':
			p, err = t.parseClass(p[1:])
		default:
			var c byte
			c, p, err = literal(p)
			t.add(c, c)
		}
		tokens = append(tokens, t)
	}
	return tokens, err
}

func literal(p string) (c byte, rest string, err error) {
	p = strings.TrimPrefix(p, `\`)
	if p == "" {
		return 0, "", errors.New(`ends in a backslash; write \\ to match one`)
	}
	return p[0], p[1:], nil
}

func (t *token) parseClass(p string) (rest string, err error) {
	p, negated := strings.CutPrefix(p, "^")
	if strings.HasPrefix(p, "]") {
		return "", errors.New(`has nothing between [ and ]; write \[ to match a bracket`)
	}
	for !strings.HasPrefix(p, "]") {
		var from byte
		from, p, err = literal(p)
		if err != nil {
			return "", errors.New(`has a [ with no ]; write \[ to match a bracket`)
		}
		to := from
		if len(p) >= 2 && p[0] == '-' && p[1] != ']' {
			to, p = p[1], p[2:]
		}
		t.add(from, to)
	}
	for i := 0; negated && i < len(t.bytes); i++ {
		t.bytes[i] = ^t.bytes[i]
	}
	return p[1:], nil
}

// Match reports whether any pattern matches the whole key.
func (s Set) Match(key []byte) bool {
	for _, tokens := range s {
		if match(tokens, key) {
			return true
		}
	}
	return false
}

// match goes back only to the latest star, so no pattern takes exponential time.
func match(tokens []token, key []byte) bool {
	t, k := 0, 0
	star, resume := -1, 0
	for k < len(key) {
		switch {
		case t < len(tokens) && tokens[t].star:
			star, resume = t, k
			if t == len(tokens)-1 {
				return true
			}
			t++
		case t < len(tokens) && tokens[t].has(key[k]):
			t, k = t+1, k+1
		case star < 0:
			return false
		default:
			resume++
			t, k = star+1, resume
		}
	}
	for t < len(tokens) && tokens[t].star {
		t++
	}
	return t == len(tokens)
}

// Quote returns the pattern that matches only this key.
func Quote(key string) string {
	var pattern []byte
	for _, c := range []byte(key) {
		if c == '*' || c == '?' || c == '[' || c == '\\' {
			pattern = append(pattern, '\\')
		}
		pattern = append(pattern, c)
	}
	return string(pattern)
}
