// Package conformance runs rendered recipes and composed user-data in container guests, with no Kubernetes.
package conformance
