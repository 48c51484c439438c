package tenanttest

import (
	"os"
	"testing"

	"github.com/heatsink/heatsink/test/testenv"
)

// The fixture was written by the first program that had a directory. It must never be regenerated.
func TestADirectoryOfFormat1ServesShellsAndCutovers(t *testing.T) {
	t.Parallel()
	data, redis := t.TempDir(), testenv.StartRedis(t)
	must(t, os.CopyFS(data, os.DirFS("testdata/directory-v1")))
	store := settings{"type": "redis", "primary": redis.URL()}
	n := testenv.StartNode(t, program(t, "heatsink"), settings{
		"data": data, "stores": settings{"main": store, "big": store},
		"jobs": settings{"redis": redis.URL(), "listen": testenv.Addr(t)}, "shells": settings{"eu": settings{"redis": testenv.StartRedis(t).URL()}},
	})
	run(t, n, "tenant show", 0, "STORE 738529527931269425 - big a/b é* eu - acme eu main")
	run(t, n, "shell map", 0, "a%2Fb%20%C3%A9%2A eu acme eu")
	run(t, n, "tenant cutover acme --store big -- true", 0,
		"! jobs.tenant does not say", "! the tenant's jobs that are already in the Redis of shell eu are not parked")
	n.Restart()
	run(t, n, "tenant show", 0, "STORE 738529527931269425 - big a/b é* eu - acme eu big")
}
