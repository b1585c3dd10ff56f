package soak

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/hack/cluster"
	"sandbar.dev/sandbar/hack/invariants"
	"sandbar.dev/sandbar/hack/simulated"
	virtv1 "sandbar.dev/sandbar/internal/kubevirt"
)

const (
	// poolName is the template's too.
	poolName = "base"
	// userPatience is the longest that a user waits for one operation to take effect before making the next.
	userPatience = 8 * time.Second
)

// user works on the Sandbox of one name, and on the ConfigMap of that name.
type user struct {
	*soak
	name   string
	random *rand.Rand
	// undo is the step that the last edit replaced, or "".
	undo string
}

type operation struct {
	name   string
	weight int
	do     func(*user, context.Context, *v1alpha1.Sandbox) error
}

var operations = []operation{
	{"recipe edits", 78, (*user).editRecipe},
	{"recipe edits taken back", 30, (*user).undoEdit},
	{"revisions", 30, (*user).revise},
	{"port edits", 18, (*user).togglePort},
	{"probe edits", 18, (*user).editProbe},
	{"stops and starts", 24, (*user).togglePower},
	{"deletes", 36, (*user).remove},
	{"expiries", 3, (*user).expire},
	{"guests replaced", 15, (*user).replaceGuest},
	{"guests rebooted", 9, (*user).rebootGuest},
	{"guests frozen", 6, (*user).freezeGuest},
	{"guests given a fault", 36, (*user).faultGuest},
	{"VMs and policies deleted", 9, (*user).removePart},
	{"template edits", 1, (*user).editTemplate},
	{"pool edits", 4, (*user).editPool},
}

func (u *user) work(ctx context.Context, end int) error {
	for failingSince := time.Now(); u.done.Load() < int64(end) && ctx.Err() == nil; {
		sandbox := &v1alpha1.Sandbox{}
		name, err := u.operate(ctx, sandbox)
		if err != nil { // the API server may be down, and the Sandbox or its guest going
			if apierrors.IsInvalid(err) || time.Since(failingSince) > u.Patience {
				return fmt.Errorf("%s of %s: %w", name, u.name, err)
			}
			sleep(ctx, 200*time.Millisecond)
			continue
		}
		failingSince = time.Now()
		u.done.Add(1)
		u.tally.add("operations: " + name)
		// A third of the operations land in the middle of the one before.
		wait := userPatience
		if u.random.IntN(3) == 0 {
			wait = time.Duration(u.random.Int64N(int64(200 * time.Millisecond)))
		}
		for deadline := time.Now().Add(wait); sleep(ctx, 20*time.Millisecond) && time.Now().Before(deadline); {
			if u.truth.HasSettled(sandbox) || sandbox.Spec.Lifetime != nil || sandbox.DeletionTimestamp != nil || name == "deletes" {
				break
			}
		}
	}
	return ctx.Err()
}

func (u *user) operate(ctx context.Context, sandbox *v1alpha1.Sandbox) (name string, err error) {
	if err := u.client.Get(ctx, client.ObjectKey{Name: u.name}, sandbox); apierrors.IsNotFound(err) {
		return "creates", u.create(ctx, sandbox)
	} else if err != nil {
		return "reads", err
	}
	if sandbox.Spec.PowerState == v1alpha1.PowerStopped && u.random.IntN(2) == 0 {
		return "stops and starts", u.togglePower(ctx, sandbox)
	}
	var lots []operation
	for _, op := range operations {
		for range op.weight {
			lots = append(lots, op)
		}
	}
	op := lots[u.random.IntN(len(lots))]
	return op.name, op.do(u, ctx, sandbox)
}

func (u *user) create(ctx context.Context, sandbox *v1alpha1.Sandbox) (err error) {
	owner := u.owners.Add(1)
	u.undo, sandbox.Name, sandbox.Spec.UserData = "", u.name, invariants.UserData(owner)
	if sandbox.Spec.Revision, err = u.storeValue(ctx); err != nil {
		return err
	}
	value := &v1alpha1.ValueSource{ConfigMapKeyRef: &v1alpha1.KeyRef{LocalRef: v1alpha1.LocalRef{Name: u.name}, Key: "value"}}
	sandbox.Spec.Recipe = &v1alpha1.Recipe{
		Env:   []v1alpha1.EnvVar{{Name: "VALUE", ValueFrom: value}},
		Steps: []v1alpha1.Step{{Name: "job", Run: invariants.Step(owner, u.serial.Add(1))}},
	}
	if u.random.IntN(3) == 0 {
		sandbox.Spec.Machine = &v1alpha1.Machine{Image: cluster.Debian12}
	} else {
		sandbox.Spec.TemplateRef = &v1alpha1.LocalRef{Name: poolName}
		sandbox.Annotations = map[string]string{invariants.OldestTemplate: invariants.Word("template", u.template.Load())}
	}
	return u.client.Create(ctx, sandbox)
}

