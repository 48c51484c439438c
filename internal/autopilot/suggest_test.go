package autopilot

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/jobs"
	"github.com/heatsink/heatsink/test/testenv"
)

func TestAShellReadsTheCommandAsItWasMeant(t *testing.T) {
	bash := testenv.Binary(t, "bash")
	for _, name := range []string{
		"Billing::Sync", "two words", "it's", `"$(echo no)" ; echo no`, "`echo no`", "-f", "--all", "~", "=ls", "#1", "!!", "{a,b}",
		"*", `a\b[c]?`, "line\nbreak", "\x1b[2J'7", "é\u202e", "日本",
	} {
		f := blame(subject{name, name})
		f.remedy = limitOn(f.culprit, 0.05, 0)
		rule := suggest("i1", f, 10*time.Minute)
		flags := []string{"--class", rule.JobRule.Class, "--tenant", name}
		capWords := []string{"tenant", "cap", name, "--rate", "200/s", "--for", "10m", "--reason", "incident i1"}
		if name[0] == '-' {
			flags, capWords = []string{"--class=" + name, "--tenant=" + name}, append(slices.Delete(capWords, 2, 3), "--", name)
		}
		f.remedy = capOn(f.culprit, 200)
		for command, want := range map[string][]string{
			rule.Command:                             slices.Concat([]string{"jobs", "rule", "limit"}, flags, []string{"--rate", "0.05/s", "--for", "10m", "--reason", "incident i1"}),
			suggest("i1", f, 10*time.Minute).Command: capWords,
		} {
			out, err := exec.Command(bash, "-c", `heatsink() { printf '%s\0' "$@"; }; `+command).Output()
			if got := strings.Split(strings.TrimSuffix(string(out), "\x00"), "\x00"); err != nil || !slices.Equal(got, want) {
				t.Errorf("%s\ngave %q, %v\nwant %q", command, got, err, want)
			}
			if apiv1.Printable(command) != command {
				t.Errorf("%q cannot be shown as it is", command)
			}
		}
		if r := (jobs.Rule{Class: rule.JobRule.Class}); !r.Matches(jobs.Job{Class: name}) || r.Matches(jobs.Job{Class: "abcd"}) {
			t.Errorf("the pattern %q does not match only the class %q", r.Class, name)
		}
	}
}

func TestANameThatNoCommandCanCarryGetsNoSuggestion(t *testing.T) {
	for _, name := range []string{"a\x00b", "a\uFFFD", clip(strings.Repeat("x", 5000))} {
		f := blame(subject{"Job", name})
		f.remedy = limitOn(f.culprit, 1, 0)
		if s := suggest("i1", f, time.Minute); s != nil {
			t.Errorf("%.20q got %q", name, s.Command)
		}
	}
}
