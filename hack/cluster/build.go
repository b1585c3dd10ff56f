package cluster

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"

	"sandbar.dev/sandbar/hack/setup"
)

// Binary is a program under cmd/.
type Binary string

// Sandbar's programs.
const (
	ManagerBinary Binary = "sandbar"
	AgentBinary   Binary = "sandbar-agent"
	PluginBinary  Binary = "kubectl-sandbox"
)

// built holds the paths that this process has brought up to date.
var built sync.Map

func binDir(checkout string) string { return filepath.Join(checkout, ".local", "bin") }

// Build returns the path of a program built from the checkout. Go links it again only if its source has changed.
func Build(ctx context.Context, binary Binary) (string, error) {
	if path, ok := built.Load(binary); ok {
		return path.(string), nil
	}
	checkout, err := setup.Checkout(ctx)
	if err != nil {
		return "", err
	}
	dir := binDir(checkout)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	unlock, err := setup.Lock(ctx, filepath.Join(dir, "."+string(binary)+".lock"))
	if err != nil {
		return "", err
	}
	defer unlock()
	path := filepath.Join(dir, string(binary))
	cmd := exec.CommandContext(ctx, "go", "build", "-buildvcs=false", "-ldflags=-s", "-o", path, "./cmd/"+string(binary))
	cmd.Dir = checkout
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building %s: %w\n%s", binary, err, output)
	}
	built.Store(binary, path)
	return path, nil
}
