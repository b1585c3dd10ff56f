package plan

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"sandbar.dev/sandbar/agent"
	"sandbar.dev/sandbar/api/v1alpha1"
	virtv1 "sandbar.dev/sandbar/internal/kubevirt"
	"sandbar.dev/sandbar/internal/machine"
	"sandbar.dev/sandbar/internal/resolve"
	"sandbar.dev/sandbar/internal/status"
)

// The template reads the Secret "shared", and the Sandbox the Secret "own".
const (
	labTemplate = `{machine: {image: one}, recipe: {script: one, env: [{name: A, valueFrom: {secretKeyRef: {name: shared, key: token}}}]}}`
	labSandbox  = `{recipe: {env: [{name: B, valueFrom: {secretKeyRef: {name: own, key: token}}}]}}`
	follow      = "updates: {sources: Follow}"
	ifNeeded    = "updates: {replace: IfNeeded}"
)

// lab is a Sandbox with its sources and its guest.
type lab struct {
	Sandbox
	t        *testing.T
	template *v1alpha1.SandboxTemplate
	secrets  map[string]*corev1.Secret
	// recipeState is what the guest says of whichever delivery is the last.
	recipeState string
}

type action func(*lab)

// newLab returns a Sandbox that the manager has yet to see, after these actions.
func newLab(t *testing.T, name string, actions ...action) *lab {
	l := &lab{Sandbox: newSandbox(), t: t, template: &v1alpha1.SandboxTemplate{}, secrets: map[string]*corev1.Secret{}, recipeState: agent.StateReady}
	l.Object.Name, l.Object.UID, l.template.Name = name, types.UID(name), "base"
	all(inTemplate(labTemplate), inSandbox(labSandbox), rotate("shared"), rotate("own"), all(actions...))(l)
	return l
}

func all(actions ...action) action {
	return func(l *lab) {
		for _, act := range actions {
			act(l)
		}
	}
}

func (l *lab) merge(fields string, into any) {
	if err := yaml.UnmarshalStrict([]byte(fields), into); err != nil {
		l.t.Fatal(err)
	}
}

func (l *lab) stamp(source *metav1.ObjectMeta) {
	source.Generation, source.ResourceVersion = source.Generation+1, source.ResourceVersion+"1"
	source.ManagedFields = []metav1.ManagedFieldsEntry{{Time: new(metav1.NewTime(l.Now))}}
}

func inTemplate(fields string) action {
	return func(l *lab) {
		l.template = l.template.DeepCopy()
		l.merge(fields, &l.template.Spec)
		l.stamp(&l.template.ObjectMeta)
	}
}

func inSandbox(fields string) action {
	return func(l *lab) {
		l.Object = l.Object.DeepCopy()
		l.edit(func(spec *v1alpha1.SandboxSpec) { l.merge(fields, spec) })
	}
}

func rotate(name string) action {
	return func(l *lab) {
		secret := cmp.Or(l.secrets[name], &corev1.Secret{})
		l.stamp(&secret.ObjectMeta)
		secret.Data, l.secrets[name] = map[string][]byte{"token": []byte("hunter" + secret.ResourceVersion)}, secret
	}
}

func after(d time.Duration) action { return func(l *lab) { l.Now = l.Now.Add(d) } }

func guestSays(state string) action {
	return func(l *lab) { l.recipeState = state; reconcile(l) }
}

// read does what the controller's gather does.
func (l *lab) read() {
	l.Sources, l.Fingerprints = Sources{Template: l.template, Values: resolve.Values{}}, machine.Fingerprints{}
	if l.template != nil {
		l.Fingerprints[machine.TemplateObject("base")] = machine.TemplateFingerprint(l.template)
	}
	for name, secret := range l.secrets {
		object := resolve.Object{Kind: resolve.KindSecret, Name: name}
		l.Sources.Values[object] = secret.Data
		l.Fingerprints[object] = machine.ValuesFingerprint(secret, secret.Data, slices.Collect(maps.Keys(secret.Data)))
	}
	l.Objects.StoredVM, _ = json.Marshal(l.Objects.VM.Object)
	l.Latest.Object = l.Object
}

// next describes the plan.
func (l *lab) next() string {
	l.read()
	plan := l.Plan()
	return describe(plan.Writes, cmp.Or(plan.Problems...))
}

// reconcile applies the plan, but for its patches and deletes, and writes the status at once.
func reconcile(l *lab) {
	l.read()
	plan := l.Plan()
	result := succeed(slices.DeleteFunc(slices.Clone(plan.Writes), func(w Write) bool { return w.Verb == Patch || w.Verb == Delete }))
	l.Sandbox = l.After(result)
	l.Memory.statusWritten, l.Memory.outcomesFull = time.Time{}, time.Time{}
	if report := l.Report(Outcome{Plan: plan, Result: result, Guest: l.guest()}); len(report.Status) > 0 {
		l.Object = report.Status[0].Object.(*v1alpha1.Sandbox)
	}
}

func (l *lab) guest() status.Guest {
	goal := l.Bound().Goal()
	journal := &agent.Recipe{Machine: l.Object.Status.VirtualMachine, Accepted: goal.Delivery, Delivery: goal.Delivery, State: l.recipeState}
	readiness := &agent.Readiness{State: l.recipeState}
	if l.recipeState == agent.StateFailed {
		journal.Error, readiness.Error = "script: no such package", "script: no such package"
	}
	return status.Guest{Agent: status.Up, Status: agent.Status{
		Health: agent.Health{Readiness: readiness}, CloudInit: agent.CloudInit{Done: true}, Recipe: journal,
	}}
}

// boot gives the Sandbox a guest, an hour ago.
func boot(l *lab) {
	reconcile(l)
	l.Objects.Instance = &virtv1.VirtualMachineInstance{ObjectMeta: l.Objects.VM.Object.Spec.Template.ObjectMeta}
	l.Objects.Instance.UID, l.Objects.Instance.Status.Phase = "instance", virtv1.Running
	l.Objects.Pod = &corev1.Pod{Status: corev1.PodStatus{Phase: corev1.PodRunning, PodIP: "192.0.2.1"}}
	all(reconcile, after(time.Hour))(l)
}

func stopped(l *lab) {
	inSandbox("powerState: Stopped")(l)
	halt(&l.Sandbox)
	l.Objects.Pod = nil
	reconcile(l)
}

// turn lets the Sandbox take up the sources as they are now.
func turn(l *lab) {
	l.read()
	l.Turn = &v1alpha1.UpdatingFollower{Name: l.Object.Name, Sources: l.Fingerprints.Version(l.Object.Spec.TemplateRef)}
}

// says returns a condition's reason and message, or "".
func says(conditions []metav1.Condition, kind string) string {
	if condition := meta.FindStatusCondition(conditions, kind); condition != nil {
		return condition.Reason + ": " + condition.Message
	}
	return ""
}
