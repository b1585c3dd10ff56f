package cluster

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"sandbar.dev/sandbar/api/v1alpha1"
)

// snapshot is one version of a Sandbox, and when the test learnt of it.
type snapshot struct {
	*v1alpha1.Sandbox
	at time.Time
}

// condition has no Status if it is absent.
func (s snapshot) condition(kind string) metav1.Condition {
	if found := meta.FindStatusCondition(s.Status.Conditions, kind); found != nil {
		return *found
	}
	return metav1.Condition{}
}

func (s snapshot) current() bool       { return s.Status.ObservedGeneration == s.Generation }
func (s snapshot) is(kind string) bool { return s.condition(kind).Status == metav1.ConditionTrue }
func (s snapshot) ready() bool         { return s.is(v1alpha1.ConditionReady) }
func (s snapshot) notReady() bool      { return !s.ready() }
func (s snapshot) stalled() bool       { return s.is(v1alpha1.ConditionStalled) }

// steps is like "fetch=Succeeded build=Running".
func (s snapshot) steps() string {
	var words []string
	for _, step := range s.Status.Steps {
		words = append(words, step.Name+"="+string(step.State))
	}
	return strings.Join(words, " ")
}

func (s snapshot) String() string {
	settled := s.condition(v1alpha1.ConditionSettled)
	return fmt.Sprintf("%s generation %d/%d %s %s %.300q",
		s.at.Format(time.TimeOnly), s.Status.ObservedGeneration, s.Generation, s.Status.Phase, settled.Reason, settled.Message)
}

// sandbox drives the one Sandbox of a case. All that the case makes has its name.
type sandbox struct {
	lab
	name string
}

func (l lab) sandbox(t *testing.T, name string) *sandbox {
	l.t = t
	t.Cleanup(func() {
		if !t.Failed() {
			return
		}
		s := &sandbox{l.afterwards(), name}
		s.explain()
		// The next case gets this one's share of the cluster.
		s.kubectl("delete", "sandboxpools,sandboxes", name, "--ignore-not-found", "--cascade=foreground")
	})
	return &sandbox{l, name}
}

// explain prints what goes with the namespace.
func (s *sandbox) explain() {
	var lines []string
	for _, seen := range s.recorder.of(s.name) {
		lines = append(lines, seen.String())
	}
	s.t.Logf("the last statuses:\n%s", strings.Join(lines[max(0, len(lines)-30):], "\n"))
	for _, args := range [][]string{
		{"get", "sandboxes,sandboxpools,virtualmachines,virtualmachineinstances,pods,persistentvolumeclaims", "--output=wide"},
		{"get", "events", "--sort-by=.metadata.creationTimestamp"},
	} {
		out, err := s.try("", args...)
		others := func(line string) bool { return !strings.Contains(line, s.name) }
		s.t.Logf("%s: %v\n%s", args[:2], err, strings.Join(slices.DeleteFunc(strings.Split(out, "\n"), others), "\n"))
	}
}

// part says where a case is, for whoever watches a long run.
func (s *sandbox) part(name string) {
	s.t.Helper()
	s.t.Log(time.Now().Format(time.TimeOnly), name)
}

// applyKind gives a spec in YAML to kubectl apply. A machine gets the image, and a deadline that never ends a case.
func (s *sandbox) applyKind(kind, spec string) {
	s.t.Helper()
	fields := map[string]any{}
	check(s.t, yaml.UnmarshalStrict([]byte(untab(spec)), &fields))
	if fields["templateRef"] == nil {
		machine, _ := fields["machine"].(map[string]any)
		with := map[string]any{"image": *image}
		maps.Copy(with, machine)
		fields["machine"], fields["readiness"] = with, map[string]any{"timeout": "24h"}
	}
	manifest, err := yaml.Marshal(map[string]any{
		"apiVersion": v1alpha1.GroupVersion.String(), "kind": kind, "metadata": map[string]string{"name": s.name}, "spec": fields,
	})
	check(s.t, err)
	_, err = s.try(string(manifest), "apply", "--filename=-")
	check(s.t, err)
}

func (s *sandbox) apply(spec string) {
	s.t.Helper()
	s.applyKind("Sandbox", spec)
}

func (s *sandbox) patch(spec string) {
	s.t.Helper()
	s.kubectl("patch", "sandbox", s.name, "--type=merge", "--patch=spec: {"+spec+"}")
}

func (s *sandbox) kubectlWait(condition string) {
	s.t.Helper()
	s.kubectl("wait", "--for=condition="+condition, "sandbox/"+s.name, "--timeout="+patience().String())
}

// plugin runs a verb on the Sandbox.
func (s *sandbox) plugin(verb string, args ...string) string {
	s.t.Helper()
	return s.kubectl(append([]string{"sandbox", verb, s.name}, args...)...)
}

