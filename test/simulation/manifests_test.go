package simulation

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/intstr"

	"sandbar.dev/sandbar/api/v1alpha1"
)

// tokenName is that of the Secret that every template reads.
const tokenName = "token"

// templateManifest is a template whose texts hold words.
type templateManifest struct {
	recipe, image  string
	updates        v1alpha1.Updates
	maxUnavailable int32
}

func keyOf(name string) *v1alpha1.KeyRef {
	return &v1alpha1.KeyRef{LocalRef: v1alpha1.LocalRef{Name: name}, Key: "key"}
}

func (w *world) putTemplate(name string, m templateManifest) {
	spec := v1alpha1.Blueprint{
		Machine: &v1alpha1.Machine{Image: word("image", cmp.Or(m.image, "1"))}, Updates: &m.updates, Readiness: &v1alpha1.Readiness{Timeout: "2m"},
		Recipe: &v1alpha1.Recipe{
			Env:   []v1alpha1.EnvVar{{Name: "TOKEN", ValueFrom: &v1alpha1.ValueSource{SecretKeyRef: keyOf(tokenName)}}},
			Steps: []v1alpha1.Step{{Name: "base", Run: "echo " + word("recipe", m.recipe)}},
		},
	}
	if isUnbuildable(m.recipe) {
		spec.Recipe.Env = append(spec.Recipe.Env, v1alpha1.EnvVar{Name: "MORE", ValueFrom: &v1alpha1.ValueSource{ConfigMapKeyRef: keyOf("absent")}})
	}
	if m.maxUnavailable > 0 {
		spec.Rollout = &v1alpha1.Rollout{MaxUnavailable: new(intstr.FromInt32(m.maxUnavailable))}
	}
	w.put(&v1alpha1.SandboxTemplate{ObjectMeta: named(name), Spec: spec})
}

func (w *world) putToken(version string) {
	w.put(&corev1.Secret{ObjectMeta: named(tokenName), Data: map[string][]byte{"key": []byte(word("token", version))}})
}

func (w *world) putValue(sandbox, version string) {
	w.put(&corev1.ConfigMap{ObjectMeta: named(sandbox), Data: map[string]string{"key": word("value", version)}})
}

// token and value return what those sources hold, or "" when they are missing.
func (w *world) token() string {
	if secret := get[corev1.Secret](w.api.store, tokenName); secret != nil {
		return wordsIn(secret.Data["key"]).token
	}
	return ""
}

func (w *world) value(sandbox string) string {
	return wordsOf(get[corev1.ConfigMap](w.api.store, sandbox)).value
}

// sandboxManifest is a Sandbox whose texts hold words. It reads the ConfigMap of its name.
type sandboxManifest struct {
	template, revision, job, image, claim string
	updates                               v1alpha1.Updates
	dependsOn                             []string
	persistent, stopped                   bool
}

// trySandbox applies a Sandbox, and returns the API server's refusal.
func (w *world) trySandbox(name string, m sandboxManifest) error {
	spec := v1alpha1.SandboxSpec{TemplateRef: &v1alpha1.LocalRef{Name: cmp.Or(m.template, "base")}, Revision: m.revision, Blueprint: v1alpha1.Blueprint{
		Updates: &m.updates, Network: &v1alpha1.Network{Ports: []v1alpha1.Port{{Name: "http", Port: 80}}},
		Recipe: &v1alpha1.Recipe{
			Env:   []v1alpha1.EnvVar{{Name: "VALUE", ValueFrom: &v1alpha1.ValueSource{ConfigMapKeyRef: keyOf(name)}}},
			Steps: []v1alpha1.Step{{Name: "job", Run: "echo " + word("job", cmp.Or(m.job, "1"))}},
		},
	}}
	if m.image != "" || m.claim != "" || m.persistent {
		spec.Machine = &v1alpha1.Machine{}
	}
	if m.image != "" {
		spec.Machine.Image = word("image", m.image)
	}
	if m.claim != "" {
		spec.Machine.Volumes = []v1alpha1.Volume{{Name: "data", MountPath: "/data", ClaimName: m.claim}}
	}
	if m.persistent {
		spec.Machine.Disk = &v1alpha1.Disk{Size: resource.MustParse("8Gi")}
	}
	if m.stopped {
		spec.PowerState = v1alpha1.PowerStopped
	}
	for _, dependency := range m.dependsOn {
		spec.DependsOn = append(spec.DependsOn, v1alpha1.LocalRef{Name: dependency})
	}
	return w.tryPut(&v1alpha1.Sandbox{ObjectMeta: named(name), Spec: spec})
}
