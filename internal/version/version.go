// Package version names the build.
package version

// Version is set by the linker in a release.
var Version = "dev"
