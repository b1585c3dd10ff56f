package machine

import (
	"bytes"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"

	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/internal/cloudinit"
	"sandbar.dev/sandbar/internal/gz"
	"sandbar.dev/sandbar/internal/problem"
	"sandbar.dev/sandbar/internal/resolve"
)

// maxGrowth is half as much again as the worst case takes, since the collector may lag on a busy machine.
const maxGrowth = 64 << 20

// checkGrowth samples the heap, garbage included, while work runs with the collector set as in the manager.
func checkGrowth(t *testing.T, work func()) {
	t.Helper()
	defer debug.SetGCPercent(debug.SetGCPercent(25))
	sample := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	heap := func() int64 {
		metrics.Read(sample)
		return int64(sample[0].Value.Uint64())
	}
	runtime.GC()
	runtime.GC() // the second empties the pools
	before, peak, done := heap(), int64(0), make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	for running := true; running; peak = max(peak, heap()-before) {
		select {
		case <-done:
			running = false
		case <-time.After(100 * time.Microsecond):
		}
	}
	if t.Logf("the heap grew by %d MiB", peak>>20); peak > maxGrowth {
		t.Errorf("that is over %d MiB", maxGrowth>>20)
	}
}

// heavy is a template, and the values of the keys that every ConfigMap and Secret has.
type heavy struct {
	template v1alpha1.Blueprint
	data     map[string]string
	// want is the reason and a part of the message, and mostGets how many objects may be read to find that out.
	want     string
	mostGets int
}

func configMapKey(name, key string) *v1alpha1.ValueSource {
	return &v1alpha1.ValueSource{ConfigMapKeyRef: &v1alpha1.KeyRef{LocalRef: v1alpha1.LocalRef{Name: name}, Key: key}}
}

func secretKey(name, key string) *v1alpha1.ValueSource {
	return &v1alpha1.ValueSource{SecretKeyRef: configMapKey(name, key).ConfigMapKeyRef}
}

func times[Item any](n int, item func(name string) Item) []Item {
	items := make([]Item, n)
	for i := range items {
		items[i] = item(fmt.Sprint("n", i))
	}
	return items
}

// envSteps gives steps whose variables all hold the key v, of the ConfigMap that object names.
func envSteps(steps, variables int, object func(step, variable string) string) v1alpha1.Blueprint {
	return v1alpha1.Blueprint{Recipe: &v1alpha1.Recipe{Steps: times(steps, func(step string) v1alpha1.Step {
		return v1alpha1.Step{Name: step, Run: "true", Env: times(variables, func(name string) v1alpha1.EnvVar {
			return v1alpha1.EnvVar{Name: name, ValueFrom: configMapKey(object(step, name), "v")}
		})}
	})}}
}

func fileSteps(n int, source *v1alpha1.ValueSource) v1alpha1.Blueprint {
	return v1alpha1.Blueprint{Recipe: &v1alpha1.Recipe{Steps: times(n, func(name string) v1alpha1.Step {
		return v1alpha1.Step{Name: name, File: &v1alpha1.FileStep{Path: "/f", ContentFrom: source}}
	})}}
}

