package cli

import (
	"runtime"
	"runtime/debug"
)

type versionCmd struct{ jsonFlag }

func (c *versionCmd) Run(con *console) error {
	platform := runtime.GOOS + "/" + runtime.GOARCH
	result := map[string]string{"version": version(), "go": runtime.Version(), "platform": platform}
	return con.done(nil, result, "heatsink %s (%s, %s)", version(), runtime.Version(), platform)
}

// version is the module version that the go command stamped into the binary.
func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}
