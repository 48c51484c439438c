package cli

import (
	"cmp"
	"errors"

	"github.com/heatsink/heatsink/internal/config"
	"github.com/heatsink/heatsink/internal/server"
)

type configCmd struct {
	Check configCheckCmd `cmd:"" help:"Name the line and key of every mistake in a configuration file."`
}

type configCheckCmd struct {
	File string `arg:"" optional:"" help:"The YAML file: Heatsink's or twemproxy's."`
	twemproxyFlags
	jsonFlag
}

func (*configCheckCmd) Help() string {
	return `It reads the variables and certificates that the file names, and connects to nothing.
Of twemproxy's file, it also names each setting that is ignored.

Examples:

  heatsink config check heatsink.yaml && kill -HUP "$pid"
  heatsink config check --twemproxy-config nutcracker.yml`
}

func (c *configCheckCmd) Run(con *console) error {
	if c.File == "" && c.TwemproxyConfig == "" {
		return usagef("give the name of a file to check")
	}
	file := cmp.Or(c.File, c.TwemproxyConfig)
	ignored, err := c.check()
	invalid, hasMistakes := errors.AsType[*config.Error](err)
	if err != nil && !hasMistakes {
		return err
	}
	if con.asJSON {
		result := map[string]any{"file": file, "valid": !hasMistakes, "mistakes": []config.Mistake{}}
		if hasMistakes {
			result["file"], result["mistakes"] = invalid.File, invalid.Mistakes
		}
		if c.TwemproxyConfig != "" {
			result["ignored"] = append([]config.Mistake{}, ignored...)
		}
		return errors.Join(err, con.json(result))
	}
	for _, m := range ignored {
		con.linef("%s", m.In(c.TwemproxyConfig))
	}
	if err != nil {
		return err
	}
	return con.linef("%s is valid", file)
}

func (c *configCheckCmd) check() (ignored []config.Mistake, err error) {
	if c.TwemproxyConfig == "" && config.IsTwemproxy(c.File) {
		c.File, c.TwemproxyConfig = "", c.File
	}
	if c.twemproxyFlags != (twemproxyFlags{}) {
		return c.checkTwemproxy(c.File)
	}
	return nil, checkOwn(c.File, nil)
}

// checkOwn checks Heatsink's own file as serve would load it, with twemproxy's pool if there is one.
func checkOwn(path string, pool *config.Pool) error {
	_, err := config.Load(path, func(cfg *config.Config) error {
		cfg.UseJobSystems(server.JobSystems())
		if pool != nil {
			cfg.UsePool(pool)
		}
		return nil
	})
	return err
}
