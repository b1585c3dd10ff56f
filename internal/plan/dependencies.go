package plan

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/internal/machine"
	"sandbar.dev/sandbar/internal/problem"
	"sandbar.dev/sandbar/internal/status"
)

// Dependency is a Sandbox that another depends on, directly or not. Only a direct one has its Service read.
type Dependency struct {
	// Sandbox is nil when there is none.
	Sandbox *v1alpha1.Sandbox
	Service Read[corev1.Service]
}

// says reports whether a condition is True of the dependency's present spec.
func (d Dependency) says(condition string) bool {
	sandbox := d.Sandbox
	return sandbox != nil && sandbox.DeletionTimestamp == nil && sandbox.Status.ObservedGeneration == sandbox.Generation &&
		meta.IsStatusConditionTrue(sandbox.Status.Conditions, condition)
}

// goal is the condition that is waited for.
func (d Dependency) goal() string {
	if d.Sandbox != nil && d.Sandbox.Spec.Job != nil {
		return v1alpha1.ConditionComplete
	}
	return v1alpha1.ConditionReady
}

func (d Dependency) service() *corev1.Service {
	if service := d.Service.Object; service != nil && d.Sandbox != nil && metav1.IsControlledBy(service, d.Sandbox) {
		return service
	}
	return nil
}

// NeedsLiveService reports whether a dependency may have a Service that the cache has yet to show.
func (s Sandbox) NeedsLiveService(d Dependency) bool {
	if d.service() != nil || !d.says(d.goal()) {
		return false
	}
	address, met := s.met(s.ownSecret())[d.Sandbox.Name]
	return !met || address != ""
}

// NeedsIndirectDependencies reports whether a cycle or the first cause of a failure may have to be found.
func (s Sandbox) NeedsIndirectDependencies() bool { return len(s.unmet(s.ownSecret())) > 0 }

// met returns the addresses of the dependencies that the Secret of a VM, which may be nil, has seen Ready. A start on a
// fresh root runs every step again, so it waits again, unless that would take up values unasked.
func (s Sandbox) met(secret *Secret) map[string]string {
	if secret == nil || secret.Applied.Dependencies == nil || s.startsAfresh(secret) {
		return nil
	}
	return secret.Applied.Dependencies.Addresses
}

func (s Sandbox) startsAfresh(secret *Secret) bool {
	phase := s.Object.Status.Phase
	return (phase == v1alpha1.PhaseStopped || phase == v1alpha1.PhaseExpired) && secret.Applied.Spec(s.Object).Machine.Disk == nil && s.starting() && s.mayRender(secret)
}

// mayRender reports whether a new script would have the values of the present one, or one is made anyway.
func (s Sandbox) mayRender(secret *Secret) bool {
	applied := secret.Applied
	return secret != s.ownSecret() || ptr.Deref(applied.Dependencies, machine.Dependencies{}).Held || !applied.HasInputsOf(s.Object) ||
		applied.HasValuesOf(s.Fingerprints) || slices.ContainsFunc(s.sourceUpdate().taken, needs(machine.NeedsDelivery))
}

func (s Sandbox) unmet(secret *Secret) (names []string) {
	if len(s.Object.Spec.DependsOn) == 0 {
		return nil
	}
	met := s.met(secret)
	for _, ref := range s.Object.Spec.DependsOn {
		if _, found := met[ref.Name]; !found {
			names = append(names, ref.Name)
		}
	}
	return names
}

// dependencies returns what the Secret of a VM, which may be nil, should hold of them.
func (s Sandbox) dependencies(secret *Secret) *machine.Dependencies {
	if len(s.Object.Spec.DependsOn) == 0 {
		return nil
	}
	if secret != nil && !s.mayRender(secret) {
		return secret.Applied.Dependencies
	}
	met, wanted := s.met(secret), &machine.Dependencies{Held: s.awaited(secret) != nil, Addresses: map[string]string{}}
	for _, ref := range s.Object.Spec.DependsOn {
		if address, found := met[ref.Name]; found || !wanted.Held {
			wanted.Addresses[ref.Name] = cmp.Or(s.addressOf(ref.Name), address)
		}
	}
	return wanted
}

func (s Sandbox) addressOf(dependency string) string {
	if service := s.Dependencies[dependency].service(); service != nil && service.Spec.ClusterIP != corev1.ClusterIPNone {
		return service.Spec.ClusterIP
	}
	return ""
}

// movedDependencies names those whose addresses in the guest are out of date.
func (s Sandbox) movedDependencies(applied *machine.Applied) string {
	var names []string
	addresses := ptr.Deref(applied.Dependencies, machine.Dependencies{}).Addresses
	for _, name := range slices.Sorted(maps.Keys(addresses)) {
		if address := s.addressOf(name); address != "" && address != addresses[name] {
			names = append(names, fmt.Sprintf("Sandbox %q", name))
		}
	}
	return strings.Join(names, " and ")
}

