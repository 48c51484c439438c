package directory

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/heatsink/heatsink/internal/apiv1"
)

// begin starts acme's cutover from main to big.
func begin(t *testing.T) (*Directory, string) {
	d, _ := open(t)
	_, err1 := load(t, d, "tenant,store\nacme,main\n")
	_, err2 := d.Current()
	co, err3 := d.Begin(t.Context(), "ana", apiv1.CutoverRequest{Tenant: "acme", To: "big", LeaseSeconds: 300}, []string{"big", "main"})
	if err := errors.Join(err1, err2, err3); err != nil {
		t.Fatal(err)
	}
	return d, co.ID
}

func TestAStoreCannotBeAssignedDuringACutover(t *testing.T) {
	d, id := begin(t)
	if _, err := load(t, d, "tenant,store\nacme,big\n"); !strings.Contains(fmt.Sprint(err), `line 2: ana is cutting the tenant "acme" over to big`) {
		t.Errorf("got %v", err)
	}
	if _, err := load(t, d, "tenant,shell,store\nacme,eu,main\nacme2,,big\n"); err != nil {
		t.Errorf("a shell, and another tenant: %v", err)
	}
	if _, err := d.Finish(t.Context(), id); err != nil {
		t.Fatal(err)
	}
	if home := homesOf(t, d)["acme"]; home.Shell != "eu" || home.Store != "big" {
		t.Errorf("got %+v", home)
	}
}

func TestALateRequestDoesNotBringBackAnAppThatLeft(t *testing.T) {
	d, id := begin(t)
	_, err := d.Follow(t.Context(), "cron", apiv1.Follower{Name: "cron"}, nil)
	if err := errors.Join(err, d.Unfollow(t.Context(), "cron")); err != nil {
		t.Fatal(err)
	}
	if _, err := d.Follow(t.Context(), "cron", apiv1.Follower{Name: "cron"}, nil); !errors.Is(err, ErrBlocked) {
		t.Errorf("got %v", err)
	}
	if status, err := d.Renew(t.Context(), id, apiv1.CutoverRenewal{}); err != nil || !status.Held || status.Apps != 0 {
		t.Errorf("got %+v, %v", status, err)
	}
}
