package e2e

import (
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/transport"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sandbar.dev/sandbar/api/v1alpha1"
	virtv1 "sandbar.dev/sandbar/internal/kubevirt"
)

var watchedResources = []string{"sandboxes", "sandboxpools", "sandboxtemplates", "secrets", "networkpolicies", "virtualmachines", "virtualmachineinstances"}

// expectOwnersAsLabelled checks that each part of a Sandbox's VM would be deleted with that Sandbox, and with no other.
func (l *lab) expectOwnersAsLabelled() {
	l.t.Helper()
	for _, list := range []client.ObjectList{&corev1.SecretList{}, &networkingv1.NetworkPolicyList{}, &virtv1.VirtualMachineList{}} {
		l.list(list)
		check(l.t, meta.EachListItem(list, func(item runtime.Object) error {
			part := item.(client.Object)
			name, owners := part.GetLabels()[v1alpha1.LabelSandbox], part.GetOwnerReferences()
			if name == "" {
				return nil
			}
			if s := l.recorder.of(name); len(owners) != 1 || owners[0].UID != s[0].UID || s[len(s)-1].Status.VirtualMachine != part.GetName() {
				return fmt.Errorf("%T %s of Sandbox %s is owned by %v", part, part.GetName(), name, owners)
			}
			return nil
		}))
	}
}

var jobToken = regexp.MustCompile(`token-of-job-\d+`)

func (l *lab) tokensGivenTo(vm string) string {
	l.t.Helper()
	var tokens []string
	for _, delivery := range l.simulatedGuest(vm).Received() {
		tokens = append(tokens, jobToken.FindAllString(string(delivery.Script), -1)...)
	}
	slices.Sort(tokens)
	return strings.Join(slices.Compact(tokens), " ")
}

// Each race is forced, by holding a write or killing the manager at it. They share a cluster, in turn.
func TestPoolRaces(t *testing.T) {
	t.Parallel()
	c := newLaggyCluster(t)
	for _, race := range []struct {
		name string
		run  func(*laggyCluster, *lab)
	}{
		{"a pool's updates wake no Sandbox", racePoolUpdates},
		{"late caches do not make a pool overshoot or a Sandbox take two", raceLateCaches},
		{"an old status does not overwrite a new one", raceOldStatus},
		{"killed before the take", func(c *laggyCluster, l *lab) { raceKilledAtTake(c, l, false) }},
		{"killed after the take", func(c *laggyCluster, l *lab) { raceKilledAtTake(c, l, true) }},
		{"two Sandboxes want one spare", raceForOneSpare},
		{"the template changes between choice and take", raceTemplateEdit},
		{"a scale-down loses to the take", raceScaleDownLoses},
		{"a scale-down beats the take", func(c *laggyCluster, l *lab) { raceSpareGoes(c, l, "scale", "--replicas=0") }},
		{"the pool's deletion beats the take", func(c *laggyCluster, l *lab) { raceSpareGoes(c, l, "delete") }},
		{"the pool is deleted in the middle of the take", racePoolDeleted},
		{"the template is deleted and the operator restarts", raceTemplateDeleted},
	} {
		// A race that fails may leave the manager dead.
		if !t.Run(race.name, func(t *testing.T) { race.run(c, newLabOn(t, c.Cluster, "")) }) {
			return
		}
	}
}

var sandboxReconciles = regexp.MustCompile(`(?m)^controller_runtime_reconcile_time_seconds_count\{controller="sandbox"\} (\d+)$`)

func (c *laggyCluster) sandboxPasses(t testing.TB) int {
	t.Helper()
	selfSigned := &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true}
	admin := http.Client{Transport: transport.NewBearerAuthRoundTripper(c.Config.BearerToken, selfSigned)}
	reply, err := admin.Get("https://" + c.Manager().MetricsAddress + "/metrics")
	check(t, err)
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	check(t, err)
	match := sandboxReconciles.FindSubmatch(text)
	if match == nil {
		t.Fatalf("no count of reconciliations in:\n%s", text)
	}
	passes, err := strconv.Atoi(string(match[1]))
	check(t, err)
	return passes
}

