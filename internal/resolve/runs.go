package resolve

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"k8s.io/utils/ptr"

	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/internal/cloudinit"
	"sandbar.dev/sandbar/internal/problem"
	"sandbar.dev/sandbar/internal/recipe"
	"sandbar.dev/sandbar/internal/redact"
)

const (
	// scriptStep is the name of the step that recipe.script stands for.
	scriptStep = "script"
	// maxLegacyText is the size up to which a value that is not UTF-8 is taken for text in another encoding.
	maxLegacyText = 4 << 10
)

// gitKeys are the keys of a Secret that gitLogin reads.
var gitKeys = []string{"token", "password", "username"}

var readOnlyInBash = []string{"UID", "EUID", "PPID", "SHELLOPTS", "BASHOPTS", "BASH_VERSINFO"}

// HasRecipe reports whether there is any step to run.
func (s Spec) HasRecipe() bool { return hasSteps(s.Recipes[0]) || hasSteps(s.Recipes[1]) }

func hasSteps(r *v1alpha1.Recipe) bool {
	return r != nil && (len(r.Steps) > 0 || r.Script != "" || r.ScriptFrom != nil)
}

// Runs reads the recipes' references. It also returns the lines of every Secret value that they hold, to be redacted.
func (s Spec) Runs(values Values) (runs []recipe.Run, secrets []string, err error) {
	probesUseEnv := slices.ContainsFunc(s.Probes, func(p v1alpha1.Probe) bool { return p.Run != "" })
	if !s.HasRecipe() && !probesUseEnv {
		return nil, nil, nil
	}
	r := reader{values: values, secrets: map[string]bool{}}
	var env []v1alpha1.EnvVar
	for index, source := range s.Recipes {
		if source == nil {
			continue
		}
		field := [...]string{"the template's recipe", "the recipe"}[index]
		env = mergeByName(env, r.env(source.Env, field), func(e v1alpha1.EnvVar) string { return e.Name })
		if hasSteps(source) {
			runs = append(runs, recipe.Run{Index: int32(index), Env: env, Steps: r.steps(source, field)})
		} else if (len(runs) > 0 || probesUseEnv) && len(source.Env) > 0 { // probes have the env of the last run
			runs = append(runs, recipe.Run{Index: int32(index), Env: env})
		}
	}
	if r.err == nil {
		r.limit(recipe.Size(runs))
	}
	if r.err != nil {
		return nil, nil, r.err
	}
	return runs, slices.Sorted(maps.Keys(r.secrets)), nil
}

// reader keeps the first error, so that the walk over a recipe reads straight through. After one it copies no value.
type reader struct {
	values  Values
	secrets map[string]bool
	// referenced says whether any value was read, copied counts their bytes, and hidden those of secrets.
	referenced     bool
	copied, hidden int
	err            error
}

func (r *reader) fail(err error) { r.err = cmp.Or(r.err, err) }

func (r *reader) limit(size int) {
	if size > maxRecipes {
		r.fail(invalidValue(r.referenced, "the recipe, with its template's and with each value counted wherever it is used, is over the limit of %d MiB: "+
			"set a variable that many steps need in recipe.env, and download large files with file.url", maxRecipes>>20))
	}
}

func (r *reader) text(data []byte) string {
	r.referenced = true
	r.copied += len(data)
	if r.limit(r.copied); r.err != nil {
		return ""
	}
	return string(data)
}

func (r *reader) read(source *v1alpha1.ValueSource, user string) string {
	data, err := r.values.read(source, user)
	r.fail(err)
	text := r.text(data)
	if fromSecret(source) {
		r.hide(text)
	}
	return text
}

func (r *reader) hide(secret string) {
	ends := func(c rune) bool {
		return c == '\n' || c == '\r' || c == 0 || c == utf8.RuneError && len(secret) <= maxLegacyText
	}
	for line := range strings.FieldsFuncSeq(secret, ends) {
		// The guest compares without control characters, of which a binary value has many.
		line = strings.TrimSpace(line)
		if len(strings.Join(strings.FieldsFunc(line, unicode.IsControl), "")) < redact.MinLength || !utf8.ValidString(line) || r.secrets[line] {
			continue
		}
		r.secrets[strings.Clone(line)] = true // or it would keep the whole value in memory
		if r.hidden += len(line); r.hidden > maxSecretBytes || len(r.secrets) > maxSecretLines {
			r.fail(invalidValue(true, "the Secret values that the recipe uses are over the limit of %d KiB or %d different lines, "+
				"each of which has to be redacted: move what is not secret to a ConfigMap", maxSecretBytes>>10, maxSecretLines))
			return
		}
	}
}

