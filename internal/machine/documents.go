package machine

import (
	"slices"

	"k8s.io/utils/ptr"

	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/internal/resolve"
)

// document is a text for cloud-init, as far as comparing goes.
type document struct {
	// source is empty for an inline text. digest is "" for a missing one, and where an earlier release kept none.
	source     resolve.Reference
	digest     string
	ofTemplate bool
}

// sameText goes by the text wherever that is known, since kustomize renames a Secret for a change of any of its keys.
func (d document) sameText(other document) bool {
	if d.digest == "" || other.digest == "" {
		return d.source == other.source
	}
	return d.digest == other.digest
}

// documentsOf returns the user-data and the network data in effect. Inline texts have been replaced by their digests.
func documentsOf(template, own v1alpha1.Blueprint, digestOf func(resolve.Reference) string) (userData, networkData []document) {
	add := func(list []document, given *v1alpha1.Document, ofTemplate bool) []document {
		switch {
		case given == nil:
			return list
		case given.ValueFrom == nil:
			return append(list, document{digest: given.Value, ofTemplate: ofTemplate})
		}
		source := resolve.Locate(given.ValueFrom)
		return append(list, document{source, digestOf(source), ofTemplate})
	}
	if networkData = add(nil, own.NetworkData, false); networkData == nil {
		networkData = add(nil, template.NetworkData, true)
	}
	return add(add(nil, template.UserData, true), own.UserData, false), networkData
}

// documentDifferences compares what the VM booted with to what the Sandbox would over this template, whose fields it
// names with a prefix.
func (a *Applied) documentDifferences(sandbox *v1alpha1.Sandbox, template *v1alpha1.Blueprint, sources Fingerprints, prefix string) (differences []Difference) {
	own := withDigests(sandbox.Spec.Blueprint)
	builtUser, builtNetwork := documentsOf(ptr.Deref(a.Template, v1alpha1.Blueprint{}), ptr.Deref(a.Own, own), func(source resolve.Reference) string {
		for _, object := range ptr.Deref(a.Used, Used{}).Boot {
			if digest, used := object.Keys[source.Key]; used && object.Object == source.Object {
				return digest
			}
		}
		return ""
	})
	wantedUser, wantedNetwork := documentsOf(ptr.Deref(template, v1alpha1.Blueprint{}), own, func(source resolve.Reference) string {
		return sources[source.Object].Keys[source.Key]
	})
	compare := func(field string, built, wanted []document) {
		if slices.EqualFunc(built, wanted, document.sameText) {
			return
		}
		difference := Difference{What: prefix + field, OfTemplate: true, Needs: NeedsNewVM}
		for i := range wanted {
			if is := wanted[i]; len(built) == len(wanted) && !built[i].sameText(is) {
				if difference.OfTemplate = is.ofTemplate; is.source.Name != "" && (is.source == built[i].source || !is.ofTemplate && prefix != "") {
					difference.What = is.source.String()
				}
				break
			}
		}
		differences = append(differences, difference)
	}
	compare("userData", builtUser, wantedUser)
	compare("networkData", builtNetwork, wantedNetwork)
	return differences
}
