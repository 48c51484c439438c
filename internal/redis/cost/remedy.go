package cost

import (
	"strings"

	"github.com/heatsink/heatsink/internal/redis/command"
)

// Remedy says what to do about a command that takes much of a server's time, for someone who has no proxy yet.
func Remedy(cmd *command.Info) string {
	const cache = "heatsink serve, in front of Redis, caches it by itself"
	name := strings.ToUpper(cmd.Name)
	part := map[string]string{
		"hgetall": "HMGET or HSCAN", "hkeys": "HSCAN", "hvals": "HSCAN", "smembers": "SISMEMBER or SSCAN",
	}[cmd.Name]
	switch {
	case cmd.Name == "keys":
		return "Use SCAN. To refuse KEYS now, run ACL SETUSER <user> -keys or, behind Heatsink, " +
			"heatsink hot block KEYS."
	case cmd.Reach == command.Keyspace:
		return "It goes through every key. Stop its client or, behind Heatsink, run heatsink hot block " + name + "."
	case cmd.Is(command.Script):
		return "Give the script less to do in one call. Nothing else runs until it ends."
	case part != "":
		return "It reads the whole key. Read a part with " + part + ", or cache it: " + cache + "."
	case cmd.Name == "del":
		return "Use UNLINK, which frees a large key in the background."
	case cmd.Reach == command.Fixed && cmd.Is(command.Read):
		return "Each call is cheap, so send fewer: if one key gets most of them, " + cache + "."
	case cmd.Reach == command.Fixed:
		return "Each call is cheap, so send fewer, or pipeline them. heatsink serve adds up increments of a hot key."
	case cmd.Is(command.Cacheable) && cmd.Reach == command.Varying:
		return "Ask for a smaller range, or cache the reply: " + cache + "."
	}
	return "Send it less often, or on smaller keys. Behind Heatsink, heatsink hot block refuses it."
}
