package directory

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"strings"
	"testing"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/control/state"
	"github.com/heatsink/heatsink/shard"
)

func open(t *testing.T) (*Directory, *state.Store) {
	t.Helper()
	store, err := state.Open(t.Context(), state.Options{Dir: t.TempDir()})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = store.Close() })
	return New(store), store
}

func homesOf(t *testing.T, d *Directory) map[string]shard.Home {
	t.Helper()
	snapshot, err := d.Snapshot()
	if err != nil {
		t.Fatal(err)
	}
	return maps.Collect(snapshot.All())
}

func load(t *testing.T, d *Directory, text string) (apiv1.Assigned, error) {
	assignments, _, err := ReadFile(strings.NewReader(text), "")
	if err != nil {
		return apiv1.Assigned{}, err
	}
	return d.Assign(t.Context(), assignments, Places{Shells: []string{"eu"}, Stores: []string{"big", "main"}})
}

func TestFirstFormatOpens(t *testing.T) {
	text, err := os.ReadFile("testdata/v1.json")
	var records map[string]json.RawMessage
	if err := errors.Join(err, json.Unmarshal(text, &records)); err != nil {
		t.Fatal(err)
	}
	d, store := open(t)
	for key, value := range records {
		if err := store.Commit(t.Context(), state.NewTable[json.RawMessage](store, "tenants", 1).Put(key, value)); err != nil {
			t.Fatal(err)
		}
	}
	want := map[string]shard.Home{"acme": {Shell: "eu", Store: "main"}, "738529527931269425": {Store: "big"}, "a/b é*": {Shell: "eu"}}
	if got := homesOf(t, d); !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	for tenant, home := range want {
		if got, err := d.Lookup(tenant); got != home || err != nil {
			t.Errorf("%s: got %v, %v", tenant, got, err)
		}
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	want := map[string]shard.Home{"007": {Shell: "eu", Store: "main"}, "738529527931269425": {Store: "big"}}
	for _, text := range []string{
		"tenant,shell,store\n007,eu,main\n738529527931269425,,big\n",
		"\ufeffTenants;;;\r\n;;;\r\nStore;Tenant ID;Shell;Plan\r\nmain ;007\u00a0;eu;gold\r\nbig;738529527931269425;;\r\nmain;007;eu;\r\n;;;\r\n",
		`{"tenant":"007","shell":"eu","store":"main"}` + "\n" + `{"tenant":738529527931269425,"store":"big"}`,
	} {
		d, _ := open(t)
		if counts, err := load(t, d, text); err != nil || counts != (apiv1.Assigned{Added: 2}) {
			t.Fatalf("%q: %+v, %v", text, counts, err)
		}
		if got := homesOf(t, d); !maps.Equal(got, want) {
			t.Errorf("%q: got %v", text, got)
		}
	}
}

func TestBadFileChangesNothing(t *testing.T) {
	d, _ := open(t)
	var good strings.Builder // more than one commit holds
	good.WriteString("tenant,store\n")
	for i := range 298 {
		fmt.Fprintf(&good, "t%d,main\n", i)
	}
	for last, want := range map[string]string{
		"x,mian":           `there is no store "mian"; this server has big, main`,
		"t0,big":           "another home on line 2",
		"7.38529E+17,main": "formatted as a number",
		`"1,042",main`:     "formatted as a number",
		"42.0,main":        "formatted as a number",
		",main":            "no name",
		"Total,":           "nothing in a column named shell or store",
		"x\u200b,main":     "does not show",
		"x,main,eu":        "has 3 columns",
	} {
		if _, err := load(t, d, good.String()+last); err == nil || !strings.HasPrefix(err.Error(), "line 300") || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want line 300 and %q", last, err, want)
		}
	}
	if counts, err := load(t, d, good.String()); err != nil || counts != (apiv1.Assigned{Added: 298}) {
		t.Errorf("after the bad files: %+v, %v", counts, err)
	}
}

func TestAssignKeepsWhatItDoesNotName(t *testing.T) {
	d, _ := open(t)
	if _, err := load(t, d, "tenant,shell,store\na,eu,main\nb,eu,main\nc,,main\n"); err != nil {
		t.Fatal(err)
	}
	counts, err := d.Assign(t.Context(), []apiv1.Assignment{
		{Tenant: "a", Store: new("big")}, {Tenant: "b"}, {Tenant: "c", Store: new("")},
	}, Places{Stores: []string{"big"}})
	if err != nil || counts != (apiv1.Assigned{Changed: 1, Unchanged: 1, Removed: 1}) {
		t.Errorf("%+v, %v", counts, err)
	}
	want := map[string]shard.Home{"a": {Shell: "eu", Store: "big"}, "b": {Shell: "eu", Store: "main"}}
	if got := homesOf(t, d); !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
