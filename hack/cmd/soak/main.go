// Command soak is behind make soak.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"

	"sandbar.dev/sandbar/hack/soak"
)

func main() {
	options := soak.Options{Progress: os.Stdout}
	flag.Uint64Var(&options.Seed, "seed", 1, "the seed of every random draw")
	flag.IntVar(&options.Operations, "operations", 10000, "how many operations to make among the kills; a tenth as many follow without")
	flag.IntVar(&options.Kills, "kills", 100, "how often to kill the manager")
	flag.IntVar(&options.Users, "users", 24, "how many Sandboxes to work on at once")
	flag.DurationVar(&options.Patience, "patience", 3*time.Minute, "how long the cluster may take to settle after the last fault")
	flag.StringVar(&options.Dir, "dir", "", "a new directory in which to keep the logs (default: keep none)")
	flag.StringVar(&options.Manager, "manager", "", "the manager's binary (default: built from the checkout)")
	flag.Parse()
	klog.SetLogger(logr.Discard()) // every API server restart breaks the watches

	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	tally, err := soak.Run(ctx, options)
	stop()
	fmt.Print(tally)
	if err != nil {
		fmt.Fprintf(os.Stderr, "soak: seed %d: %v\n", options.Seed, err)
		os.Exit(1)
	}
	fmt.Println("passed")
}
