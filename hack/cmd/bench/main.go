// Command bench is behind make bench.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"sandbar.dev/sandbar/hack/bench"
)

func main() {
	options := bench.Defaults
	options.Progress = os.Stdout
	flag.Func("only", "the measurements to make (default: all): "+strings.Join(bench.Names, ","), func(list string) error {
		options.Only = strings.Split(list, ",")
		return nil
	})
	flag.IntVar(&options.Sandboxes, "sandboxes", options.Sandboxes, "the size of the fleet")
	flag.IntVar(&options.Large, "large", options.Large, "the size of the large fleet")
	flag.IntVar(&options.Samples, "samples", options.Samples, "how often to measure each latency")
	flag.IntVar(&options.Silent, "silent", options.Silent, "how many guests never answer")
	flag.IntVar(&options.Unrelated, "unrelated", options.Unrelated, "how many unrelated Secrets and ConfigMaps to add")
	flag.IntVar(&options.Pairs, "pairs", options.Pairs, "how many pairs of real VMs to boot")
	flag.DurationVar(&options.Idle, "idle", options.Idle, "how long to watch what should be at rest")
	flag.StringVar(&options.Profiles, "profiles", "", "a directory for the manager's profiles; taking them slows it")
	flag.StringVar(&options.Manager, "manager", "", "the manager's binary (default: built from the checkout)")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	table, err := bench.Run(ctx, options)
	stop()
	if len(table) > 0 {
		fmt.Print("\n", table)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
	}
	if err != nil || !table.Met() {
		os.Exit(1)
	}
}
