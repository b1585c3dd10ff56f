package e2e

import (
	"context"
	"encoding/json"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/yaml"

	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/hack/cluster"
)

var pipelineFileHeading = regexp.MustCompile(`^# (\S+)\n`)

// ciTemplate holds the repository too, since guests have no route out. Its branches stand for commits.
const ciTemplate = `
	apiVersion: sandbar.dev/v1alpha1
	kind: SandboxTemplate
	metadata: {name: ci}
	spec:
	  machine: {image: "` + cluster.Debian13 + `"}
	  recipe:
	    steps:
	    - {name: tools, packages: [git]}
	    - name: repository
	      run: |
	        git init -q -b good /srv/app && cd /srv/app
	        git config user.name Test && git config user.email test@example.com
	        echo 'echo coverage=81 >>"$SANDBAR_OUTPUT"' >test.sh
	        git add test.sh && git commit -qm Pass && git checkout -qb bad
	        echo 'echo 2 tests failed; exit 7' >>test.sh
	        git commit -qam Fail`

// ciRunner has the files of docs/jobs.md in a checkout, and the rights of its Role.
type ciRunner struct {
	*lab
	dir, kubeconfig string
	files           map[string]string
}

func newCIRunner(l *lab) ciRunner {
	page, err := os.ReadFile("../../docs/jobs.md")
	check(l.t, err)
	r := ciRunner{lab: l, dir: l.t.TempDir(), files: map[string]string{}}
	for _, block := range fencedBlock.FindAllStringSubmatch(string(page), -1) {
		if name := pipelineFileHeading.FindStringSubmatch(block[2]); name != nil {
			r.files[name[1]] = strings.Replace(block[2], "https://example.com/team/app.git", "file:///srv/app", 1)
			check(l.t, os.MkdirAll(filepath.Join(r.dir, filepath.Dir(name[1])), 0o700))
			check(l.t, os.WriteFile(filepath.Join(r.dir, name[1]), []byte(r.files[name[1]]), 0o600))
		}
	}
	r.grant("ci/role.yaml", "create")
	account, err := l.cluster.ServiceAccountConfig(l.t.Context(), l.namespace, "ci")
	check(l.t, err)
	config, err := clientcmd.LoadFromFile(l.cluster.Kubeconfig)
	check(l.t, err)
	current := config.Contexts[config.CurrentContext]
	current.Namespace, config.AuthInfos[current.AuthInfo].Token = l.namespace, account.BearerToken
	text, err := clientcmd.Write(*config)
	check(l.t, err)
	r.kubeconfig = string(text)
	return r
}

// grant applies a Role, and waits until one of its verbs on Sandboxes is allowed.
func (r ciRunner) grant(file, verb string) {
	r.apply(r.files[file])
	eventually(r.t, file+" to hold", func() error {
		_, err := r.tryKubectl("", "auth", "can-i", verb, "sandboxes", "--as="+r.user())
		return err
	})
}

func (r ciRunner) user() string { return "system:serviceaccount:" + r.namespace + ":ci" }

func (r ciRunner) kubeconfigFile() string {
	file := filepath.Join(r.t.TempDir(), "kubeconfig")
	check(r.t, os.WriteFile(file, []byte(r.kubeconfig), 0o600))
	return file
}

// ciRun is one run of a pipeline, as its service would make it.
type ciRun struct {
	steps []ciStep
	env   map[string]string
	// outputs is the file from which the service takes them.
	outputs string
}

type ciStep struct {
	Run, If string
	Env     map[string]string
}

const ifAlways = "always()"

func (r ciRunner) onGitHub(id, commit string) ciRun {
	secret, err := json.Marshal(r.kubeconfig)
	check(r.t, err)
	text := strings.NewReplacer("${{ github.run_id }}", id, "${{ github.run_attempt }}", "1", "${{ secrets.KUBECONFIG }}", string(secret)).
		Replace(r.files[".github/workflows/test.yaml"])
	var workflow struct {
		Jobs map[string]struct {
			Env   map[string]string
			Steps []ciStep
		}
	}
	check(r.t, yaml.Unmarshal([]byte(text), &workflow))
	job := workflow.Jobs["test"]
	temp := r.t.TempDir()
	maps.Copy(job.Env, map[string]string{"GITHUB_SHA": commit, "GITHUB_OUTPUT": "output-" + id, "GITHUB_ENV": filepath.Join(temp, "env"), "RUNNER_TEMP": temp})
	return ciRun{job.Steps, job.Env, job.Env["GITHUB_OUTPUT"]}
}

func (r ciRunner) onGitLab(id, commit string) ciRun {
	var jobs map[string]struct {
		Variables   map[string]string
		Script      []string
		AfterScript []string `json:"after_script"`
		Artifacts   struct{ Reports struct{ Dotenv string } }
	}
	check(r.t, yaml.Unmarshal([]byte(strings.ReplaceAll(r.files[".gitlab-ci.yml"], "$CI_JOB_ID", id)), &jobs))
	job := jobs["test"]
	job.Variables["CI_COMMIT_SHA"], job.Variables["KUBECONFIG"] = commit, r.kubeconfigFile()
	steps := []ciStep{{Run: strings.Join(job.Script, "\n")}, {Run: strings.Join(job.AfterScript, "\n"), If: ifAlways}}
	return ciRun{steps, job.Variables, job.Artifacts.Reports.Dotenv}
}

