package analyze

import (
	"strings"
	"time"
)

// parseAccessLog reads the Common Log Format of Apache and nginx, and the
// formats that add to its end. The key is the path, without the query:
//
//	10.0.0.7 - ann [01/Mar/2026:12:00:00 +0000] "GET /items/7?ref=mail HTTP/1.1" 200 512
func (in *reading) parseAccessLog(line string, add func(entry)) bool {
	who, rest, _ := strings.Cut(line, " [")
	stamp, rest, _ := strings.Cut(rest, `] "`)
	asked, _, closed := strings.Cut(rest, `"`)
	at, err := time.Parse(accessLogTime, stamp)
	names, words := strings.Fields(who), strings.Fields(asked)
	if err != nil || !closed || len(names) < 3 || len(words) < 2 {
		return false
	}
	e := entry{ownerName: names[len(names)-3]} // a virtual host may come before it
	e.keyName, _, _ = strings.Cut(words[1], "?")
	e.at, e.access = at.UnixNano(), in.accessOf(words[0])
	add(e)
	return true
}
