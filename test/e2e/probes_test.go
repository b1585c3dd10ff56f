package e2e

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"sandbar.dev/sandbar/api/v1alpha1"
)

// awaitEndpoint goes by the selector, as the EndpointSlice controller does.
func (s *sandbox) awaitEndpoint(want bool) {
	s.t.Helper()
	eventually(s.t, fmt.Sprint("an endpoint: ", want), func() error {
		var service corev1.Service
		var pods corev1.PodList
		s.lab.get(s.name, &service)
		s.lab.list(&pods)
		if selected := labels.SelectorFromSet(service.Spec.Selector).Matches(labels.Set(pods.Items[0].Labels)); selected != want {
			return fmt.Errorf("the selector is %v", service.Spec.Selector)
		}
		return nil
	})
}

func TestProbesKeepReadyTrue(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	const token = "a-token-of-some-length"
	l.storeSecret("token", "v", token)
	s := l.create("web", `
		network: {ports: [{name: http, port: 8080}]}
		recipe:
		  env: [{name: TOKEN, valueFrom: {secretKeyRef: {name: token, key: v}}}]
		  steps:
		  - name: unit
		    file: {path: /etc/systemd/system/web.service, content: "[Service]\nExecStart=python3 -m http.server 8080\n"}
		  - {name: start, message: starting the server, run: "`+noted("start")+`; echo $TOKEN; systemctl start web"}
		readiness:
		  probes:
		  - {name: page, httpGet: {port: 8080, path: /etc/hostname}, period: 1s, timeout: 1m, failureThreshold: 2}
		  - {name: port, tcpSocket: {port: 8080}, period: 1s, timeout: 1m, failureThreshold: 1000}
		  - {name: unit, service: {name: web}, timeout: 1m, failureThreshold: 1000}`)
	if seen := s.expectReady(); seen.mentions("starting") || !seen.mentions("probes pass") {
		t.Errorf("Ready says %q", seen.message())
	}
	s.awaitEndpoint(true)

	t.Log("the service is killed, and comes back")
	s.sh("systemctl kill --signal=KILL web")
	s.awaitReason(v1alpha1.ReasonProbeFailed, `probe "page"`, "connection refused")
	s.awaitEndpoint(false)
	s.sh("systemctl start web")
	s.awaitReady()
	s.awaitEndpoint(true)

	t.Log("a probe is edited, which has the recipe's env and reruns no step")
	mark := s.mark()
	s.patch(`readiness: {probes: [{name: login, run: "test -e /var/tmp/gate-login || { echo no $TOKEN; exit 3; }", period: 1s, timeout: 1m}]}`)
	s.awaitReason(v1alpha1.ReasonProbeFailed, `probe "login" failed with exit code 3`, "no [redacted]")
	s.neverForEditsSince(mark, "Ready", snapshot.ready)
	s.patch("network: {publishNotReadyAddresses: true}")
	s.awaitEndpoint(true)
	s.open("login")
	s.awaitReady()

	t.Log("the agent is given the probe again after a reboot")
	s.sh("rm /var/tmp/gate-login")
	s.reboot()
	s.awaitReason(v1alpha1.ReasonProbeFailed, `probe "login"`)
	s.open("login")
	s.awaitReady()
	s.expectTrace("start")
	s.never("Stalled", snapshot.stalled)

	user := newPluginUser(l)
	if plain, redacted := user.run("logs", s.name), user.run("logs", s.name, "--redact"); !strings.Contains(plain, token) ||
		strings.ReplaceAll(plain, token, "[redacted]") != redacted {
		t.Errorf("the log is\n%s\nand with --redact\n%s", plain, redacted)
	}

	s.patch("readiness: {unreachableAfter: 5s}")
	s.awaitReady()
	check(t, s.instance().Freeze())
	seen := s.awaitPhase(v1alpha1.PhaseWaitingForAgent)
	s.expectCondition(seen, v1alpha1.ConditionAgentConnected, metav1.ConditionFalse, "AgentUnreachable")
	check(t, s.instance().Thaw())
}