func racePoolUpdates(c *laggyCluster, l *lab) {
	const count, updates = 8, 4
	p := l.fullPool(count)
	for i := range count {
		l.post(fmt.Sprint("job-", i), fromBase).expectWarm()
	}
	p.awaitMade(2 * count)
	p.awaitCounts(count, count, count)
	before := c.sandboxPasses(l.t)
	for i := range updates {
		p.scale(count - 1 - i)
		p.awaitFull()
	}
	// A few passes may still have been due from the takes.
	if passes := c.sandboxPasses(l.t) - before; passes >= 2*count {
		l.t.Errorf("%d updates of the pool caused %d passes over its %d Sandboxes", updates, passes, count)
	}
}

func raceLateCaches(c *laggyCluster, l *lab) {
	c.setLags(map[string]time.Duration{"secrets": 1500 * time.Millisecond, "networkpolicies": time.Second, "sandboxes": 500 * time.Millisecond})
	defer c.setLags(nil)
	p := l.fullPool(5)
	a, b := l.post("a", fromBase), l.post("b", fromBase)
	a.expectWarm()
	b.expectWarm()
	p.awaitMade(7)
	p.awaitCounts(5, 5, 5)
	p.expectOneVMEach(a, b)
	most, made := p.record()
	expectEqual(l.t, "the most spares at once", most, 5)
	expectEqual(l.t, "spares made", made, 7)
}

func raceOldStatus(c *laggyCluster, l *lab) {
	p := l.fullPool(1)
	s := l.post("job", fromBase+stepsNamed("first"))
	s.expectWarm()
	p.awaitMade(2)
	p.awaitFull()
	sandboxStatus := c.hold(l.t, l.writeOf(http.MethodPut, "sandboxes/job/status"))
	poolStatus := c.hold(l.t, l.writeOf(http.MethodPut, "sandboxpools/spares/status"))
	s.patch(stepsNamed("second"))
	p.scale(2)
	sandboxStatus.await()
	poolStatus.await()
	s.patch(stepsNamed("third"))
	p.scale(0)
	expectEqual(l.t, "the answer to a Sandbox's old status", sandboxStatus.release(), http.StatusConflict)
	expectEqual(l.t, "the answer to a pool's old status", poolStatus.release(), http.StatusConflict)
	expectEqual(l.t, "the steps", s.expectWarm().stepList(), "0/v1:Succeeded 1/third:Succeeded")
	p.awaitCounts(0, 0, 0)
}

// chooseAndDie leaves a Sandbox that has recorded its choice of a spare, and no manager.
func chooseAndDie(c *laggyCluster, l *lab, taken bool) (s *sandbox, chosen string) {
	dead := c.killAt(l.t, l.writeOf(http.MethodPut, "secrets"), taken)
	s = l.post("job", fromBase+stepsNamed("own"))
	awaitDone(l.t, "the take", dead)
	return s, s.vmName()
}

func raceKilledAtTake(c *laggyCluster, l *lab, taken bool) {
	p := l.fullPool(3)
	s, chosen := chooseAndDie(c, l, taken)
	c.startManager(l.t)
	expectEqual(l.t, "the VM", s.expectWarm().Status.VirtualMachine, chosen)
	p.awaitMade(4)
	p.awaitCounts(3, 3, 3)
	p.expectOneVMEach(s)
	_, made := p.record()
	expectEqual(l.t, "spares made", made, 4)
}

// The new manager does not know that the pool's only spare was chosen, and offers it to a second Sandbox.
func raceForOneSpare(c *laggyCluster, l *lab) {
	p := l.fullPool(1)
	l.holdSpares()
	first, chosen := chooseAndDie(c, l, false)
	loser := c.hold(l.t, l.writeOf(http.MethodPut, "secrets/"+chosen))
	c.startManager(l.t)
	loser.await()
	// A pool that answers an edit has heard from its spares.
	p.scale(2)
	p.awaitCounts(2, 1, 1)
	second := l.post("rival", fromBase)
	expectEqual(l.t, "the rival's VM", second.expectWarm().Status.VirtualMachine, chosen)
	expectEqual(l.t, "the answer to the slower take", loser.release(), http.StatusConflict)
	first.expectCold("no spare available")
	p.awaitMade(3)
	p.expectOneVMEach(first, second)
	for _, delivery := range l.simulatedGuest(chosen).Received() {
		expectEqual(l.t, "the guest got the loser's script", delivery.Hostname == first.name, false)
	}
}

