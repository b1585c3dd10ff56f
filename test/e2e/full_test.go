//go:build full

package e2e

func init() { largeFile.size, largeFile.shown = "1G", "1.0 GiB" }
