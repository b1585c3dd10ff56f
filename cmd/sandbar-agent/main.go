// Command sandbar-agent runs in a guest, and tells Sandbar how it is doing.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"sandbar.dev/sandbar/internal/agentd"
	"sandbar.dev/sandbar/internal/version"
)

func main() {
	showVersion := flag.Bool("version", false, "print the version and exit")
	flag.Parse()
	if *showVersion {
		fmt.Println(version.Version)
		return
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	err := agentd.Run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "sandbar-agent:", err)
		os.Exit(1)
	}
}
