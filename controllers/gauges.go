package controllers

import (
	"cmp"
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/internal/metrics"
)

const scrapeTimeout = 5 * time.Second

// gauges counts what is in the cache. Only the leader reports, so that a sum over replicas is right.
type gauges struct {
	cache   client.Reader
	elected <-chan struct{}
}

// Describe implements prometheus.Collector.
func (gauges) Describe(descriptions chan<- *prometheus.Desc) {
	descriptions <- metrics.Sandboxes
	descriptions <- metrics.PoolDesiredSpares
	descriptions <- metrics.PoolReadySpares
}

// Collect implements prometheus.Collector.
func (g gauges) Collect(samples chan<- prometheus.Metric) {
	select {
	case <-g.elected:
	default:
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), scrapeTimeout)
	defer cancel()
	var sandboxes v1alpha1.SandboxList
	var pools v1alpha1.SandboxPoolList
	if err := cmp.Or(g.cache.List(ctx, &sandboxes, client.UnsafeDisableDeepCopy), g.cache.List(ctx, &pools)); err != nil {
		samples <- prometheus.NewInvalidMetric(metrics.Sandboxes, err)
		return
	}
	counts := map[v1alpha1.Phase]float64{v1alpha1.PhasePending: 0, v1alpha1.PhaseReady: 0, v1alpha1.PhaseFailed: 0}
	for i := range sandboxes.Items {
		counts[cmp.Or(sandboxes.Items[i].Status.Phase, v1alpha1.PhasePending)]++
	}
	for phase, count := range counts {
		samples <- prometheus.MustNewConstMetric(metrics.Sandboxes, prometheus.GaugeValue, count, string(phase))
	}
	for _, pool := range pools.Items {
		desired, available := float64(ptr.Deref(pool.Spec.Replicas, 0)), float64(pool.Status.AvailableReplicas)
		samples <- prometheus.MustNewConstMetric(metrics.PoolDesiredSpares, prometheus.GaugeValue, desired, pool.Namespace, pool.Name)
		samples <- prometheus.MustNewConstMetric(metrics.PoolReadySpares, prometheus.GaugeValue, available, pool.Namespace, pool.Name)
	}
}
