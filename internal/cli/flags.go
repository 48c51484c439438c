package cli

import (
	"context"
	"crypto/tls"
	"fmt"
	"net/http"
	"os"
	"os/user"
	"reflect"
	"strconv"
	"time"

	"github.com/alecthomas/kong"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/internal/config"
	"github.com/heatsink/heatsink/internal/human"
)

// mapper decodes an argument with a parser.
func mapper[T any](parse func(string) (T, error)) kong.MapperFunc {
	return func(ctx *kong.DecodeContext, target reflect.Value) error {
		token, err := ctx.Scan.PopValue(target.Type().Name())
		if err != nil {
			return err
		}
		value, err := parse(fmt.Sprint(token.Value))
		target.Set(reflect.ValueOf(value).Convert(target.Type()))
		return err
	}
}

func parseDecimal(text string) (int64, error) {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return 0, fmt.Errorf("%q is not a whole number", text)
	}
	return n, nil
}

// jsonFlag is embedded by every command that prints, also through serverFlags and dbFlag. It sets console.asJSON.
type jsonFlag struct {
	JSON bool `name:"json" help:"Print JSON."`
}

// serverFlags is embedded by every command that talks to a server.
type serverFlags struct {
	Server string `env:"HEATSINK_SERVER" default:"http://127.0.0.1:8087" placeholder:"URL" help:"The server's HTTP address; default ${default}."`
	Token  string `env:"HEATSINK_TOKEN" placeholder:"TOKEN" help:"The server's API token, if it has one."`
	CA     string `name:"ca" env:"HEATSINK_CA" placeholder:"FILE" help:"PEM certificates to trust for an https server."`
	jsonFlag
}

// actFlags is embedded in place of serverFlags by every command whose act goes into the history.
type actFlags struct {
	Reason string `placeholder:"TEXT" help:"Why, for whoever reads the history."`
	serverFlags
}

func (f actFlags) client() (*heatsink.Client, error) { return f.clientFor(f.Reason) }

func (f serverFlags) client() (*heatsink.Client, error) { return f.clientFor("") }

func (f serverFlags) clientFor(reason string) (*heatsink.Client, error) {
	opts := heatsink.Options{Token: f.Token, Actor: actor(), Reason: reason}
	if f.CA != "" {
		roots, err := config.LoadCAs(f.CA)
		if err != nil {
			return nil, err
		}
		opts.HTTPClient = &http.Client{Transport: &http.Transport{
			Proxy:           http.ProxyFromEnvironment,
			TLSClientConfig: &tls.Config{RootCAs: roots},
		}}
	}
	client, err := heatsink.NewClient(f.Server, opts)
	if err != nil {
		return nil, usageError{err}
	}
	return client, nil
}

// actor names the person at the keyboard, for the history of interventions.
func actor() string {
	if name := os.Getenv("HEATSINK_ACTOR"); name != "" {
		return name
	}
	name := "unknown"
	if u, err := user.Current(); err == nil {
		name = u.Username
	}
	if host, err := os.Hostname(); err == nil {
		name += "@" + host
	}
	return name
}

// interventionFlags is embedded by every command that creates an intervention.
type interventionFlags struct {
	For time.Duration `positive:"; leave it out to last until undone" placeholder:"DURATION" help:"End it after this long, such as 10m; by default it lasts until undone."`
	actFlags
}

type params = map[string]string

// intervene creates the intervention and prints its id.
func (f interventionFlags) intervene(ctx context.Context, con *console, kind, target string, params params) error {
	req := heatsink.InterventionRequest{Kind: kind, Target: target, Params: params, For: f.For, Reason: f.Reason}
	made, err := con.node.Intervene(ctx, req)
	if err != nil {
		return err
	}
	return printMade(con, made)
}

// printMade gives a new intervention's id, and says what it replaces.
func printMade(con *console, made heatsink.Intervention) error {
	if replaces := human.Replaces(made); replaces != "" {
		con.notef("%s", replaces)
	}
	return con.done(nil, made, "%s", made.ID)
}
