// Package crd holds the generated CustomResourceDefinitions, for validation without a cluster.
package crd

import "embed"

// FS holds one YAML file for each kind.
//
//go:embed sandbar.dev_*.yaml
var FS embed.FS
