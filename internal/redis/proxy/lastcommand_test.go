package proxy_test

import (
	"regexp"
	"testing"
)

func TestClientListShowsEachClientsLastCommand(t *testing.T) {
	r := newRig(t, 1)
	r.dial().do("CLIENT SETNAME sweeper; KEYS none", "OK; *")
	list, err := r.dial().Do("CLIENT", "LIST")
	if err != nil || !regexp.MustCompile(`name=sweeper .* cmd=keys `).MatchString(list.Text) {
		t.Errorf("CLIENT LIST gives %q, %v", list.Text, err)
	}
}
