package cli

import (
	"fmt"
	"maps"
	"os"
	"slices"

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
	cfg.FrenoFile, err = config.ReadFile("Freno's configuration", f.FrenoConfig, maxFrenoFile)
	if err != nil {
		return nil, err
	}
	if len(cfg.FrenoFile) > maxFrenoFile {
		return nil, fmt.Errorf("%s: the file is over the limit of %d MB", f.FrenoConfig, maxFrenoFile>>20)
	}
	parsed, err := freno.ParseConfig(cfg.FrenoFile, os.LookupEnv)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", f.FrenoConfig, err)
	}
	cfg.FrenoStores = slices.Collect(maps.Keys(parsed.Stores))
	if !cfg.Given("http") {
		cfg.HTTP = config.Addr(fmt.Sprint("127.0.0.1:", parsed.ListenPort))
	}
	return parsed.Warnings, nil
}