func heavySpecs() map[string]heavy {
	repeat := strings.Repeat
	v := func(text string) map[string]string { return map[string]string{"v": text} }
	same, each := func(_, _ string) string { return "one" }, func(step, variable string) string { return step + variable }
	lines := func(n int, format string) string {
		return strings.Join(times(n, func(name string) string { return fmt.Sprintf(format, name) }), "")
	}
	userData := func(text, want string) heavy {
		document := &v1alpha1.Document{ValueFrom: configMapKey("one", "v")}
		return heavy{v1alpha1.Blueprint{UserData: document}, v(string(gz.Compress([]byte(text)))), want, 1}
	}
	const overRecipe, multipart = "InvalidSpec over the limit of 4 MiB", "MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=b\n\n"

	recipeEnv := envSteps(64, 0, same)
	recipeEnv.Recipe.Env = envSteps(1, 32, same).Recipe.Steps[0].Env
	keys := times(16, func(string) v1alpha1.AuthorizedKey { return v1alpha1.AuthorizedKey("ssh-rsa " + repeat("A", 1000)) })
	oneAccount := v1alpha1.Blueprint{Recipe: &v1alpha1.Recipe{Steps: times(64, func(name string) v1alpha1.Step {
		return v1alpha1.Step{Name: name, User: &v1alpha1.UserStep{Name: "dev", SSHAuthorizedKeys: keys}}
	})}}
	tokens := v1alpha1.Blueprint{Recipe: &v1alpha1.Recipe{Steps: times(64, func(name string) v1alpha1.Step {
		return v1alpha1.Step{Name: name, Git: &v1alpha1.GitStep{URL: "https://git.example", SecretRef: &v1alpha1.LocalRef{Name: "one"}}}
	})}}
	peers := v1alpha1.Blueprint{Network: &v1alpha1.Network{
		AllowTo: []networkingv1.NetworkPolicyEgressRule{{To: make([]networkingv1.NetworkPolicyPeer, maxAppliedValues+1)}},
	}}
	nested := "\n#!/bin/sh\n" + repeat("#", 2000<<10)
	for _, name := range times(6, func(name string) string { return name }) {
		nested = fmt.Sprintf("Content-Type: multipart/mixed; boundary=%[1]s\n\n--%[1]s\n%s\n--%[1]s--\n", name, nested)
	}

	atOnce := envSteps(64, 64, same)
	for i := range atOnce.Recipe.Steps {
		for j := range atOnce.Recipe.Steps[i].Env {
			atOnce.Recipe.Steps[i].Env[j].ValueFrom = configMapKey(fmt.Sprint("n", (i*64+j)%255), "v")
		}
	}
	atOnce.Recipe.Steps[0] = fileSteps(1, secretKey("one", "lines")).Recipe.Steps[0]
	atOnce.UserData = &v1alpha1.Document{ValueFrom: secretKey("one", "yaml")}
	atOnce.NetworkData = atOnce.UserData
	atOnce.Network = &v1alpha1.Network{AllowTo: []networkingv1.NetworkPolicyEgressRule{{To: make([]networkingv1.NetworkPolicyPeer, 35_000)}}}
	dense := "#cloud-config\nversion: 2\na: [" + repeat(`"":b,`, 49_990) + "]\n"

	return map[string]heavy{
		"one value in every variable":       {envSteps(64, 64, same), v(repeat("x", 127<<10)), overRecipe, 1},
		"one value in every file":           {fileSteps(64, configMapKey("one", "v")), v(repeat("x", 1<<20)), overRecipe, 1},
		"one token in every checkout":       {tokens, map[string]string{"token": repeat(" ", 1<<20-1) + "x"}, overRecipe, 1},
		"apostrophes in variables":          {envSteps(1, 3, same), v(repeat("'", 127<<10)), overRecipe, 1},
		"the keys of one account":           {oneAccount, nil, overRecipe, 0},
		"thousands of objects":              {envSteps(64, 64, each), v("x"), "InvalidSpec over the limit of 256", 0},
		"large values":                      {envSteps(64, 4, each), v(repeat("x", 1<<20)), "InvalidSpec limit of 4 MiB in all", 4},
		"large objects":                     {envSteps(64, 4, each), map[string]string{"v": "x", "w": repeat("x", 1<<20)}, "InvalidSpec limit of 32 MiB", 32},
		"many lines to redact":              {fileSteps(1, secretKey("one", "v")), v(lines(100_000, "%s..\n")), "InvalidSpec 16384 different lines", 1},
		"a long line to redact":             {fileSteps(1, secretKey("one", "v")), v(repeat("x", 1<<20)), "InvalidSpec limit of 512 KiB", 1},
		"a template that Open would refuse": {peers, nil, "InvalidSpec 60000 fields", 0},

		"YAML entries":         userData("#cloud-config\na: ["+repeat("a,", 1_000_000)+"]", "InvalidUserData limit of 50000"),
		"YAML lines":           userData("#cloud-config\na: b"+repeat("\n", 2_000_000), "InvalidUserData limit of 50000"),
		"YAML in many parts":   userData(multipart+repeat("--b\n\n#cloud-config\na: ["+repeat("a,", 4000)+"]\n", 250), "InvalidUserData limit of 50000"),
		"empty MIME parts":     userData(multipart+repeat("--b\n\n\n", 16_000), "InvalidUserData more than 256 parts"),
		"MIME headers":         userData("MIME-Version: 1.0\n"+lines(200_000, "%s:\n"), "InvalidUserData limit of 50000"),
		"nested MIME":          userData("MIME-Version: 1.0\n"+nested, "UserDataTooBig the template's userData"),
		"one key many times":   userData("#cloud-config-archive\n- {"+repeat("a,", 40_000)+"}", "InvalidUserData an archive's entry"),
		"an alias of itself":   userData("#cloud-config-archive\n- &a {<<: *a}", "InvalidUserData an archive's entry"),
		"an aliased file name": userData("#cloud-config-archive\n- &a {content: '#!', filename: "+repeat("x", 1<<20)+"}\n"+repeat("- *a\n", 255), "InvalidUserData expands"),
		"a late syntax error":  userData("#cloud-config\na: [\n"+repeat("\"\":b,\n", 49_990)+"}", "InvalidUserData not valid YAML"),
		"other line breaks":    userData("#cloud-config\na:\n"+repeat("#\r\r #\u0085", 200_000), "InvalidUserData limit of 50000"),
		"a tag's prefix":       userData("#cloud-config\n%TAG ! "+repeat("x", 1<<20)+"\n---\n"+repeat("- !a b\n", 200), "InvalidUserData line 2: a %TAG directive"),
		"MIME parameters":      userData("MIME-Version: 1.0\nContent-Type: text/cloud-config"+lines(200_000, ";%s=a")+"\n\na: b", ""),
		"deep YAML":            userData("#cloud-config\na: "+repeat("[", 40_000), "InvalidUserData not valid YAML"),
		"YAML comments":        userData("#cloud-config\na:\n"+repeat("- a #\n\n#\n", 16_000), ""),

		"a variable for every step": {recipeEnv, v(repeat("x", 127<<10)), "", 1},
		"control characters":        {envSteps(1, 32, same), v(repeat("\x01", 127<<10)), "", 1},
		"apostrophes":               {envSteps(1, 3, same), v(repeat("'", 100<<10)), "", 1},
		"binary files":              {fileSteps(4, configMapKey("one", "v")), v(repeat("\x00", 1<<20-2)), "", 1},
		"every limit at once": {atOnce, map[string]string{
			"v": repeat("\x01", 900), "lines": lines(16_384, "%-31s.\n"), "yaml": dense,
		}, "", 256},
	}
}