func (u *user) storeValue(ctx context.Context) (string, error) {
	value := invariants.Word("value", u.serial.Add(1))
	configMap := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: u.name}}
	return value, u.put(ctx, configMap, func() { configMap.Data = map[string]string{"value": value} })
}

// put creates the object, or edits the one that exists.
func (s *soak) put(ctx context.Context, object client.Object, edit func()) error {
	if err := s.client.Get(ctx, client.ObjectKeyFromObject(object), object); apierrors.IsNotFound(err) {
		edit()
		return s.client.Create(ctx, object)
	} else if err != nil {
		return err
	}
	return s.patch(ctx, object, edit)
}

func (s *soak) patch(ctx context.Context, object client.Object, edit func()) error {
	before := object.DeepCopyObject().(client.Object)
	edit()
	return s.client.Patch(ctx, object, client.MergeFrom(before))
}

func (u *user) editRecipe(ctx context.Context, sandbox *v1alpha1.Sandbox) error {
	u.undo = sandbox.Spec.Recipe.Steps[0].Run
	return u.patch(ctx, sandbox, func() { sandbox.Spec.Recipe.Steps[0].Run = invariants.Step(invariants.Owner(sandbox), u.serial.Add(1)) })
}

// undoEdit goes back to a job that the guest may have finished once, and must now run again.
func (u *user) undoEdit(ctx context.Context, sandbox *v1alpha1.Sandbox) error {
	if u.undo == "" {
		if err := u.editRecipe(ctx, sandbox); err != nil {
			return err
		}
		sleep(ctx, time.Duration(u.random.Int64N(int64(300*time.Millisecond))))
	}
	return u.patch(ctx, sandbox, func() { sandbox.Spec.Recipe.Steps[0].Run, u.undo = u.undo, "" })
}

func (u *user) revise(ctx context.Context, sandbox *v1alpha1.Sandbox) error {
	value, err := u.storeValue(ctx)
	if err != nil {
		return err
	}
	return u.patch(ctx, sandbox, func() { sandbox.Spec.Revision = value })
}

func (u *user) togglePort(ctx context.Context, sandbox *v1alpha1.Sandbox) error {
	var network *v1alpha1.Network
	if sandbox.Spec.Network == nil {
		network = &v1alpha1.Network{Ports: []v1alpha1.Port{{Name: "http", Port: 80}}}
	}
	return u.patch(ctx, sandbox, func() { sandbox.Spec.Network = network })
}

func (u *user) editProbe(ctx context.Context, sandbox *v1alpha1.Sandbox) error {
	readiness := u.truth.NewProbe()
	if sandbox.Spec.Readiness != nil && u.random.IntN(3) == 0 {
		readiness = nil
	}
	return u.patch(ctx, sandbox, func() { sandbox.Spec.Readiness = readiness })
}

func (u *user) togglePower(ctx context.Context, sandbox *v1alpha1.Sandbox) error {
	state := v1alpha1.PowerStopped
	if sandbox.Spec.PowerState == state {
		state = v1alpha1.PowerRunning
	}
	return u.patch(ctx, sandbox, func() { sandbox.Spec.PowerState = state })
}

func (u *user) remove(ctx context.Context, sandbox *v1alpha1.Sandbox) error {
	policy := metav1.DeletePropagationBackground
	if u.random.IntN(4) == 0 {
		policy = metav1.DeletePropagationForeground
	}
	return u.client.Delete(ctx, sandbox, client.PropagationPolicy(policy))
}

func (u *user) expire(ctx context.Context, sandbox *v1alpha1.Sandbox) error {
	return u.patch(ctx, sandbox, func() { sandbox.Spec.Lifetime = &v1alpha1.Lifetime{TTL: "1s", OnExpiry: v1alpha1.ExpiryDelete} })
}

