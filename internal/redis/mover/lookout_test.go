package mover

import (
	"fmt"
	"strconv"
	"testing"
)

func TestParseMonitored(t *testing.T) {
	for line, want := range map[string]string{
		`1.5 [0 127.0.0.1:5000] "set" "k" "a] \"b\"\n"`: `127.0.0.1:5000 ["set" "k" "a] \"b\"\n"]`,
		`1.5 [3 [::1]:5000] "del" "\xff\x00" ""`:        `[::1]:5000 ["del" "\xff\x00" ""]`,
		`1.5 [0 lua] "INCR" "n"`:                        `lua ["INCR" "n"]`,
		`1.5 [0 lua] "INCR" "n`:                         `lua []`,
	} {
		if addr, args := parseMonitored(line); fmt.Sprintf("%s %q", addr, args) != want {
			t.Errorf("%s gives %s %q", line, addr, args)
		}
	}
}

func FuzzParseMonitored(f *testing.F) {
	f.Add(`] "`)
	f.Fuzz(func(t *testing.T, key string) {
		parseMonitored(key)
		if _, args := parseMonitored(`1.5 [0 lua] "get" ` + strconv.Quote(key)); len(args) != 2 || string(args[1]) != key {
			t.Errorf("%q reads back as %q", key, args)
		}
	})
}
