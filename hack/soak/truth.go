package soak

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"

	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/hack/cluster"
	"sandbar.dev/sandbar/hack/simulated"
)

// work is what a spec asks for, or what a script holds. Its numbers travel as words in the recipe, so the checker
// needs none of the operator's own bookkeeping. A spare's script has only a template.
type work struct {
	// owner stands for one Sandbox, and job for one version of its recipe.
	owner, job int64
	// value is a ConfigMap's, and template the template's. A spec gives the oldest that it allows.
	value, template int64
}

var workWord = regexp.MustCompile(`soak_(owner|job|value|template)_(\d+)`)

func word(kind string, number int64) string { return fmt.Sprintf("soak_%s_%d", kind, number) }

func parseWork(text []byte) (w work) {
	fields := map[string]*int64{"owner": &w.owner, "job": &w.job, "value": &w.value, "template": &w.template}
	for _, match := range workWord.FindAllSubmatch(text, -1) {
		*fields[string(match[1])], _ = strconv.ParseInt(string(match[2]), 10, 64) // only word writes these
	}
	return w
}

func wanted(sandbox *v1alpha1.Sandbox) work {
	return parseWork([]byte(sandbox.Spec.Recipe.Steps[0].Run + " " + sandbox.Spec.Revision + " " + sandbox.Annotations[oldestTemplate]))
}

func (w work) fails() bool { return w.job%7 == 3 }

func (w work) takes() time.Duration {
	return [...]time.Duration{0, 0, 30 * time.Millisecond, 300 * time.Millisecond, 1500 * time.Millisecond}[w.job%5]
}

func (w work) fulfils(want work) bool {
	return w.owner == want.owner && w.job == want.job && w.value >= want.value && w.template >= want.template
}

// run is one script that a guest began.
type run struct {
	work
	machine string
	ends    time.Time
}

// truth decides how each script ends, and so knows when Ready is wrong. No verdict rests on how fast anything is.
type truth struct {
	tally *Tally
	fail  func(error)

	mu   sync.Mutex
	runs map[types.UID][]run // by instance
	// owners and machines pair each VM with the Sandbox whose script it was given.
	owners   map[string]int64
	machines map[int64]string
	// asked holds every job that a spec has shown so far, and latest each Sandbox as it was last seen.
	asked  map[int64]bool
	latest map[string]*v1alpha1.Sandbox
}

func newTruth(tally *Tally, fail func(error)) *truth {
	return &truth{
		tally: tally, fail: fail, runs: map[types.UID][]run{}, owners: map[string]int64{}, machines: map[int64]string{},
		asked: map[int64]bool{}, latest: map[string]*v1alpha1.Sandbox{},
	}
}

// begin is the guests' rule.
func (t *truth) begin(delivery simulated.Delivery) simulated.Outcome {
	w := parseWork(delivery.Script)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.runs[delivery.Instance] = append(t.runs[delivery.Instance], run{w, delivery.Machine, time.Now().Add(w.takes())})
	if w.owner != 0 {
		if owner, known := t.owners[delivery.Machine]; known && owner != w.owner {
			t.fail(fmt.Errorf("shared VM: %s was given the scripts of Sandboxes %d and %d", delivery.Machine, owner, w.owner))
		}
		if machine, known := t.machines[w.owner]; known && machine != delivery.Machine {
			t.fail(fmt.Errorf("second VM: the script of Sandbox %d ran on both %s and %s", w.owner, machine, delivery.Machine))
		}
		t.owners[delivery.Machine], t.machines[w.owner] = w.owner, delivery.Machine
	}
	outcome := simulated.Outcome{After: w.takes()}
	if w.fails() {
		outcome.Error = "this job always fails"
	}
	return outcome
}

// see is given every version of every Sandbox, in order.
func (t *truth) see(sandbox *v1alpha1.Sandbox) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.latest[sandbox.Name], t.asked[wanted(sandbox).job] = sandbox, true
	if ready := meta.FindStatusCondition(sandbox.Status.Conditions, v1alpha1.ConditionReady); ready == nil ||
		ready.Status != "True" || ready.ObservedGeneration != sandbox.Generation {
		return
	}
	t.tally.add("checks of Ready")
	if sandbox.Status.Pool != "" {
		t.tally.add("checks of Ready, after a warm start")
	}
	if err := t.bearsOutReady(sandbox); err != nil {
		t.fail(fmt.Errorf("false Ready: %s: %w\nwanted %+v\nruns %+v\nstatus %+v",
			sandbox.Name, err, wanted(sandbox), t.runs[types.UID(sandbox.Status.Instance)], sandbox.Status))
	}
}

func (t *truth) bearsOutReady(sandbox *v1alpha1.Sandbox) error {
	want, runs := wanted(sandbox), t.runs[types.UID(sandbox.Status.Instance)]
	if slices.ContainsFunc(runs, func(r run) bool { return r.template < want.template }) {
		return errors.New("its spare was built from an outdated template")
	}
	// After an edit that was taken back, what ran before the edit's job no longer counts.
	for i, r := range slices.Backward(runs) {
		if r.job > want.job && t.asked[r.job] {
			runs = runs[i+1:]
			break
		}
	}
	switch at := slices.IndexFunc(runs, func(r run) bool { return r.fulfils(want) }); {
	case sandbox.Spec.PowerState == v1alpha1.PowerStopped:
		return errors.New("it is meant to be stopped")
	case at < 0 || runs[at].machine != sandbox.Status.VirtualMachine:
		return errors.New("its guest has not begun the recipe that is in the spec")
	case want.fails():
		return errors.New("its recipe fails")
	case time.Now().Before(runs[at].ends):
		return errors.New("its recipe is still running")
	}
	return nil
}

// lastRun returns what an instance began last.
func (t *truth) lastRun(instance types.UID) work {
	t.mu.Lock()
	defer t.mu.Unlock()
	if runs := t.runs[instance]; len(runs) > 0 {
		return runs[len(runs)-1].work
	}
	return work{}
}

// hasSettled reports whether the Sandbox, which is as a write returned it, has been seen to settle since.
func (t *truth) hasSettled(sandbox *v1alpha1.Sandbox) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	latest := t.latest[sandbox.Name]
	return latest != nil && latest.UID == sandbox.UID && latest.Status.ObservedGeneration >= sandbox.Generation &&
		meta.IsStatusConditionTrue(latest.Status.Conditions, v1alpha1.ConditionSettled)
}

// watch shows the Sandboxes to the truth until ctx ends.
func (s *soak) watch(ctx context.Context) error {
	informers, err := cache.New(s.cluster.Config, cache.Options{Scheme: cluster.Scheme()})
	if err != nil {
		return err
	}
	informer, err := informers.GetInformer(ctx, &v1alpha1.Sandbox{})
	if err != nil {
		return err
	}
	_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { s.truth.see(object.(*v1alpha1.Sandbox)) },
		UpdateFunc: func(_, object any) { s.truth.see(object.(*v1alpha1.Sandbox)) },
	})
	go func() {
		s.truth.fail(errors.Join(errors.New("the watch of Sandboxes has ended"), informers.Start(ctx)))
	}()
	return err
}
