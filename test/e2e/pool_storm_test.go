//go:build full

package e2e

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sandbar.dev/sandbar/api/v1alpha1"
	virtv1 "sandbar.dev/sandbar/internal/kubevirt"
)

func TestPoolUnderAStormOfSandboxesAndKills(t *testing.T) {
	t.Parallel()
	const replicas, surge, count, kills = 50, 12, 200, 6
	c := newLaggyCluster(t)
	random := rand.New(rand.NewPCG(1, 2))
	shuffleLags := func() {
		lags := map[string]time.Duration{}
		for _, resource := range watchedResources {
			lags[resource] = time.Duration(100+random.IntN(900)) * time.Millisecond
		}
		c.setLags(lags)
	}
	shuffleLags()
	// This lab is not cleared, which would take as long as filling it. It ends with its cluster.
	l := &lab{t: t, cluster: c.Cluster, namespace: metav1.NamespaceDefault, recorder: record(t, c.Cluster, metav1.NamespaceDefault)}
	tokens := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: l.namespace, Name: "tokens"}, StringData: map[string]string{}}
	for i := range count {
		tokens.StringData[fmt.Sprint("job-", i)] = fmt.Sprint("token-of-job-", i)
	}
	check(t, c.Client.Create(t.Context(), tokens))
	p := l.fullPool(replicas)

	// The Sandboxes need 1,000 writes or more, so every kill comes. The first ones fall among the takes.
	nextKill := func(round int) func() {
		writes := 1 + random.IntN(40+20*round)
		dead := c.killAt(t, func(*http.Request) bool { writes--; return writes == 0 }, round%2 == 0)
		return func() { awaitDone(t, "a kill", dead) }
	}
	awaitKill := nextKill(0)
	var sandboxes []*sandbox
	for i := range count {
		sandboxes = append(sandboxes, l.post(fmt.Sprint("job-", i),
			fromBase+"readiness: {timeout: 1h}\n"+
				fmt.Sprintf("recipe: {env: [{name: TOKEN, valueFrom: {secretKeyRef: {name: tokens, key: job-%d}}}], script: make}", i)))
	}
	for round := 1; round <= kills; round++ {
		awaitKill()
		shuffleLags()
		c.startManager(t)
		if round < kills {
			awaitKill = nextKill(round)
		}
	}

	warm := 0
	for _, s := range sandboxes {
		seen := s.expectReady()
		if seen.Status.Pool != "" {
			warm++
		}
		guest := l.simulatedGuest(seen.Status.VirtualMachine)
		expectEqual(t, "the guest's host name", guest.Observe().Hostname, s.name)
		expectEqual(t, "the values in the guest of "+s.name, l.tokensGivenTo(seen.Status.VirtualMachine), "token-of-"+s.name)
		expectEqual(t, "the last script of "+s.name+" finished", guest.Finished(), guest.Observe().Recipe.Accepted)
	}
	p.awaitMade(replicas + warm)
	p.awaitCounts(replicas, replicas, replicas)
	p.expectOneVMEach(sandboxes...)
	for _, spare := range p.spareNames() {
		expectEqual(t, "the values in a spare", l.tokensGivenTo(spare), "")
	}
	most, made := p.record()
	t.Logf("%d Sandboxes started warm; the pool made %d spares, and held at most %d", warm, made, most)
	if warm == 0 || most > replicas+surge {
		t.Errorf("want some warm starts, and at most %d spares", replicas+surge)
	}

	l.expectOwnersAsLabelled()
	expectEqual(t, "Secrets", len(l.names(&corev1.SecretList{})), count+replicas+1)
	expectEqual(t, "VMs of Sandboxes", len(l.names(&virtv1.VirtualMachineList{}, client.HasLabels{v1alpha1.LabelSandbox})), count)
}
