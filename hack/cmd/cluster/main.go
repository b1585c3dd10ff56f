// Command cluster is behind make up, make down and make demo.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"

	"sandbar.dev/sandbar/hack/setup"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	err := run(ctx, os.Args[1:])
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "cluster:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string) error {
	checkout, err := setup.Checkout(ctx)
	if err != nil {
		return err
	}
	home := home(filepath.Join(checkout, ".local"))
	commands := map[string]func(context.Context) error{"up": home.up, "down": home.down, "demo": home.demo, "serve": home.serve}
	if len(args) != 1 || commands[args[0]] == nil {
		return errors.New("usage: [GUEST=vm|container|simulated] [ONLINE=1] cluster up|down|demo")
	}
	if err := os.MkdirAll(string(home), 0o755); err != nil {
		return err
	}
	return commands[args[0]](ctx)
}

// demo runs the commands that a user would.
func (h home) demo(ctx context.Context) error {
	if err := h.up(ctx); err != nil {
		return err
	}
	for _, line := range []string{
		"kubectl apply -f config/samples/hello.yaml",
		"kubectl sandbox wait hello",
		"kubectl get sandboxes",
	} {
		fmt.Println("\n$", line)
		cmd := exec.CommandContext(ctx, "sh", "-c", ". .local/env && exec "+line)
		cmd.Dir, cmd.Stdout, cmd.Stderr = filepath.Dir(string(h)), os.Stdout, os.Stderr
		if err := cmd.Run(); err != nil {
			return fmt.Errorf("%s: %w; the cluster is still up, with its logs in %s", line, err, h.state())
		}
	}
	fmt.Print("\nThe cluster stays up until make down. Next:\n  . .local/env\n  kubectl sandbox sh hello\n")
	return nil
}
