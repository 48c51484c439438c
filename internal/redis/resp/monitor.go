package resp

import (
	"strconv"
	"strings"
)

// A MonitorLine is one command, as MONITOR prints it:
//
//	1772366400.000123 [0 127.0.0.1:50312] "MGET" "a" "b\xff"
type MonitorLine struct {
	Stamp, DB string
	Client    string   // an address, or "lua" for a script's own commands
	Args      [][]byte // at least one
}

// ParseMonitor reads a line without its line break. It relies on Redis quoting as Go does.
func ParseMonitor(line string) (m MonitorLine, ok bool) {
	stamp, rest, _ := strings.Cut(strings.TrimLeft(line, "+ "), " [")
	source, rest, found := strings.Cut(rest, `] "`)
	if !found {
		return m, false
	}
	m.Stamp = stamp
	m.DB, m.Client, _ = strings.Cut(source, " ")
	for text := `"` + strings.TrimRight(rest, " \t"); text != ""; {
		quoted, err := strconv.QuotedPrefix(text)
		if err != nil {
			return m, false
		}
		arg, _ := strconv.Unquote(quoted) // QuotedPrefix has checked it
		m.Args, text = append(m.Args, []byte(arg)), strings.TrimLeft(text[len(quoted):], " \t")
	}
	return m, true
}
