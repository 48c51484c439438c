package cli

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/heatsink/heatsink/table"
)

// familyFlags describe a new table's families.
type familyFlags struct {
	Family      []string `placeholder:"NAME[:SETTING=VALUE...]" help:"A column family; repeat it for more."`
	Compression string   `placeholder:"CODEC" help:"none, gz, snappy, lz4 or zstd; default none."`
	TTL         string   `name:"ttl" placeholder:"DURATION" help:"How long a cell lasts, such as 30d; default for ever."`
	Versions    string   `placeholder:"N" help:"How many values of a cell HBase keeps; default 1."`
}

// families gives each family the settings of the flags, and then its own.
func (f familyFlags) families() ([]table.Family, error) {
	var shared table.Family
	for _, setting := range [][2]string{{"compression", f.Compression}, {"ttl", f.TTL}, {"versions", f.Versions}} {
		if setting[1] == "" {
			continue
		}
		if err := setFamily(&shared, setting[0], setting[1]); err != nil {
			return nil, usagef("--%v", err)
		}
	}
	if len(f.Family) == 0 {
		return []table.Family{shared}, nil
	}
	var families []table.Family
	for _, text := range f.Family {
		family, parts := shared, strings.Split(text, ":")
		family.Name = parts[0]
		if family.Name == "" || strings.Contains(family.Name, "=") {
			return nil, usagef("--family %.60q has no name; write it as in stats:ttl=30d:versions=3", text)
		}
		for _, setting := range parts[1:] {
			name, value, _ := strings.Cut(setting, "=")
			if err := setFamily(&family, strings.ToLower(name), value); err != nil {
				return nil, usagef("--family %.60q: %v", text, err)
			}
		}
		families = append(families, family)
	}
	return families, nil
}

func setFamily(f *table.Family, name, value string) (err error) {
	switch name {
	case "compression":
		f.Compression = value
	case "ttl":
		f.TTL, err = parseTTL(value)
	case "versions":
		f.Versions, err = strconv.Atoi(value)
		if err != nil || f.Versions < 1 {
			return errors.New("versions must be a number from 1 up")
		}
	default:
		return fmt.Errorf("%.40q is not one of compression, ttl and versions", name)
	}
	return err
}
