package cli

import (
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"sandbar.dev/sandbar/api/v1alpha1"
)

// object is a Sandbox, a template or a pool.
type object interface {
	metav1.Object
	runtime.Object
}

// kind is one of Sandbar's kinds.
type kind struct {
	resource string
	// words may stand before a name, as may the resource. The plugin itself writes the first.
	words   []string
	newItem func() object
	newList func() runtime.Object
}

var (
	sandboxKind = &kind{
		resource: "sandboxes", words: []string{"sandbox", "sbx"},
		newItem: func() object { return &v1alpha1.Sandbox{} }, newList: func() runtime.Object { return &v1alpha1.SandboxList{} },
	}
	templateKind = &kind{
		resource: "sandboxtemplates", words: []string{"template", "templates", "sandboxtemplate", "sbxt"},
		newItem: func() object { return &v1alpha1.SandboxTemplate{} }, newList: func() runtime.Object { return &v1alpha1.SandboxTemplateList{} },
	}
	poolKind = &kind{
		resource: "sandboxpools", words: []string{"pool", "pools", "sandboxpool", "sbxp"},
		newItem: func() object { return &v1alpha1.SandboxPool{} }, newList: func() runtime.Object { return &v1alpha1.SandboxPoolList{} },
	}
	// kinds has templates first, so that what is read of a follower is never older than what its template says of it.
	kinds = []*kind{templateKind, poolKind, sandboxKind}
)

// ref names an object of the namespace.
type ref struct {
	kind *kind
	name string
}

func refTo(o object) ref {
	switch o.(type) {
	case *v1alpha1.SandboxTemplate:
		return ref{templateKind, o.GetName()}
	case *v1alpha1.SandboxPool:
		return ref{poolKind, o.GetName()}
	}
	return ref{sandboxKind, o.GetName()}
}

// String is the shortest argument that names the object.
func (r ref) String() string {
	if r.kind == sandboxKind {
		return r.name
	}
	return r.kind.words[0] + "/" + r.name
}

// parseRef reads a Sandbox's name, or KIND/NAME as kubectl takes and prints it.
func parseRef(arg string) (ref, error) {
	prefix, name, found := strings.Cut(arg, "/")
	if !found {
		return ref{sandboxKind, arg}, nil
	}
	word, group, _ := strings.Cut(strings.ToLower(prefix), ".")
	if group == "" || strings.TrimPrefix(group, v1alpha1.GroupVersion.Version+".") == v1alpha1.GroupVersion.Group {
		for _, k := range kinds {
			if word == k.resource || slices.Contains(k.words, word) {
				return ref{k, name}, nil
			}
		}
	}
	return ref{}, fmt.Errorf("%q is not a Sandbox, a template or a pool: write NAME, template/NAME or pool/NAME", arg)
}

// bareName takes the kind off a Sandbox's name, and leaves any other text as it is.
func bareName(arg string) string {
	if r, err := parseRef(arg); err == nil && r.kind == sandboxKind {
		return r.name
	}
	return arg
}