// sh runs a script as root in the guest, and returns its trimmed output.
func (s *sandbox) sh(script string) string {
	s.t.Helper()
	return strings.TrimSpace(s.plugin("exec", "--", "sh", "-ec", script))
}

func (s *sandbox) boot() string {
	s.t.Helper()
	return s.sh("cat /proc/sys/kernel/random/boot_id")
}

// gate is a command that waits for open. It is safe as a plain YAML scalar.
func gate(name string) string {
	return "until test -e /var/tmp/gate-" + name + "; do sleep 0.3; done"
}

func (s *sandbox) open(gate string) {
	s.t.Helper()
	s.sh("touch /var/tmp/gate-" + gate)
}

// noted is a command that adds a word to the guest's trace.
func noted(word string) string { return "echo " + word + " >>/var/tmp/trace" }

func (s *sandbox) expectTrace(want string) {
	s.t.Helper()
	expectEqual(s.t, "what ran", strings.Join(strings.Fields(s.sh("cat /var/tmp/trace")), " "), want)
}

// history is every version of the Sandbox, up to at least the one that the API server has now.
func (s *sandbox) history() (seen []snapshot) {
	s.t.Helper()
	var now v1alpha1.Sandbox
	check(s.t, s.client.Get(s.ctx, client.ObjectKey{Namespace: s.namespace, Name: s.name}, &now))
	s.eventually("the watch", func() error {
		seen = s.recorder.of(s.name)
		if !slices.ContainsFunc(seen, func(v snapshot) bool { return v.ResourceVersion == now.ResourceVersion }) {
			return errors.New("it is behind")
		}
		return nil
	})
	return seen
}

func (s *sandbox) now() snapshot {
	s.t.Helper()
	seen := s.history()
	return seen[len(seen)-1]
}

// mark is the present, for awaitSince and neverSince.
func (s *sandbox) mark() int {
	s.t.Helper()
	return len(s.history()) - 1
}

func (s *sandbox) await(what string, met func(snapshot) bool) snapshot {
	s.t.Helper()
	return s.awaitSince(s.mark(), what, met)
}

// awaitSince returns the first status from a mark on that is about its own spec and meets the test. No case waits
// through a Stalled, so one ends the wait.
func (s *sandbox) awaitSince(mark int, what string, met func(snapshot) bool) (found snapshot) {
	s.t.Helper()
	s.eventually(s.name+" to be "+what, func() error {
		for _, found = range s.recorder.of(s.name)[mark:] {
			if found.current() && (met(found) || found.stalled()) {
				return nil
			}
		}
		return fmt.Errorf("it is %s", found)
	})
	if !met(found) {
		s.t.Fatalf("%s is not %s: %s\n%s", s.name, what, found, found.condition(v1alpha1.ConditionStalled).Message)
	}
	return found
}

func (s *sandbox) awaitReady() snapshot {
	s.t.Helper()
	return s.await("Ready", snapshot.ready)
}

func (s *sandbox) awaitStep(name string) snapshot {
	s.t.Helper()
	return s.await("in step "+name, func(seen snapshot) bool { return slices.Contains(strings.Fields(seen.steps()), name+"=Running") })
}

func (s *sandbox) awaitMessage(part string) snapshot {
	s.t.Helper()
	return s.await(fmt.Sprintf("saying %q", part), func(seen snapshot) bool {
		return strings.Contains(seen.condition(v1alpha1.ConditionReady).Message, part)
	})
}

func (s *sandbox) expectStalled(reason string, parts ...string) {
	s.t.Helper()
	seen := s.await("Stalled", snapshot.stalled)
	s.expectCondition(seen, v1alpha1.ConditionStalled, metav1.ConditionTrue, reason, parts...)
	s.expectCondition(seen, v1alpha1.ConditionReady, metav1.ConditionFalse, reason, parts...)
}

// neverSince fails if a status from a mark on was about its own spec and met the test.
func (s *sandbox) neverSince(mark int, what string, met func(snapshot) bool) {
	s.t.Helper()
	for _, seen := range s.history()[mark:] {
		if seen.current() && met(seen) {
			s.t.Errorf("%s was %s: %s", s.name, what, seen)
			return
		}
	}
}

// neverForEditsSince leaves out what was still written about the spec of the mark itself.
func (s *sandbox) neverForEditsSince(mark int, what string, met func(snapshot) bool) {
	s.t.Helper()
	generation := s.recorder.of(s.name)[mark].Generation
	s.neverSince(mark, what, func(seen snapshot) bool { return seen.Generation > generation && met(seen) })
}

func (s *sandbox) never(what string, met func(snapshot) bool) {
	s.t.Helper()
	s.neverSince(0, what, met)
}

