package cli

import (
	"fmt"
	"io"
	"os"

	"github.com/heatsink/heatsink/internal/config"
	"github.com/heatsink/heatsink/internal/throttler/freno"
)

const maxFrenoFile = 8 << 20

// frenoFlags are the throttler's flags of the serve command.
type frenoFlags struct {
	FrenoConfig    string `placeholder:"FILE" help:"Freno's JSON configuration, as it is; read again on SIGHUP."`
	FrenoOpenAdmin bool   `help:"Let Freno's routes be used without the token, even those that change state."`
}

// apply lays a Freno configuration over cfg, before serve's other flags.
func (f frenoFlags) apply(cfg *config.Config) (warnings []string, err error) {
	cfg.Freno.OpenAdmin = cfg.Freno.OpenAdmin || f.FrenoOpenAdmin
	if f.FrenoConfig == "" {
		return nil, nil
	}
	parsed, err := readFrenoConfig(f.FrenoConfig)
	if err != nil {
		return nil, err
	}
	cfg.FrenoStores = parsed.Stores
	if !cfg.Given("http") {
		cfg.HTTP = config.Addr(fmt.Sprint("127.0.0.1:", parsed.ListenPort))
	}
	return parsed.Warnings, nil
}

func readFrenoConfig(path string) (freno.Config, error) {
	var data []byte
	file, err := os.Open(path)
	if err == nil {
		defer file.Close()
		data, err = io.ReadAll(io.LimitReader(file, maxFrenoFile+1))
	}
	if err != nil {
		return freno.Config{}, fmt.Errorf("cannot read Freno's configuration: %w", err)
	}
	if len(data) > maxFrenoFile {
		return freno.Config{}, fmt.Errorf("%s: the file is over the limit of %d MB", path, maxFrenoFile>>20)
	}
	parsed, err := freno.ParseConfig(data, os.LookupEnv)
	if err != nil {
		return freno.Config{}, fmt.Errorf("%s: %w", path, err)
	}
	return parsed, nil
}