func (r *reader) env(env []v1alpha1.EnvVar, owner string) []v1alpha1.EnvVar {
	var literal []v1alpha1.EnvVar
	for _, variable := range env {
		user := fmt.Sprintf("env %s of %s", variable.Name, owner)
		if variable.ValueFrom != nil {
			variable.Value = r.read(variable.ValueFrom, user)
		}
		if strings.ContainsRune(variable.Value, 0) || len(variable.Value) > maxEnvValue {
			r.fail(invalidValue(variable.ValueFrom != nil,
				"%s has a NUL byte or is over %d KiB, which no variable can hold: use a file step", user, maxEnvValue>>10))
		}
		if slices.Contains(readOnlyInBash, variable.Name) {
			r.fail(invalid("%s cannot be set, because bash keeps that name for itself: use another", user))
		}
		literal = append(literal, v1alpha1.EnvVar{Name: variable.Name, Value: variable.Value})
	}
	return literal
}

func (r *reader) steps(source *v1alpha1.Recipe, field string) []recipe.Step {
	steps := source.Steps
	if len(steps) == 0 {
		script := source.Script
		if source.ScriptFrom != nil {
			script = r.read(source.ScriptFrom, "scriptFrom of "+field)
		}
		if script == "" {
			r.fail(invalidValue(true, "the value that scriptFrom of %s names is empty: put the script in it", field))
		}
		steps = []v1alpha1.Step{{Name: scriptStep, Run: script}}
	}
	resolved := make([]recipe.Step, len(steps))
	for i := range steps {
		user := fmt.Sprintf("step %q of %s", steps[i].Name, field)
		resolved[i] = r.step(*steps[i].DeepCopy(), user)
		r.fail(validateStep(resolved[i], steps[:i], user, source.ScriptFrom != nil))
	}
	return resolved
}

func (r *reader) step(source v1alpha1.Step, user string) recipe.Step {
	step := recipe.Step{Step: source}
	step.Env = r.env(step.Env, user)
	if step.Run != "" {
		step.Run = cmp.Or(cleanScript(step.Run), "\n") // a blank script is still a run step
	}
	step.Unless = cleanScript(step.Unless)
	if step.Service != nil {
		step.Service.Command = cleanScript(step.Service.Command)
	}
	if file := step.File; file != nil && file.ContentFrom != nil {
		if fromSecret(file.ContentFrom) {
			file.Mode = cmp.Or(file.Mode, "0600")
		}
		file.Content, file.ContentFrom = ptr.To(r.read(file.ContentFrom, user)), nil
	}
	if step.Git != nil && step.Git.SecretRef != nil {
		step.GitUsername, step.GitPassword = r.gitLogin(step.Git, user)
	}
	return step
}

func cleanScript(script string) string { return string(cloudinit.CleanScript([]byte(script))) }

func (r *reader) gitLogin(git *v1alpha1.GitStep, user string) (username, password string) {
	if !strings.HasPrefix(git.URL, "https://") && !strings.HasPrefix(git.URL, "http://") {
		r.fail(invalid("%s has a secretRef, which needs an https:// or http:// url; for ssh, write the key with a file step", user))
	}
	data, err := r.values.object(Object{KindSecret, git.SecretRef.Name}, user)
	r.fail(err)
	// A token that was saved from a file ends with a line break.
	password = strings.TrimSpace(cleanScript(cmp.Or(r.text(data["token"]), r.text(data["password"]))))
	username = strings.TrimSpace(cleanScript(r.text(data["username"])))
	switch {
	case password == "":
		r.fail(problem.Waiting.New(v1alpha1.ReasonReferenceNotFound, "Secret %q has no key token or password, which %s needs", git.SecretRef.Name, user))
	case strings.ContainsAny(username+password, "\r\n\x00"):
		r.fail(invalidValue(true, "the login in Secret %q, which %s uses, is more than one line", git.SecretRef.Name, user))
	}
	r.hide(password)
	return username, password
}

func validateStep(step recipe.Step, earlier []v1alpha1.Step, user string, referenced bool) error {
	for _, watched := range value(step.Watch) {
		if !slices.ContainsFunc(earlier, func(s v1alpha1.Step) bool { return s.Name == watched }) {
			return invalid("%s watches %q, which does not come before it: move that step up", user, watched)
		}
	}
	if len(step.Run) > maxScript {
		return invalidValue(referenced, "the script of %s is %d KiB, over the limit of %d KiB: write it with a file step",
			user, len(step.Run)>>10, maxScript>>10)
	}
	file, account, git := value(step.File), value(step.User), value(step.Git)
	if file.State == v1alpha1.FileAbsent && path.Clean(string(file.Path)) == "/" {
		return invalid("%s would remove the whole root: name a path below /", user)
	}
	texts := []string{
		step.Message, step.Run, step.Unless, string(step.Creates), string(step.WorkingDir), value(step.Service).Command,
		string(file.Path), file.URL, file.Link, string(account.Home), string(account.Shell), git.URL, git.Ref, string(git.Path),
	}
	if slices.ContainsFunc(texts, func(text string) bool { return strings.ContainsRune(text, 0) }) {
		return invalidValue(referenced, "%s has a NUL byte, which only a file's content may hold: remove it", user)
	}
	return nil
}
