package machine

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/utils/ptr"

	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/internal/resolve"
)

// Difference is one thing in which a VM is not what a new one would be.
type Difference struct {
	// What names a field or an object, and never a value.
	What string
	// OfTemplate is set for the template and for what it refers to, which its rollout covers.
	OfTemplate bool
	Needs      Need
}

// Need is what it takes to remove a Difference.
type Need int

// The values of a Need.
const (
	// NeedsSpec is met by storing the template anew, which the VM's objects then follow.
	NeedsSpec Need = iota
	NeedsDelivery
	NeedsNewVM
	// NeedsLargerRoot is no reason to discard a root.
	NeedsLargerRoot
)

// Differences compares the values that were used with those that the sources now have. A missing source gives none.
// a is an Outline.
func (a *Applied) Differences(sandbox *v1alpha1.Sandbox, sources Fingerprints) (differences []Difference) {
	if template := sources.Template(sandbox.Spec.TemplateRef); template != nil {
		built, wanted := a.specs(sandbox, &template.Spec)
		if a.TemplateUID != template.UID || a.TemplateGeneration != template.Generation {
			differences = a.liveDifferences(built, wanted, template.Recipe)
		}
		if !a.immutablesEdited(sandbox) {
			differences = append(differences, immutableDifferences(built, wanted)...)
		}
		for i := range differences {
			differences[i].What, differences[i].OfTemplate = "the template's "+differences[i].What, true
		}
	}
	used := ptr.Deref(a.Used, Used{})
	return slices.Concat(differences, valueDifferences(used.Recipe, sources, NeedsDelivery), valueDifferences(used.Boot, sources, NeedsNewVM))
}

func (a *Applied) immutablesEdited(sandbox *v1alpha1.Sandbox) bool {
	return a.Immutables != digest(resolve.Immutable(sandbox.Spec))
}

// HasInputsOf reports whether the script was made from the Sandbox's present recipe, revision, keys and dependencies.
func (a *Applied) HasInputsOf(sandbox *v1alpha1.Sandbox) bool { return a.Inputs == inputs(sandbox) }

// HasValuesOf reports whether every value in the script is still there to be read, and unchanged.
func (a *Applied) HasValuesOf(sources Fingerprints) bool {
	for _, object := range ptr.Deref(a.Used, Used{}).Recipe {
		for key, was := range object.Keys {
			if sources[object.Object].Keys[key] != was {
				return false
			}
		}
	}
	return true
}

// Edits returns what an edit of the Sandbox itself asks for that this VM cannot take. To move a value between the
// Sandbox and its template asks for nothing.
func (a *Applied) Edits(sandbox *v1alpha1.Sandbox, sources Fingerprints) []Difference {
	switch {
	case !a.immutablesEdited(sandbox):
		return nil
	case a.Own == nil:
		return []Difference{{What: "one of machine.image, machine.architecture, machine.disk, agent, userData and networkData", Needs: NeedsNewVM}}
	}
	edits := immutableDifferences(a.specs(sandbox, a.Template))
	if template := sources.Template(sandbox.Spec.TemplateRef); template != nil {
		remaining := immutableDifferences(a.specs(sandbox, &template.Spec))
		return slices.DeleteFunc(remaining, func(d Difference) bool {
			return !slices.ContainsFunc(edits, func(edit Difference) bool { return edit.What == d.What })
		})
	}
	return edits
}

// specs returns what the VM has, and what the Sandbox would have over this template. Both have digests for documents.
func (a *Applied) specs(sandbox *v1alpha1.Sandbox, template *v1alpha1.Blueprint) (built, wanted resolve.Spec) {
	own := withDigests(sandbox.Spec.Blueprint)
	return resolve.Merge(sandbox.Name, a.Template, resolve.KeepImmutable(ptr.Deref(a.Own, own), own)), resolve.Merge(sandbox.Name, template, own)
}

// differenceList collects the fields whose two values differ.
type differenceList []Difference