// live hashes the template, builds a Sandbox of it, edits that and unpacks the script. It counts the objects of one read.
func (h heavy) live() (gets int, err error) {
	template := &v1alpha1.SandboxTemplate{Spec: h.template}
	template.Spec.Machine = &v1alpha1.Machine{Image: "i"}
	read := func(references resolve.References) (resolve.Values, error) {
		gets = 0
		return resolve.Read(references, func(object resolve.Object) (map[string][]byte, error) {
			gets++
			if object.Kind == resolve.KindConfigMap && h.data["lines"] != "" {
				return resolve.ConfigMapData(&corev1.ConfigMap{Data: map[string]string{"v": h.data["v"]}}), nil
			}
			return resolve.ConfigMapData(&corev1.ConfigMap{Data: h.data}), nil
		})
	}
	values, err := read(TemplateReferences(template.Spec))
	if err == nil {
		_, err = TemplateHash(template.Spec, values)
	}
	request := Request{Name: "lab-0", Template: template, Limit: cloudinit.DefaultLimit, Sandbox: &v1alpha1.Sandbox{}}
	request.Sandbox.UID, request.Sandbox.Spec.TemplateRef = "u", &v1alpha1.LocalRef{Name: "base"}
	for _, request.Sandbox.Spec.Revision = range []string{"new", "edited"} {
		if err != nil {
			return gets, err
		}
		var content *Content
		if values, err = read(request.References()); err == nil {
			content, err = request.Build(values)
		}
		if err == nil {
			request.Previous, err = Open(&corev1.Secret{Data: content.Data})
		}
		if err == nil {
			_, err = request.Previous.Script()
		}
	}
	return gets, err
}

