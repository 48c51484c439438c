package analyze

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

// monitorLog plays five seconds of one server. A command comes 20 times a second and takes so many seconds, among
// cheap ones that come at a rate.
func monitorLog(command string, takes, others float64) string {
	var log strings.Builder
	random := rand.New(rand.NewPCG(3, 3))
	now, due, other := 0.0, 0.01, random.ExpFloat64()/others
	line := func(client, text string) { fmt.Fprintf(&log, "%.6f [0 %s] %s\n", 1772366400+now, client, text) }
	for now < 5 {
		if other < due {
			now = max(now, other) + 10e-6
			line("10.0.0.2:2", fmt.Sprintf(`"HGETALL" "%x"`, random.Uint32()%4096))
			other += random.ExpFloat64() / others
			continue
		}
		now, due = max(now, due), due+0.05
		if strings.Contains(command, "EVAL") {
			line("10.0.0.1:1", command)
			now += takes
		} else {
			now += takes
			line("10.0.0.1:1", command)
		}
	}
	return log.String()
}

func TestCommandsAreWeighedByTheirLikelyCost(t *testing.T) {
	const busy, none = 2000, 1e-9
	for _, c := range []struct {
		command       string
		takes, others float64
		want          string
	}{
		{`"HGETALL" "big"`, 0.036, busy, "is costly: HGETALL big, sent 100 times by 10.0.0.1:1, holds Redis for about 36 ms"},
		{`"ZRANGEBYSCORE" "z" "5" "9"`, 0.008, busy, "is costly: ZRANGEBYSCORE z"},
		{`"EVALSHA" "abc" "1" "k"`, 0.02, busy, "is costly: EVALSHA k"},
		{`"KEYS" "*"`, 0.035, busy, "is costly: KEYS, sent"},
		{`"KEYS" "*"`, 0.035, none, "is likely to be costly: KEYS"},
		{`"LRANGE" "l" "0" "-1"`, 0.036, none, "may be costly: LRANGE l"},
		{`"HGETALL" "small"`, 10e-6, busy, ""},
		{`"GET" "k"`, 0.036, busy, ""}, // The server was paused, since a GET cannot be slow.
	} {
		trace, err := Read(t.Context(), strings.NewReader(monitorLog(c.command, c.takes, c.others)), Options{})
		if err != nil {
			t.Fatal(err)
		}
		r, got := trace.Diagnose(16), ""
		for _, f := range r.Findings {
			if f.Kind == Costly {
				got = f.Summary
			}
		}
		if !strings.Contains(got, c.want) || (got == "") != (c.want == "") || (got == "") == (r.CostNote == "") {
			t.Errorf("%s: got %q and the note %q, want %q", c.command, got, r.CostNote, c.want)
		}
		if strings.HasPrefix(c.want, "is") && r.Verdict != Costly {
			t.Errorf("%s: the verdict is %s", c.command, r.Verdict)
		}
	}
}
