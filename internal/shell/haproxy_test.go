package shell

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/heatsink/heatsink/test/testenv"
)

func TestAWriterThatLagsCannotPutAnOldMapBack(t *testing.T) {
	t.Parallel()
	dir, admin := t.TempDir(), testenv.Addr(t)
	h, file := HAProxy{Socket: admin, Map: filepath.Join(dir, "tenants.map")}, filepath.Join(dir, "haproxy.cfg")
	config := fmt.Sprintf(`global
  maxconn 16
  stats socket ipv4@%s level admin
frontend web
  mode http
  bind %s
  http-request set-header shell %%[req.fhdr(tenant),map(%s)]
`, admin, testenv.Addr(t), h.Map)
	if err := errors.Join(os.WriteFile(file, []byte(config), 0o600), os.WriteFile(h.Map, nil, 0o600)); err != nil {
		t.Fatal(err)
	}
	testenv.Start(t, testenv.Command{
		Path: testenv.Binary(t, "haproxy"), Args: []string{"-db", "-f", file}, Ready: testenv.Listening(admin),
	})

	current := Map{"acme two"}
	overtake := func(ctx context.Context) error {
		_, err := h.Update(ctx, current)
		return err
	}
	for _, confirm := range []func(context.Context) error{overtake, func(context.Context) error { return errors.New("old") }} {
		lagging := h
		lagging.Confirm = confirm
		changed, err := lagging.Update(t.Context(), Map{"acme one"})
		if got, _ := h.read(t.Context()); changed || err == nil || !slices.Equal(got, current) {
			t.Errorf("the update gave %v, %v, and the map is %q", changed, err, got)
		}
	}
}
