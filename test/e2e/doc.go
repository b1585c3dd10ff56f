// Package e2e tests Sandbar as its users meet it: through kubectl, on the local cluster.
package e2e
