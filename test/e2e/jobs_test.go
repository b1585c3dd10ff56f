package e2e

import (
	"fmt"
	"os"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/hack/simulated"
	"sandbar.dev/sandbar/test/internal/gitops"
)

// verdict is what a pipeline reads of a job.
func (s snapshot) verdict() string {
	job, code := s.Status.Job, "none"
	if job.ExitCode != nil {
		code = fmt.Sprint(*job.ExitCode)
	}
	return fmt.Sprintf("%s code=%s step=%s %v", s.reason(), code, job.Step, job.Outputs)
}

// toolsSay returns the verdicts of kstatus and of Argo CD's check.
func (s *sandbox) toolsSay() string {
	var settings corev1.ConfigMap
	text, err := os.ReadFile("../../config/gitops/argocd-cm.yaml")
	check(s.t, err)
	check(s.t, yaml.Unmarshal(text, &settings))
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind("Sandbox"))
	s.lab.get(s.name, object)
	ctx, api := s.t.Context(), s.lab.cluster.Client
	return fmt.Sprintf("%.6v, %.8v", gitops.Kstatus(ctx, api, object), gitops.ArgoCD(ctx, api, object, settings.Data))
}

func TestAJobsVerdictOutlivesItsVMAndNoAttemptRunsTwice(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	l.storeSecret("ci", "token", "hunter-two")
	s := l.create("ci", machineWith("disk: {size: 2Gi}")+`
		recipe: {env: [{name: TOKEN, valueFrom: {secretKeyRef: {name: ci, key: token}}}]}
		job:
		  steps:
		  - {name: test, run: '`+noted("test")+`; sync; `+gate("test")+`; printf "token=$TOKEN" >>"$SANDBAR_OUTPUT"; test -e /mended || { echo "no luck with $TOKEN"; exit 7; }'}
		  finally:
		  - {name: upload, run: '`+noted("upload")+`; echo "result=$SANDBAR_JOB_RESULT" >>"$SANDBAR_OUTPUT"'}`)

	t.Log("an eviction")
	running := s.awaitReason(v1alpha1.ReasonJobRunning)
	expectEqual(t, "Ready and Settled while it runs", fmt.Sprint(running.ready(), running.is(v1alpha1.ConditionSettled)), "true false")
	s.await("in its step", snapshot.inJobStep)
	s.awaitInGuest("test -s /var/tmp/trace && sync")
	check(t, s.instance().Evict())
	s.kubectlWait(v1alpha1.ConditionFailed)
	seen := s.await("up again", func(seen snapshot) bool { return seen.ready() && seen.Status.Restarts == 1 })
	expectEqual(t, "the verdict", seen.verdict(), "JobInterrupted code=none step=test map[]")

	t.Log("a retry that fails")
	s.open("test")
	s.patch("revision: again")
	s.kubectlWait(v1alpha1.ConditionSettled)
	const failed = "JobFailed code=7 step=test map[result:failed token:[redacted]]"
	expectEqual(t, "the verdict", s.now().verdict(), failed)
	s.expectTrace("test test upload")
	expectEqual(t, "the tools, while it is Ready", s.toolsSay(), "Failed, Degraded")
	s.sh("touch /mended")
	s.patch("lifetime: {ttlAfterFinished: 1s}")
	seen = s.awaitPhase(v1alpha1.PhaseExpired)
	expectEqual(t, "the verdict once it has expired", seen.verdict()+" "+s.toolsSay(), failed+" Failed, Degraded")
	expectContains(t, seen.condition(v1alpha1.ConditionFailed).Message, `step "test" failed with exit code 7`, "no luck with [redacted]")
	s.never("Complete", func(seen snapshot) bool { return seen.is(v1alpha1.ConditionComplete) })

	t.Log("a retry that starts it again, and ends well")
	s.patch("revision: mended, lifetime: null")
	s.kubectlWait(v1alpha1.ConditionComplete)
	expectEqual(t, "the verdict", s.now().verdict()+" "+s.toolsSay(), "JobComplete code=0 step= map[result:succeeded token:[redacted]] <nil>, <nil>")
	s.expectTrace("test test upload test upload")
}

func TestJobsOverAQuotaTakeTurns(t *testing.T) {
	t.Parallel()
	l := newQuickLab(t)
	l.cluster.Simulated.Decide(l.namespace, func(simulated.Delivery) simulated.Outcome { return simulated.Outcome{Hang: true} })
	l.kubectl("create", "quota", "small", "--hard=pods=1")
	l.kubectl("wait", "quota/small", "--for=jsonpath={.status.used.pods}=0", "--timeout="+patience.String())
	const job = "{job: {steps: [{name: test, run: make}]}, lifetime: {ttlAfterFinished: 1s}}"
	first := l.post("first", job)
	first.await("in its step", snapshot.inJobStep)
	second := l.post("second", job)
	second.awaitReason(v1alpha1.ReasonWaitingForQuota, "ResourceQuota small", "pods=1")
	l.cluster.Simulated.Decide(l.namespace, nil)
	first.simulatedGuest().FinishJob("")
	second.kubectlWait(v1alpha1.ConditionComplete)
	second.never("Stalled", snapshot.stalled)
}

func TestAnIdleSandboxStopsAndOneInUseDoesNot(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	s, user := l.create("dev", ""), newPluginUser(l)
	s.expectReady()
	const timeToBeIdle = 6 * time.Second
	command := user.plugin("exec", "dev", "--", "sh", "-c", "touch /var/tmp/open; "+gate("command")).start()
	s.awaitInGuest("test -e /var/tmp/open")
	s.patch("lifetime: {idleTimeout: 4s}")
	s.expectReady()
	writes := len(l.managerWrites())
	began := time.Now()
	for time.Since(began) < timeToBeIdle {
		user.shell("dev", "sleep 1")
	}

	s.sh(`systemd-run --quiet --unit=session bash -c 'exec 3<>/dev/tcp/127.0.0.1/22; read <&3; touch /var/tmp/connected; sleep 1d'`)
	s.awaitInGuest("test -e /var/tmp/connected")
	time.Sleep(2 * time.Second) // for the agent to have seen it twice
	s.open("command")
	command.exits(0)
	time.Sleep(timeToBeIdle)
	expectEqual(t, "what the manager wrote while it was in use", fmt.Sprint(l.managerWrites()[writes:]), "[]")

	s.sh("systemctl stop session")
	expectContains(t, s.awaitPhase(v1alpha1.PhaseExpired).message(), "lifetime.idleTimeout has passed")
}

func (s snapshot) inJobStep() bool {
	return s.Status.Job != nil && s.Status.Job.Steps[0].State == v1alpha1.StepRunning
}
