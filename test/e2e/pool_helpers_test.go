package e2e

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/yaml"

	"sandbar.dev/sandbar/agent"
	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/hack/simulated"
	virtv1 "sandbar.dev/sandbar/internal/kubevirt"
	"sandbar.dev/sandbar/internal/machine"
)

const (
	// fromBase is the spec of a Sandbox of the lab's template.
	fromBase = "templateRef: {name: base}\n"
	poolName = "spares"
)

// stepsNamed is a recipe for a simulated guest, which runs no script.
func stepsNamed(name string) string { return "recipe: {steps: [{name: " + name + ", run: make}]}\n" }

// addTemplate creates the lab's template, or replaces its spec.
func (l *lab) addTemplate(spec string) {
	l.t.Helper()
	template := &v1alpha1.SandboxTemplate{ObjectMeta: metav1.ObjectMeta{Namespace: l.namespace, Name: "base"}}
	check(l.t, retry.RetryOnConflict(retry.DefaultRetry, func() error { // the manager may write its status meanwhile
		_, err := controllerutil.CreateOrUpdate(l.t.Context(), l.cluster.Client, template, func() error {
			template.Spec = v1alpha1.Blueprint{}
			return yaml.UnmarshalStrict([]byte(spec), &template.Spec)
		})
		return err
	}))
}

// sparePool drives the lab's pool, and follows every change of the VMs' Secrets, which say whose each VM is.
type sparePool struct {
	*lab
	mu     sync.Mutex
	spares map[string]bool
	// most is the largest number of spares at any moment, and made is how many were created.
	most, made int
	// served has each Sandbox that a Secret was ever labelled for.
	served map[string]map[string]bool
}

// addPool makes a pool of the lab's template.
func (l *lab) addPool(replicas int32) *sparePool {
	l.t.Helper()
	p := &sparePool{lab: l, spares: map[string]bool{}, served: map[string]map[string]bool{}}
	var secrets corev1.SecretList
	l.list(&secrets)
	watcher, err := watchtools.NewRetryWatcherWithContext(l.t.Context(), secrets.ResourceVersion, &cache.ListWatch{
		WatchFuncWithContext: func(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
			return l.cluster.Client.Watch(ctx, &corev1.SecretList{}, &client.ListOptions{Namespace: l.namespace, Raw: &opts})
		},
	})
	check(l.t, err)
	var watching sync.WaitGroup
	l.t.Cleanup(watching.Wait)
	watching.Go(func() {
		for event := range watcher.ResultChan() {
			p.note(event)
		}
	})
	check(l.t, l.cluster.Client.Create(l.t.Context(), &v1alpha1.SandboxPool{
		ObjectMeta: metav1.ObjectMeta{Namespace: l.namespace, Name: poolName},
		Spec:       v1alpha1.SandboxPoolSpec{TemplateRef: v1alpha1.LocalRef{Name: "base"}, Replicas: &replicas},
	}))
	return p
}

// fullPool makes a template with one step and a pool of it, and waits for the spares.
func (l *lab) fullPool(replicas int32) *sparePool {
	l.t.Helper()
	l.addTemplate(machineWith("") + stepsNamed("v1"))
	p := l.addPool(replicas)
	p.awaitFull()
	return p
}

func (p *sparePool) note(event watch.Event) {
	secret, ok := event.Object.(*corev1.Secret)
	if !ok {
		p.t.Errorf("the watch of Secrets broke: %v", event.Object)
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.spares, secret.Name)
	if secret.Labels[v1alpha1.LabelPool] != "" && event.Type != watch.Deleted {
		p.spares[secret.Name] = true
		p.most = max(p.most, len(p.spares))
		if event.Type == watch.Added {
			p.made++
		}
	}
	if sandbox := secret.Labels[v1alpha1.LabelSandbox]; sandbox != "" {
		if p.served[secret.Name] == nil {
			p.served[secret.Name] = map[string]bool{}
		}
		p.served[secret.Name][sandbox] = true
	}
}

func (p *sparePool) spareNames() []string {
	p.t.Helper()
	return p.names(&corev1.SecretList{}, client.HasLabels{v1alpha1.LabelPool})
}

// record returns most and made, once the watch has caught up.
func (p *sparePool) record() (most, made int) {
	p.t.Helper()
	eventually(p.t, "the watch of Secrets", func() error {
		now := p.spareNames()
		p.mu.Lock()
		defer p.mu.Unlock()
		if most, made = p.most, p.made; !slices.Equal(now, slices.Sorted(maps.Keys(p.spares))) {
			return errors.New("it is behind")
		}
		return nil
	})
	return most, made
}

// awaitMade waits until the pool has made that many spares in all, and each that it has runs. The pool's status
// then tells of them, and is no longer the one from before a take.
func (p *sparePool) awaitMade(count int) {
	p.t.Helper()
	eventually(p.t, fmt.Sprint(count, " spares to have been made"), func() error {
		if _, made := p.record(); made < count {
			return fmt.Errorf("%d were", made)
		}
		for _, name := range p.spareNames() {
			if _, err := p.cluster.Simulated.Guest(p.namespace, name); err != nil {
				return err
			}
		}
		return nil
	})
}

