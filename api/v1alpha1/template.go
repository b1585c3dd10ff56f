package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// SandboxTemplate is a spec that Sandboxes share. A Sandbox's scalars and unions win over it, maps and keyed lists
// merge by key, and other lists append. The template's user-data and recipe come before the Sandbox's own.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:shortName=sbxt,categories=sandbar
// +kubebuilder:printcolumn:name="Image",type=string,JSONPath=`.spec.machine.image`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type SandboxTemplate struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// What Sandboxes of this template start from. Every field can be edited; a running Sandbox follows only when its
	// revision changes, and keeps its immutable fields.
	Spec Blueprint `json:"spec"`
}

// SandboxTemplateList is a list of SandboxTemplates.
//
// +kubebuilder:object:root=true
type SandboxTemplateList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []SandboxTemplate `json:"items"`
}
