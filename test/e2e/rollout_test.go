package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/resourceversion"

	"sandbar.dev/sandbar/hack/cluster"
	"sandbar.dev/sandbar/hack/simulated"
)

const chartedTemplate = `apiVersion: sandbar.dev/v1alpha1
kind: SandboxTemplate
metadata: {name: lab}
spec:
  machine: {image: "` + cluster.Debian13 + `"}
  updates: {sources: Follow}
  recipe: {steps: [{name: build, run: "make {{ .Values.target }}"}]}
`

// The cluster is this test's own, since its operator is down at first and is then killed.
func TestARolloutAsDeploymentToolsSeeIt(t *testing.T) {
	t.Parallel()
	c := ownCluster(t, cluster.Options{Guest: simulated.Kind, NoManager: true})
	l, p := newLabOn(t, c, simulated.Kind), newPipeline(t, c, patchArgoCD(t, c), "SandboxTemplate", chartedTemplate)
	p.object.SetNamespace(l.namespace)
	c.Simulated.Decide(l.namespace, func(d simulated.Delivery) simulated.Outcome {
		if strings.Contains(string(d.Script), "make bad") {
			return simulated.Outcome{Error: "no rule to make target"}
		}
		return simulated.Outcome{After: 500 * time.Millisecond}
	})
	startManager := func() {
		_, err := c.StartManager(t.Context(), cluster.ManagerOptions{})
		check(t, err)
	}

	t.Log("with no follower and no operator, every tool that needs no condition passes")
	p.deploy(t, "install", "--set=target=first")
	for _, tool := range []string{"Helm", "kstatus", "Flux", "Argo CD"} {
		p.await(t, tool+" to return", func() bool { return len(p.verdicts[tool]) > 0 })
		check(t, <-p.verdicts[tool])
	}
	p.endWaits()

	startManager()
	var fleet []*sandbox
	for i := range 20 {
		fleet = append(fleet, l.post(fmt.Sprintf("web-%02d", i), "templateRef: {name: lab}"))
	}
	user := newPluginUser(l)
	user.run("wait", "--all")
	p.await(t, "the template's status", func() bool { return p.reason() == "Ready" })

	t.Log("a bad edit breaks one")
	since := p.object.GetResourceVersion()
	p.deploy(t, "upgrade", "--set=target=bad")
	p.expectFailure(t, "no rule to make target")
	expectContains(t, user.plugin("wait", "template/lab").start().exits(1).stderr.String(), `Sandbox "web-00"`, "no rule to make target", "logs")
	expectEqual(t, "the most that were not Ready", mostUnready(t, fleet, since), 1)
	expectContains(t, l.kubectl("get", "sandbox", "web-19"), "OUTDATED", "RESTARTREQUIRED")
	expectEqual(t, "its column", l.kubectl("get", "sandbox", "web-19", `--output=jsonpath={.status.conditions[?(@.type=="Outdated")].status}`), "True")

	t.Log("a revert heals it, and no tool sees the old failure")
	p.deploy(t, "upgrade", "--set=target=first")
	p.expectPass(t, "Ready")
	fleet[0].expectReady()
	expectEqual(t, "the most that were not Ready", mostUnready(t, fleet, since), 1)

	t.Log("a good edit reaches all, across kills and a further edit")
	l.kubectl("patch", "sandboxtemplate", "lab", "--type=merge", `--patch=spec: {recipe: {steps: [{name: build, run: make second}]}}`)
	progress := user.plugin("wait", "template/lab").start()
	fleet[3].await("updating", snapshot.notReady)
	c.Manager().Kill()
	l.kubectl("patch", "sandboxtemplate", "lab", "--type=merge", `--patch=spec: {recipe: {steps: [{name: last, run: make third}]}}`)
	startManager()
	fleet[12].await("on the last edit", func(seen snapshot) bool { return strings.HasPrefix(seen.steps(), "last=") })
	c.Manager().Kill()
	startManager()
	expectContains(t, progress.exits(0).stdout.String(), "of 20 followers are updated; updating: web-", "20 of 20 followers are updated")
	for _, s := range fleet {
		seen := s.now()
		expectEqual(t, s.name, fmt.Sprint(seen.ready(), seen.is("Outdated"), " ", seen.steps()), "true false last=Succeeded")
	}
	if most := mostUnready(t, fleet, since); most < 2 || most > 5 {
		t.Errorf("up to %d were updating at once, want from 2 to 5", most)
	}
}

// mostUnready replays every status after a resourceVersion, in the order in which they were written.
func mostUnready(t *testing.T, fleet []*sandbox, since string) (most int) {
	order := func(a, b string) int {
		order, err := resourceversion.CompareResourceVersion(a, b)
		check(t, err)
		return order
	}
	var all []snapshot
	for _, s := range fleet {
		all = append(all, s.history()...)
	}
	slices.SortFunc(all, func(a, b snapshot) int { return order(a.ResourceVersion, b.ResourceVersion) })
	unready := map[string]bool{}
	for _, seen := range all {
		if unready[seen.Name] = true; seen.ready() {
			delete(unready, seen.Name)
		}
		if order(seen.ResourceVersion, since) > 0 {
			most = max(most, len(unready))
		}
	}
	return most
}