// blocksEdit returns what an edit that adds a dependency waits for, in a guest that has had its own steps. A script
// without them would make it forget them.
func (s Sandbox) blocksEdit(secret *Secret) *problem.Problem {
	if secret == nil || !slices.ContainsFunc(secret.Applied.Runs, func(run machine.AppliedRun) bool { return run.Index == v1alpha1.RunSandbox && len(run.Steps) > 0 }) {
		return nil
	}
	if p := s.awaited(secret); p != nil && !s.startsAfresh(secret) {
		return p
	}
	return nil
}

// awaited returns what keeps the Sandbox's own steps from starting, the worst first. Every change of a Sandbox wakes
// those that depend on it, so none is tried again.
func (s Sandbox) awaited(secret *Secret) *problem.Problem {
	unmet := s.unmet(secret)
	if len(unmet) == 0 {
		return nil
	}
	if cycle := s.pathToSelf(unmet, map[string]bool{}); cycle != nil {
		return problem.Hopeless.New(v1alpha1.ReasonInvalidSpec, "dependsOn has a cycle, %s -> %s: remove one of these dependencies", s.Object.Name, strings.Join(cycle, " -> "))
	}
	var missing, waiting *problem.Problem
	for _, name := range unmet {
		switch d := s.Dependencies[name]; {
		case d.Sandbox == nil:
			missing = cmp.Or(missing, problem.Hopeless.New(v1alpha1.ReasonReferenceNotFound, "Sandbox %q, which dependsOn names, does not exist in this namespace: create it", name))
		case d.says(d.goal()):
			waiting = cmp.Or(waiting, d.Service.Problem)
		default:
			if cause := s.firstCause(name, map[string]bool{}); cause != "" {
				return problem.Hopeless.New(v1alpha1.ReasonDependencyFailed, "this Sandbox depends on %s", cause)
			}
			waiting = cmp.Or(waiting, problem.Hopeless.New(v1alpha1.ReasonWaitingForDependency, "waiting for Sandbox %q to be %s", name, d.goal()))
		}
	}
	return cmp.Or(missing, waiting)
}

// DependsOn returns the names of the direct dependencies of a Sandbox, which may be nil.
func DependsOn(sandbox *v1alpha1.Sandbox) (names []string) {
	if sandbox != nil {
		for _, ref := range sandbox.Spec.DependsOn {
			names = append(names, ref.Name)
		}
	}
	return names
}

func (s Sandbox) pathToSelf(from []string, seen map[string]bool) []string {
	for _, name := range from {
		if name == s.Object.Name {
			return []string{name}
		} else if seen[name] {
			continue
		}
		seen[name] = true
		if rest := s.pathToSelf(DependsOn(s.Dependencies[name].Sandbox), seen); rest != nil {
			return slices.Insert(rest, 0, name)
		}
	}
	return nil
}

// firstCause follows a chain of failed dependencies to its start. It returns "" for one that has not failed.
func (s Sandbox) firstCause(name string, seen map[string]bool) string {
	d := s.Dependencies[name]
	if d.Sandbox == nil || seen[name] {
		return ""
	}
	switch seen[name] = true; {
	case d.Sandbox.Spec.PowerState == v1alpha1.PowerStopped && !d.says(v1alpha1.ConditionFailed) && jobState(d.Sandbox.Status) != v1alpha1.JobComplete:
		return fmt.Sprintf("%s, and Sandbox %[1]q is Stopped: start it", name)
	case d.Sandbox.Spec.Job == nil && d.says(v1alpha1.ConditionSettled) && d.Sandbox.Status.Phase == v1alpha1.PhaseExpired:
		return fmt.Sprintf("%s, and Sandbox %[1]q has expired: start it", name)
	case !d.says(v1alpha1.ConditionStalled):
		return ""
	case status.ReadyReason(d.Sandbox.Status) != v1alpha1.ReasonDependencyFailed:
		return name + ", and " + status.Failure(d.Sandbox)
	}
	for _, next := range DependsOn(d.Sandbox) {
		if cause := s.firstCause(next, seen); cause != "" {
			return name + ", which depends on " + cause
		}
	}
	return "" // its cause has just been mended
}

// dependencyServices returns those that the guest may reach, or why they are not known.
func (s Sandbox) dependencyServices() (services []*corev1.Service, p *problem.Problem) {
	for _, ref := range s.Object.Spec.DependsOn {
		d := s.Dependencies[ref.Name]
		if p = cmp.Or(p, d.Service.Problem); d.service() != nil {
			services = append(services, d.service())
		}
	}
	return services, p
}