func TestHeavySpecsAreBounded(t *testing.T) {
	for name, h := range heavySpecs() {
		t.Run(name, func(t *testing.T) {
			var gets int
			var err error
			checkGrowth(t, func() { gets, err = h.live() })
			found := &problem.Problem{}
			reason, message, _ := strings.Cut(h.want, " ")
			if err != nil && !errors.As(err, &found) || found.Reason != reason || !strings.Contains(found.Message, message) {
				t.Errorf("got %s %v, want %q", found.Reason, err, h.want)
			}
			if gets > h.mostGets {
				t.Errorf("read %d objects, want at most %d", gets, h.mostGets)
			}
		})
	}
}

func BenchmarkHeavySpecs(b *testing.B) {
	for name, h := range heavySpecs() {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				_, _ = h.live()
			}
		})
	}
}

func TestOpenIsBounded(t *testing.T) {
	for name, c := range map[string]struct {
		fields string
		opens  bool
	}{
		"millions of steps":    {`"template": {"recipe": {"steps": [` + strings.Repeat("{},", 5e6) + "{}]}}", false},
		"millions of runs":     {`"runs": [` + strings.Repeat("0,", 5e6) + "0]", false},
		"a long text":          {`"hostname": "` + strings.Repeat("x", maxApplied) + `"`, false},
		"commas in a text":     {`"template": {"recipe": {"script": "\"` + strings.Repeat(",", 1e6) + `"}}`, true},
		"an earlier release's": {`"secrets": [` + strings.Repeat(`"line",`, 300_000) + `"line"]`, true},
	} {
		t.Run(name, func(t *testing.T) {
			secret := &corev1.Secret{Data: map[string][]byte{
				keyUserData: []byte("x"), keyApplied: gz.Compress([]byte(`{"format": 1, ` + c.fields + "}")),
			}}
			checkGrowth(t, func() {
				if _, err := Open(secret); (err == nil) != c.opens {
					t.Errorf("got %v", err)
				}
			})
		})
	}
}

func TestOutlinesOfOneTemplateShareTheirMemory(t *testing.T) {
	outline := func(image string, letter byte) *Applied {
		template := &v1alpha1.Blueprint{Machine: &v1alpha1.Machine{Image: image}, Recipe: &v1alpha1.Recipe{Script: "x"}}
		return Applied{Template: template, Secrets: []string{string(bytes.Repeat([]byte{letter}, 512<<10))}}.Outline()
	}
	var spares []*Applied
	checkGrowth(t, func() { spares = times(200, func(string) *Applied { return outline("a", 'a') }) })
	if slices.ContainsFunc(spares, func(a *Applied) bool { return a.Template.Recipe != nil || a.Secrets[0][0] != 'a' }) ||
		outline("b", 'a').Template.Machine.Image != "b" || outline("a", 'b').Secrets[0][0] != 'b' {
		t.Error("an outline has a recipe, or another's template or lines")
	}
	runtime.KeepAlive(spares)
}
