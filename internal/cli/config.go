package cli

import (
	"errors"

	"github.com/heatsink/heatsink/internal/config"
	"github.com/heatsink/heatsink/internal/server"
)

type configCmd struct {
	Check configCheckCmd `cmd:"" help:"Name the line and key of every mistake in a configuration file."`
}

type configCheckCmd struct {
	File string `arg:"" help:"The YAML file."`
	jsonFlag
}

func (*configCheckCmd) Help() string {
	return `It reads the variables and certificates that the file names, and connects to nothing.

Examples:

  heatsink config check heatsink.yaml && kill -HUP "$pid"`
}

func (c *configCheckCmd) Run(con *console) error {
	if c.File == "" {
		return usagef("the file's name is empty")
	}
	_, err := config.Load(c.File, func(cfg *config.Config) error {
		cfg.UseJobSystems(server.JobSystems())
		return nil
	})
	invalid, hasMistakes := errors.AsType[*config.Error](err)
	switch {
	case err != nil && !hasMistakes:
		return err
	case c.JSON:
		mistakes := []config.Mistake{}
		if hasMistakes {
			mistakes = invalid.Mistakes
		}
		return errors.Join(err, con.json(map[string]any{"file": c.File, "valid": !hasMistakes, "mistakes": mistakes}))
	case hasMistakes:
		return err
	}
	return con.linef("%s is valid", c.File)
}
