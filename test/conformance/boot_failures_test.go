package conformance

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"sandbar.dev/sandbar/agent"
	"sandbar.dev/sandbar/hack/guests"
	"sandbar.dev/sandbar/hack/setup"
	"sandbar.dev/sandbar/internal/agentd"
	"sandbar.dev/sandbar/internal/cloudinit"
	"sandbar.dev/sandbar/internal/recipe"
)

var pythonRepr = regexp.MustCompile(`\w+Error\(|Traceback|object at 0x|\\n|Runparts|<class|'b'`)

// expectFailures compares what the agent makes of this boot with patterns, one for each failure.
func (g guest) expectFailures(patterns ...string) agent.CloudInit {
	g.t.Helper()
	state := agentd.NewHost(g.root()).Observe().CloudInit
	var texts []string
	for _, f := range state.Failures {
		texts = append(texts, fmt.Sprintf("%s | %s | %s", f.Summary, f.Cause, f.Output))
	}
	all := strings.Join(texts, "\n\n")
	if g.t.Log(all, state.Warnings); !state.Done || len(texts) != len(patterns) || pythonRepr.MatchString(all) {
		g.t.Errorf("done is %v, with these failures; want %d, in plain words:\n%s", state.Done, len(patterns), all)
	}
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(all) {
			g.t.Errorf("no failure matches %s:\n%s", pattern, all)
		}
	}
	return state
}

// The parts come by #include, which no check made before the boot can see into.
func TestADroppedPartFailsAndNoRecipeRuns(t *testing.T) {
	t.Parallel()
	parts := map[string]string{
		"undefined": "## template: jinja\n#cloud-config\nruncmd: [\"echo {{ ds.meta_data.placement.zone }}\"]\n",
		"merger":    "#cloud-config\nmerge_how: lists(append)+dict(no_replace,recurse_list)\nruncmd: [touch /done]\n",
		"yaml":      "#cloud-config\nruncmd: [unclosed\n",
		"header":    "# cloud-config\nruncmd: [touch /done]\n",
		"list":      "## template: jinja\n#cloud-config\n- a\n",
		"hook":      "#cloud-boothook\n#!/bin/sh\necho no such thing >&2; rm /var/log/cloud-init.log; exit 3\n",
	}
	include, files := "#include\n", map[string]guests.File{}
	for name, text := range parts {
		include, files["/srv/"+name] = include+"file:///srv/"+name+"\n", guests.File{Data: []byte(text)}
	}
	onEachRelease(t, func(t *testing.T, release setup.Release) {
		g := bootWith(t, release, cloudinit.Input{UserData: []byte(include), Script: noteInOrder(t)}, guests.ContainerConfig{Files: files})
		g.await(1).failed("cloud-init dropped a part")
		g.expect("cat /order 2>/dev/null || :", "")
		g.expectFailures(`dropped the part .*jinja.*placement`, `dropped the part .*lists`, `dropped the part .*not valid YAML`,
			`dropped .*Unhandled`, `dropped .*allows dict root`, `the boothook in the part .* exit code 3 (?s:.*)no such thing`)
	})
}

func TestAFailureInUserDataReadsLikeAStepsFailure(t *testing.T) {
	t.Parallel()
	onEachRelease(t, func(t *testing.T, release setup.Release) {
		g := bootWith(t, release, cloudinit.Input{TemplateUserData: []byte("#!/bin/nope\n"), UserData: []byte(`#cloud-config
packages: [nosuchpkg]
bootcmd: [echo no such disk, exit 5]
write_files: [{path: /a, owner: nobody-yet}]
runcmd: [echo starting, "bash -ec 'frobnicate --all'"]
`)}, guests.ContainerConfig{})
		g.expectFailures(`module bootcmd failed with exit code 5 .*no such disk`, `module write.files failed .*nobody-yet`,
			`script .* could not be started`, `module package.*failed(?s:.*)nosuchpkg`,
			`script "runcmd" .* exit code 127 .*starting\n.*frobnicate: command not found(\n\n|$)`)
	})
}

// power_state and what is only suspect share a boot, since neither is a failure.
func TestTheRecipeStartsAfterTheRebootOfPowerState(t *testing.T) {
	t.Parallel()
	onEachRelease(t, func(t *testing.T, release setup.Release) {
		g := bootWith(t, release, cloudinit.Input{
			UserData: mimeOf("\n#cloud-config\nbootcmd: [echo boot >>/order]\nruncmd: [rm /var/log/*.log]\npower_state: {mode: reboot, condition: sleep 2}\n",
				"\n## template: jinja\n#!/bin/sh\necho {{ v1.zone_name }}\n"),
			Script: recipe.Render(delivery(t, 1, `[{name: work, run: "echo recipe >>/order"}]`)),
		}, guests.ContainerConfig{})
		g.await(1).ready("work")
		g.expectWords("cat /order", "boot boot recipe")
		if warnings := g.expectFailures().Warnings; !strings.Contains(fmt.Sprint(warnings), "zone_name") {
			t.Errorf("the warnings are %q", warnings)
		}
	})
}