func raceTemplateEdit(c *laggyCluster, l *lab) {
	l.fullPool(1)
	l.holdSpares()
	s, _ := chooseAndDie(c, l, false)
	l.addTemplate(machineWith("") + stepsNamed("v2"))
	c.startManager(l.t)
	expectEqual(l.t, "the steps", s.expectCold(`"spares"`).stepList(), "0/v2:Succeeded 1/own:Succeeded")
}

func raceScaleDownLoses(c *laggyCluster, l *lab) {
	p := l.fullPool(1)
	spare := p.spareNames()[0]
	guest := l.simulatedGuest(spare)
	take, removal := c.hold(l.t, l.writeOf(http.MethodPut, "secrets")), c.hold(l.t, l.writeOf(http.MethodDelete, "secrets"))
	s := l.post("job", fromBase)
	take.await()
	p.scale(0)
	removal.await()
	expectEqual(l.t, "the answer to the take", take.release(), http.StatusOK)
	expectEqual(l.t, "the answer to the removal", removal.release(), http.StatusConflict)
	p.awaitCounts(0, 0, 0)
	expectEqual(l.t, "the guest", l.simulatedGuest(s.expectWarm().Status.VirtualMachine) == guest, true)
	p.expectOneVMEach(s)
}

func raceSpareGoes(c *laggyCluster, l *lab, kubectl ...string) {
	p := l.fullPool(1)
	take := c.hold(l.t, l.writeOf(http.MethodPut, "secrets"))
	s := l.post("job", fromBase)
	take.await()
	l.kubectl(append(kubectl, "sandboxpool/"+poolName)...)
	l.awaitNames(&corev1.SecretList{})
	if code := take.release(); code == http.StatusOK {
		l.t.Fatal("a spare was taken after its removal")
	}
	s.expectCold()
	p.expectOneVMEach(s)
}

// The Secret is the Sandbox's by then, and the VM and the policy are still labelled as the pool's.
func racePoolDeleted(c *laggyCluster, l *lab) {
	p := l.fullPool(2)
	policy := c.hold(l.t, l.writeOf(http.MethodPut, "networkpolicies"))
	s := l.post("job", fromBase+"network: {egress: None}")
	policy.await()
	taken := s.vmName()
	guest := l.simulatedGuest(taken)
	l.kubectl("delete", "sandboxpool", poolName, "--cascade=foreground")
	l.awaitNames(&virtv1.VirtualMachineList{}, taken)
	expectEqual(l.t, "the guest's name before its policy is written", guest.Observe().Hostname, taken)
	policy.release()
	expectEqual(l.t, "the guest", l.simulatedGuest(s.expectWarm().Status.VirtualMachine) == guest, true)
	p.expectOneVMEach(s)
}

func raceTemplateDeleted(c *laggyCluster, l *lab) {
	l.addTemplate(machineWith("") + stepsNamed("v1") + "network: {egress: None, ports: [{name: http, port: 80}]}\nlifetime: {ttl: 1h}")
	p := l.addPool(1)
	p.awaitFull()
	warm, cold := l.post("warm", fromBase), l.post("cold", fromBase+"machine: {cpus: 2}")
	before := map[*sandbox]snapshot{warm: warm.expectWarm(), cold: cold.expectCold()}
	l.kubectl("delete", "sandboxtemplate", "base")
	c.Manager().Kill()
	c.startManager(l.t)
	p.awaitReason(v1alpha1.ConditionReady, v1alpha1.ReasonReferenceNotFound, `SandboxTemplate "base"`)

	for s, was := range before {
		expectEqual(l.t, "the version of "+s.name, s.now().ResourceVersion, was.ResourceVersion)
		s.patch(stepsNamed("own"))
		s.expectReady()
		check(l.t, s.instance().Evict())
		seen := s.await("Ready again", func(seen snapshot) bool { return seen.ready() && seen.Status.Restarts == 1 })
		expectEqual(l.t, "the steps of "+s.name, seen.stepList(), "0/v1:Succeeded 1/own:Succeeded")
		expectEqual(l.t, "the template's ttl", seen.Status.ExpiresAt.Unix(), was.Status.ExpiresAt.Unix())
		expectEqual(l.t, "egress rules", len(l.policy(seen.Status.VirtualMachine).Spec.Egress), 0)
	}
	l.awaitNames(&corev1.ServiceList{}, warm.name, cold.name)
}
