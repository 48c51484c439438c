package deploy

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/heatsink/heatsink/test/testenv"
)

const module = "github.com/heatsink/heatsink"

// run returns the standard output of a program that must succeed.
func run(t *testing.T, dir string, env []string, program string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), testenv.Binary(t, program), args...)
	var stderr strings.Builder
	cmd.Dir, cmd.Stderr = dir, &stderr
	cmd.Env = append(cmd.Environ(), env...)
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, out, &stderr)
	}
	return strings.TrimSpace(string(out))
}

// publish commits the source as it stands to a new repository, and returns its path.
func publish(t *testing.T) string {
	repository := t.TempDir()
	// A fixed date gives the same source the same version, which the module cache then keeps once.
	env := []string{
		"GIT_DIR=" + repository, "GIT_CONFIG_GLOBAL=" + os.DevNull,
		"GIT_AUTHOR_DATE=2026-01-01T00:00:00Z", "GIT_COMMITTER_DATE=2026-01-01T00:00:00Z",
	}
	run(t, "..", env, "git", "init", "--bare")
	run(t, "..", env, "git", "--work-tree=.", "add", "--all")
	run(t, "..", env, "git", "--work-tree=.", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "test")
	return repository
}

// tryOut runs an installed program outside the checkout, as a new user would.
func tryOut(t *testing.T, program string) {
	t.Helper()
	if version := run(t, t.TempDir(), nil, program, "version"); !strings.HasPrefix(version, "heatsink v0.") {
		t.Errorf("the version is %q", version)
	}
	var demo struct {
		Sent   int `json:"clicks_sent"`
		Stored int `json:"clicks_stored"`
	}
	out := run(t, t.TempDir(), nil, program, "demo", "--for", "2s", "--json", "--listen", testenv.Addr(t), "--http", testenv.Addr(t))
	if err := json.Unmarshal([]byte(out), &demo); err != nil || demo.Sent == 0 || demo.Stored != demo.Sent {
		t.Errorf("the demo printed %s (%v)", out, err)
	}
}

func TestInstallFromGit(t *testing.T) {
	bin, cache := t.TempDir(), run(t, ".", nil, "go", "env", "GOMODCACHE")
	run(t, "..", nil, "go", "list", "-deps", "./cmd/heatsink") // downloads what is missing
	run(t, t.TempDir(), []string{
		"GOBIN=" + bin, "CGO_ENABLED=0",
		// The module comes from the local repository, and its dependencies from the cache.
		"GOPRIVATE=" + filepath.Dir(module), "GOPROXY=file://" + cache + "/cache/download", "GOSUMDB=off",
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://" + publish(t) + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module,
		"GIT_ALLOW_PROTOCOL=file",
	}, "go", "install", "-trimpath", module+"/cmd/heatsink@HEAD")
	tryOut(t, filepath.Join(bin, "heatsink"))
}

func TestInstallFromAnArchive(t *testing.T) {
	checkout, dist := t.TempDir(), t.TempDir()
	run(t, checkout, nil, "git", "clone", publish(t), ".")
	archive := run(t, checkout, nil, "make", "-s", "dist", "DIST="+dist, "PLATFORMS="+runtime.GOOS+"/"+runtime.GOARCH)
	if sums := run(t, dist, nil, "shasum", "-c", "SHA256SUMS"); sums != filepath.Base(archive)+": OK" {
		t.Errorf("the checksums say %q", sums)
	}
	run(t, dist, nil, "tar", "-xzf", archive)
	unpacked := strings.TrimSuffix(archive, ".tar.gz")
	program := filepath.Join(unpacked, "heatsink")
	run(t, unpacked, nil, program, "config", "check", "deploy/heatsink.yaml")
	tryOut(t, program)
}
