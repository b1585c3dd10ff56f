package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// SandboxTemplate is a spec that Sandboxes share. A Sandbox's scalars and unions win over it, maps and keyed lists
// merge by key, and other lists append. The template's user-data and recipe come before the Sandbox's own.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:shortName=sbxt,categories=sandbar
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Image",type=string,JSONPath=`.spec.machine.image`
// +kubebuilder:printcolumn:name="Followers",type=integer,JSONPath=`.status.followers`
// +kubebuilder:printcolumn:name="Updated",type=integer,JSONPath=`.status.updatedFollowers`
// +kubebuilder:printcolumn:name="Message",type=string,JSONPath=`.status.conditions[?(@.type=="Settled")].message`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type SandboxTemplate struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// What Sandboxes of this template start from. Every field can be edited; updates says what that does to a Sandbox
	// that exists.
	Spec Blueprint `json:"spec"`

	// How far the followers are. It is absent until the template has had one, so that nothing waits for it.
	// +optional
	Status SandboxTemplateStatus `json:"status,omitzero"`
}

// SandboxTemplateStatus is what Sandbar last observed of a template's followers.
type SandboxTemplateStatus struct {
	// The generation that this status describes.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// How many Sandboxes of this template have updates.sources Follow.
	// +optional
	Followers int32 `json:"followers"`

	// How many of them have taken up the template, and the ConfigMaps and Secrets that it reads, as they are now.
	// +optional
	UpdatedFollowers int32 `json:"updatedFollowers"`

	// The rollout, while there is one.
	// +optional
	Rollout *RolloutStatus `json:"rollout,omitempty"`

	// Ready and Settled, and while they are true Reconciling and Stalled.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// SandboxTemplateList is a list of SandboxTemplates.
//
// +kubebuilder:object:root=true
type SandboxTemplateList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []SandboxTemplate `json:"items"`
}
