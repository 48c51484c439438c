// Heatsink keeps one hot key, one big tenant or one runaway job from taking
// down a shared datastore. Run "heatsink --help" for its commands.
package main

import (
	"os"

	"github.com/heatsink/heatsink/internal/cli"
)

func main() {
	os.Exit(cli.Main())
}