func compare[Value any](list *differenceList, field string, needs Need, built, wanted Value) {
	if !equality.Semantic.DeepEqual(built, wanted) {
		*list = append(*list, Difference{What: field, Needs: needs})
	}
}

func (a *Applied) liveDifferences(built, wanted resolve.Spec, recipe string) (list differenceList) {
	compare(&list, "recipe", NeedsDelivery, a.templateRecipe, recipe)
	compare(&list, "sshAuthorizedKeys", NeedsDelivery, built.SSHAuthorizedKeys, wanted.SSHAuthorizedKeys)
	probesNeed := NeedsSpec
	if len(a.Runs) == 0 && len(wanted.Probes) > 0 { // a script then brings them the recipe's env
		probesNeed = NeedsDelivery
	}
	compare(&list, "readiness.probes", probesNeed, built.Probes, wanted.Probes)
	compare(&list, "readiness", NeedsSpec,
		fmt.Sprint(built.WaitFor, built.Timeout, built.UnreachableAfter), fmt.Sprint(wanted.WaitFor, wanted.Timeout, wanted.UnreachableAfter))
	live := resolve.KeepImmutable(v1alpha1.Blueprint{Machine: &built.Machine}, v1alpha1.Blueprint{Machine: &wanted.Machine})
	compare(&list, "machine", NeedsSpec, built.Machine, *live.Machine)
	compare(&list, "network", NeedsSpec, built.Network, wanted.Network)
	compare(&list, "lifetime", NeedsSpec, fmt.Sprint(built.TTL, built.OnExpiry), fmt.Sprint(wanted.TTL, wanted.OnExpiry))
	compare(&list, "updates", NeedsSpec, fmt.Sprint(built.Follows, built.Replace), fmt.Sprint(wanted.Follows, wanted.Replace))
	return list
}

func immutableDifferences(built, wanted resolve.Spec) (list differenceList) {
	compare(&list, "machine.image", NeedsNewVM, built.Machine.Image, wanted.Machine.Image)
	compare(&list, "machine.architecture", NeedsNewVM, built.Machine.Architecture, wanted.Machine.Architecture)
	if was, is := built.Machine.Disk, wanted.Machine.Disk; was != nil && is != nil && was.StorageClassName == is.StorageClassName && was.Size.Cmp(is.Size) < 0 {
		list = append(list, Difference{What: "machine.disk", Needs: NeedsLargerRoot})
	} else {
		compare(&list, "machine.disk", NeedsNewVM, was, is)
	}
	compare(&list, "agent.mode", NeedsNewVM, built.AgentMode, wanted.AgentMode)
	if !sameDocument(built.UserData[0], wanted.UserData[0]) || !sameDocument(built.UserData[1], wanted.UserData[1]) {
		list = append(list, Difference{What: "userData", Needs: NeedsNewVM})
	}
	if !sameDocument(built.NetworkData, wanted.NetworkData) {
		list = append(list, Difference{What: "networkData", Needs: NeedsNewVM})
	}
	return list
}

// sameDocument takes a text whose digest was not kept to be unchanged.
func sameDocument(built, wanted *v1alpha1.Document) bool {
	if built != nil && wanted != nil && *built == (v1alpha1.Document{}) {
		return wanted.ValueFrom == nil
	}
	return equality.Semantic.DeepEqual(built, wanted)
}

func valueDifferences(used []UsedObject, sources Fingerprints, needs Need) (differences []Difference) {
	var suspects []string
	unknown := Difference{Needs: needs}
	for _, object := range used {
		for key, was := range object.Keys {
			if is := sources[object.Object].Keys[key]; is == "" || is == was {
				continue
			}
			if name := fmt.Sprintf("%s %q", object.Kind, object.Name); was == unknownDigest {
				suspects, unknown.OfTemplate = append(suspects, name), unknown.OfTemplate || object.OfTemplate
			} else {
				differences = append(differences, Difference{What: name, OfTemplate: object.OfTemplate, Needs: needs})
			}
			break
		}
	}
	if unknown.What = strings.Join(suspects, " or "); unknown.What != "" {
		differences = append(differences, unknown)
	}
	return differences
}
