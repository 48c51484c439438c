package cli

import (
	"runtime"
	"slices"

	"github.com/heatsink/heatsink/internal/config"
)

// twemproxyFlags are shared by serve and config check.
type twemproxyFlags struct {
	TwemproxyConfig string `placeholder:"FILE" help:"twemproxy's YAML configuration, as it is. Keys stay where it put them."`
	TwemproxyPool   string `placeholder:"NAME" help:"Which of its pools, if several are for Redis."`
	TwemproxyArch   string `enum:"x86,arm," default:"" placeholder:"x86|arm" help:"What twemproxy runs on, if not the same as this machine. It changes where keys with bytes over 127 go."`
}

// readTwemproxy returns nil if no file was given.
func (f twemproxyFlags) readTwemproxy() (*config.Twemproxy, error) {
	if f.TwemproxyConfig == "" && f.TwemproxyPool+f.TwemproxyArch != "" {
		return nil, usagef("--twemproxy-pool and --twemproxy-arch need --twemproxy-config")
	}
	if f.TwemproxyConfig == "" {
		return nil, nil
	}
	onArm := runtime.GOOS == "linux" && runtime.GOARCH == "arm64"
	return config.ReadTwemproxy(f.TwemproxyConfig, f.TwemproxyArch == "arm" || f.TwemproxyArch == "" && onArm)
}

// usePool lays twemproxy's pool over cfg, if there is one. listenGiven says that a flag will replace its address.
func (f twemproxyFlags) usePool(cfg *config.Config, listenGiven bool) (warnings []string, _ error) {
	file, err := f.readTwemproxy()
	if file == nil {
		return nil, err
	}
	pool, err := file.Choose(f.TwemproxyPool)
	if err != nil {
		return nil, err
	}
	cfg.UsePool(pool)
	for _, m := range pool.Ignored {
		if m.Key != pool.Name+".listen" || !listenGiven && !cfg.Given("listen") {
			warnings = append(warnings, m.In(file.File))
		}
	}
	return warnings, nil
}

// checkTwemproxy checks each pool that could be served, by itself and along with Heatsink's own file, if any.
// It also returns the settings, and the memcached pools, that would have no effect.
func (f twemproxyFlags) checkTwemproxy(own string) (ignored []config.Mistake, _ error) {
	file, err := f.readTwemproxy()
	if err != nil {
		return nil, err
	}
	pools, err := file.Candidates(f.TwemproxyPool)
	if err != nil {
		return nil, err
	}
	refused := &config.Error{File: file.File}
	for _, pool := range file.Pools {
		switch {
		case slices.Contains(pools, pool):
			ignored, refused.Mistakes = append(ignored, pool.Ignored...), append(refused.Mistakes, pool.Mistakes...)
		case f.TwemproxyPool == "":
			ignored = append(ignored, pool.Mistakes...)
		}
	}
	if len(refused.Mistakes) > 0 {
		return ignored, refused
	}
	if own == "" {
		return ignored, nil
	}
	pool, err := file.Choose(f.TwemproxyPool)
	if err != nil {
		return ignored, err
	}
	return ignored, checkOwn(own, pool)
}