// run returns the log and the code of the first step that failed. The end of ctx cancels the pipeline.
func (r ciRunner) run(ctx context.Context, p ciRun) (log string, code int) {
	for _, step := range p.steps {
		if step.If == ifAlways {
			ctx = r.t.Context()
		} else if step.Run == "" || code != 0 {
			continue
		}
		limited, cancel := context.WithTimeout(ctx, *patience)
		cmd := exec.CommandContext(limited, "bash", "-ec", step.Run)
		cmd.Dir, cmd.Env, cmd.SysProcAttr = r.dir, append(r.cluster.Env(), "KUBECONFIG=not-the-administrators"), &syscall.SysProcAttr{Setpgid: true}
		cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
		for _, env := range []map[string]string{p.env, step.Env} {
			for name, value := range env {
				cmd.Env = append(cmd.Env, name+"="+value)
			}
		}
		exported, _ := os.ReadFile(p.env["GITHUB_ENV"]) // there is none until a step writes it
		cmd.Env = append(cmd.Env, strings.FieldsFunc(string(exported), func(c rune) bool { return c == '\n' })...)
		printed, _ := cmd.CombinedOutput() // the code says how it ended, and is -1 if it was killed
		cancel()
		if log += string(printed); code == 0 {
			code = cmd.ProcessState.ExitCode()
		}
	}
	return log, code
}

// expectEnd runs a pipeline, which must leave no Sandbox behind.
func (r ciRunner) expectEnd(ctx context.Context, p ciRun, exitCode int) string {
	r.t.Helper()
	log, code := r.run(ctx, p)
	if code != exitCode {
		r.t.Fatalf("the pipeline exited with %d, want %d:\n%s", code, exitCode, log)
	}
	expectContains(r.t, log, "deleted")
	var left v1alpha1.SandboxList
	r.list(&left)
	expectEqual(r.t, "the Sandboxes that are left", len(left.Items), 0)
	return log
}

// expectVerdict runs a pipeline to its end, in a guest.
func (r ciRunner) expectVerdict(p ciRun, exitCode int) string {
	r.t.Helper()
	r.sandbox(p.env["SANDBOX"]).awaitTurn()
	log := r.expectEnd(r.t.Context(), p, exitCode)
	outputs, err := os.ReadFile(filepath.Join(r.dir, p.outputs))
	check(r.t, err)
	expectEqual(r.t, "the outputs", string(outputs), "coverage=81\n")
	return log
}

// expectCancelled kills a pipeline once it has made its Sandbox.
func (r ciRunner) expectCancelled(p ciRun) {
	r.t.Helper()
	ctx, cancel := context.WithCancel(r.t.Context())
	defer cancel()
	name := p.env["SANDBOX"]
	go func() {
		defer cancel()
		for ctx.Err() == nil && len(r.recorder.of(name)) == 0 {
			time.Sleep(50 * time.Millisecond)
		}
	}()
	r.expectEnd(ctx, p, -1)
	lifetime := r.recorder.of(name)[0].Spec.Lifetime
	expectEqual(r.t, "whether a killed runner's Sandbox would be deleted", lifetime.TTL != "" && lifetime.OnExpiry == "Delete", true)
}

// rightsAsked is what the audit log shows the account to have asked for, granted or not.
func (r ciRunner) rightsAsked() []string {
	log, err := os.ReadFile(filepath.Join(r.cluster.Dir, "audit.log"))
	check(r.t, err)
	asked := map[string]bool{}
	for line := range strings.Lines(string(log)) {
		if !strings.Contains(line, `"username":"`+r.user()+`"`) || !strings.HasSuffix(line, "\n") {
			continue
		}
		var event struct {
			Verb      string
			ObjectRef *struct{ APIGroup, Resource, Subresource string }
		}
		check(r.t, json.Unmarshal([]byte(line), &event))
		if object := event.ObjectRef; object != nil { // discovery needs no Role
			asked[event.Verb+" "+path.Join(object.APIGroup, object.Resource, object.Subresource)] = true
		}
	}
	return slices.Sorted(maps.Keys(asked))
}

func (r ciRunner) rightsGranted() (granted []string) {
	var role rbacv1.Role
	r.get("ci", &role)
	for _, rule := range role.Rules {
		for _, group := range rule.APIGroups {
			for _, resource := range rule.Resources {
				for _, verb := range rule.Verbs {
					granted = append(granted, verb+" "+path.Join(group, resource))
				}
			}
		}
	}
	slices.Sort(granted)
	return granted
}

func TestTheManualsPipelinesUnderTheirRole(t *testing.T) {
	t.Parallel()
	r := newCIRunner(newLab(t))

	// The template does not exist yet, so these boot nothing.
	r.expectCancelled(r.onGitHub("1", "good"))
	r.expectCancelled(r.onGitLab("2", "good"))

	r.apply(ciTemplate)
	r.expectVerdict(r.onGitHub("3", "good"), 0)
	expectContains(t, r.expectVerdict(r.onGitLab("4", "bad"), 7), `step "test" failed with exit code 7`, "2 tests failed")

	expectEqual(t, "the rights that the pipelines asked for", strings.Join(r.rightsAsked(), ", "), strings.Join(r.rightsGranted(), ", "))

	r.grant("ci/role-for-run.yaml", "patch")
	check(t, buildPlugin())
	check(t, os.Mkdir(filepath.Join(r.dir, "src"), 0o700))
	check(t, os.WriteFile(filepath.Join(r.dir, "src/test.sh"), []byte("mkdir out; echo '<failure/>' >out/report.xml; exit 3\n"), 0o600))
	log := r.expectEnd(t.Context(), ciRun{steps: []ciStep{{Run: "sh ci/run-local.sh"}}, env: map[string]string{"KUBECONFIG": r.kubeconfigFile()}}, 3)
	expectEqual(t, "whether run warned in:\n"+log, strings.Contains(log, "warning"), false)
	report, err := os.ReadFile(filepath.Join(r.dir, "report.xml"))
	check(t, err)
	expectEqual(t, "the report that run fetched", string(report), "<failure/>\n")
}