func (s *sandbox) expectCondition(seen snapshot, kind string, status metav1.ConditionStatus, reason string, parts ...string) {
	s.t.Helper()
	condition := seen.condition(kind)
	if condition.Status != status || condition.Reason != reason {
		s.t.Errorf("%s is %q (%s), want %q (%s), in %s", kind, condition.Status, condition.Reason, status, reason, seen)
	}
	expectContains(s.t, condition.Message, parts...)
}

// expectRow looks for parts in the row of kubectl get, whose cells it joins with |.
func (s *sandbox) expectRow(parts ...string) {
	s.t.Helper()
	lines := strings.Split(strings.TrimSpace(s.kubectl("get", "sbx", s.name)), "\n")
	if len(lines) != 2 {
		s.t.Fatalf("kubectl get prints %q", lines)
	}
	expectEqual(s.t, "headings", strings.Join(strings.Fields(lines[0]), " "), "NAME READY PHASE STEP JOB OUTDATED RESTARTREQUIRED MESSAGE AGE")
	expectContains(s.t, regexp.MustCompile(`\s{3,}`).ReplaceAllString(lines[1], "|"), parts...)
}

func (s *sandbox) events() []corev1.Event {
	s.t.Helper()
	var events corev1.EventList
	check(s.t, s.client.List(s.ctx, &events, client.InNamespace(s.namespace),
		client.MatchingFields{"involvedObject.kind": "Sandbox", "involvedObject.name": s.name}))
	return events.Items
}

// awaitEvent waits for one whose message has the part, and returns the message.
func (s *sandbox) awaitEvent(kind, reason, part string) (message string) {
	s.t.Helper()
	s.eventually("an event", func() error {
		for _, event := range s.events() {
			if message = event.Message; event.Type == kind && event.Reason == reason && strings.Contains(message, part) {
				return nil
			}
		}
		return fmt.Errorf("%s has no %s %s with %q", s.name, kind, reason, part)
	})
	return message
}

// pod is the one in which the guest runs.
func (s *sandbox) pod() *corev1.Pod {
	s.t.Helper()
	var pods corev1.PodList
	check(s.t, s.client.List(s.ctx, &pods, client.InNamespace(s.namespace),
		client.MatchingLabels{v1alpha1.LabelMachine: s.now().Status.VirtualMachine}))
	running := slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool {
		return pod.Status.Phase != corev1.PodRunning || pod.DeletionTimestamp != nil
	})
	if len(running) != 1 {
		s.t.Fatalf("%s has %d running pods", s.name, len(running))
	}
	return &running[0]
}

func (s *sandbox) expectThePodsAddress() {
	s.t.Helper()
	if ip, pods := s.now().Status.IP, s.pod().Status.PodIPs; !slices.Contains(pods, corev1.PodIP{IP: ip}) {
		s.t.Errorf("status.ip is %q, and the pod has %v", ip, pods)
	}
}

// losePod deletes the pod, which unlike an eviction cannot end in a migration. It returns a mark from before the next
// instance, at which the Sandbox is not Ready.
func (s *sandbox) losePod() int {
	s.t.Helper()
	mark := s.mark()
	check(s.t, s.client.Delete(s.ctx, s.pod()))
	lost := s.awaitSince(mark, "not Ready", snapshot.notReady)
	return slices.IndexFunc(s.history(), func(seen snapshot) bool { return seen.ResourceVersion == lost.ResourceVersion })
}

// objects lists, as kind/name, what bears the name of the case.
func (s *sandbox) objects() []string {
	s.t.Helper()
	kinds := "sandboxes,virtualmachines,virtualmachineinstances,pods,secrets,services,networkpolicies,persistentvolumeclaims"
	if *cdi {
		kinds += ",datavolumes"
	}
	return slices.DeleteFunc(strings.Fields(s.kubectl("get", kinds, "--output=name")), func(object string) bool {
		_, name, _ := strings.Cut(object, "/")
		return !strings.Contains(name, s.name)
	})
}

// deleteLeavesNothing first checks that it can see what should go, and the further kinds too.
func (s *sandbox) deleteLeavesNothing(kinds ...string) {
	s.t.Helper()
	s.part("deletion")
	expectContains(s.t, strings.Join(s.objects(), " "),
		append(kinds, "virtualmachine.", "virtualmachineinstance.", "pod/", "secret/", "networkpolicy.")...)
	s.plugin("rm")
	s.awaitNothingLeft()
}

func (s *sandbox) awaitNothingLeft() {
	s.t.Helper()
	s.eventually("the deletion", func() error {
		if left := s.objects(); len(left) > 0 {
			return fmt.Errorf("%s are left", left)
		}
		return nil
	})
}