func (u *user) replaceGuest(_ context.Context, sandbox *v1alpha1.Sandbox) error {
	instance, err := u.cluster.Virt.Instance(u.namespace, sandbox.Status.VirtualMachine)
	switch {
	case err != nil:
		return err
	case u.random.IntN(2) == 0:
		return instance.Evict()
	}
	return instance.Crash()
}

func (u *user) guest(sandbox *v1alpha1.Sandbox) (*simulated.Guest, error) {
	return u.cluster.Simulated.Guest(u.namespace, sandbox.Status.VirtualMachine)
}

func (u *user) rebootGuest(_ context.Context, sandbox *v1alpha1.Sandbox) error {
	guest, err := u.guest(sandbox)
	if err != nil {
		return err
	}
	return guest.Reset()
}

// freezeGuest now and then outlasts the 15 seconds of silence that end Ready.
func (u *user) freezeGuest(_ context.Context, sandbox *v1alpha1.Sandbox) error {
	guest, err := u.guest(sandbox)
	if err != nil {
		return err
	}
	time.AfterFunc(min(time.Duration(u.random.ExpFloat64()*float64(5*time.Second)), 20*time.Second), func() { _ = guest.Resume() })
	return guest.Pause()
}

// faultGuest mostly goes on to write a probe, whose first result must bring the news. A fault that meets the end of a round lasts
// into the next, so that the check between them sees it.
func (u *user) faultGuest(ctx context.Context, sandbox *v1alpha1.Sandbox) error {
	guest, err := u.guest(sandbox)
	if err != nil {
		return err
	}
	if _, has := u.faulted.LoadOrStore(guest, true); has {
		return errors.New("its guest has a fault already")
	}
	fault := simulated.Faults[int(u.faults.Add(1))%len(simulated.Faults)]
	guest.SetFault(fault)
	u.truth.SetFault(guest.Instance(), fault)
	u.tally.add("faults: " + string(fault))
	time.AfterFunc(time.Duration(u.random.Int64N(int64(2*time.Second))), func() {
		for !u.proxy.faulty.Load() {
			select {
			case <-guest.Done():
				return
			case <-time.After(100 * time.Millisecond):
			}
		}
		u.truth.SetFault(guest.Instance(), "")
		guest.SetFault("")
		u.faulted.Delete(guest)
	})
	if fault != simulated.FailingProbe && u.random.IntN(2) == 0 {
		return nil
	}
	return u.patch(ctx, sandbox, func() { sandbox.Spec.Readiness = u.truth.NewProbe() })
}

func (u *user) removePart(ctx context.Context, sandbox *v1alpha1.Sandbox) error {
	name := metav1.ObjectMeta{Name: cmp.Or(sandbox.Status.VirtualMachine, "none")}
	if u.random.IntN(2) == 0 {
		return u.client.Delete(ctx, &virtv1.VirtualMachine{ObjectMeta: name})
	}
	return u.client.Delete(ctx, &networkingv1.NetworkPolicy{ObjectMeta: name})
}

func (u *user) editTemplate(ctx context.Context, _ *v1alpha1.Sandbox) error {
	u.editingTemplate.Lock()
	defer u.editingTemplate.Unlock()
	number := u.serial.Add(1)
	template := &v1alpha1.SandboxTemplate{ObjectMeta: metav1.ObjectMeta{Name: poolName}}
	err := u.put(ctx, template, func() {
		template.Spec.Machine = &v1alpha1.Machine{Image: cluster.Debian12}
		template.Spec.Recipe = &v1alpha1.Recipe{Steps: []v1alpha1.Step{{Name: "base", Run: "echo " + invariants.Word("template", number)}}}
	})
	if err == nil {
		u.template.Store(number)
	}
	return err
}

// editPool resizes the pool, and now and then deletes it first, with its spares.
func (u *user) editPool(ctx context.Context, _ *v1alpha1.Sandbox) error {
	pool := &v1alpha1.SandboxPool{ObjectMeta: metav1.ObjectMeta{Name: poolName}}
	if u.random.IntN(5) == 0 {
		if err := u.client.Delete(ctx, pool); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return u.put(ctx, pool, func() {
		pool.Spec = v1alpha1.SandboxPoolSpec{TemplateRef: v1alpha1.LocalRef{Name: poolName}, Replicas: new(2 + u.random.Int32N(int32(u.Users)/2+1))}
	})
}