func (p *sparePool) scale(replicas int) {
	p.t.Helper()
	p.kubectl("scale", "sandboxpool", poolName, fmt.Sprint("--replicas=", replicas))
}

// await waits for a status of the current spec.
func (p *sparePool) await(what string, met func(v1alpha1.SandboxPoolStatus) bool) v1alpha1.SandboxPoolStatus {
	p.t.Helper()
	var pool v1alpha1.SandboxPool
	eventually(p.t, "the pool to be "+what, func() error {
		pool = v1alpha1.SandboxPool{}
		if p.get(poolName, &pool); pool.Status.ObservedGeneration != pool.Generation || !met(pool.Status) {
			return fmt.Errorf("it is %+v", pool.Status)
		}
		return nil
	})
	return pool.Status
}

func (p *sparePool) awaitFull() v1alpha1.SandboxPoolStatus {
	p.t.Helper()
	return p.await("Ready", func(status v1alpha1.SandboxPoolStatus) bool {
		return meta.IsStatusConditionTrue(status.Conditions, v1alpha1.ConditionReady)
	})
}

func (p *sparePool) awaitCounts(replicas, ready, available int32) {
	p.t.Helper()
	p.await(fmt.Sprintf("at %d spares, %d ready and %d available", replicas, ready, available), func(status v1alpha1.SandboxPoolStatus) bool {
		return status.Replicas == replicas && status.ReadyReplicas == ready && status.AvailableReplicas == available
	})
}

func (p *sparePool) awaitReason(kind, reason string, parts ...string) v1alpha1.SandboxPoolStatus {
	p.t.Helper()
	return p.await(fmt.Sprintf("%s by %s with %q", kind, reason, parts), func(status v1alpha1.SandboxPoolStatus) bool {
		condition := meta.FindStatusCondition(status.Conditions, kind)
		return condition != nil && condition.Reason == reason && hasAll(condition.Message, parts...)
	})
}

// holdSpares keeps the spares that boot from now on in their recipe, until finishSpare.
func (l *lab) holdSpares() {
	l.cluster.Simulated.Decide(l.namespace, func(d simulated.Delivery) simulated.Outcome {
		return simulated.Outcome{Hang: strings.HasPrefix(d.Machine, poolName+"-") && d.Hostname == ""}
	})
}

func (p *sparePool) finishSpare() {
	p.t.Helper()
	eventually(p.t, "a spare in its recipe", func() error {
		for _, name := range p.spareNames() {
			if guest, err := p.cluster.Simulated.Guest(p.namespace, name); err == nil && guest.Observe().Recipe.State == agent.StateRunning {
				guest.Finish("")
				return nil
			}
		}
		return errors.New("there is none")
	})
}

// expectOneVMEach checks that no Sandbox ever had a second VM and no VM a second Sandbox, and that nothing exists
// but their VMs and the spares. Call it when the pool is at rest.
func (p *sparePool) expectOneVMEach(sandboxes ...*sandbox) {
	p.t.Helper()
	want := map[string]map[string]bool{}
	for _, s := range sandboxes {
		want[s.vmName()] = map[string]bool{s.name: true}
	}
	expectEqual(p.t, "VMs for the Sandboxes", len(want), len(sandboxes))
	p.awaitText("the Sandboxes that each VM served", fmt.Sprint(want), func() string {
		p.mu.Lock()
		defer p.mu.Unlock()
		return fmt.Sprint(p.served)
	})
	vms := slices.AppendSeq(p.spareNames(), maps.Keys(want))
	p.awaitNames(&virtv1.VirtualMachineList{}, vms...)
	p.awaitNames(&virtv1.VirtualMachineInstanceList{}, vms...)
	p.awaitNames(&networkingv1.NetworkPolicyList{}, append(vms, machine.DefaultDenyName)...)
}

func (s *sandbox) expectWarm() snapshot {
	s.t.Helper()
	seen := s.expectReady()
	if seen.Status.Pool == "" || seen.Status.ColdStartReason != "" {
		s.t.Fatalf("%s took no spare: %s", s.name, seen.Status.ColdStartReason)
	}
	return seen
}

func (s *sandbox) expectCold(why ...string) snapshot {
	s.t.Helper()
	seen := s.expectReady()
	expectEqual(s.t, "the pool of "+s.name, seen.Status.Pool, "")
	expectEqual(s.t, "the VM is named after "+s.name, strings.HasPrefix(seen.Status.VirtualMachine, s.name+"-"), true)
	expectContains(s.t, seen.Status.ColdStartReason, why...)
	return seen
}

// stepList is each step as "run/name:state".
func (s snapshot) stepList() string {
	var steps []string
	for _, step := range s.Status.Steps {
		steps = append(steps, fmt.Sprintf("%d/%s:%s", step.Run, step.Name, step.State))
	}
	return strings.Join(steps, " ")
}
