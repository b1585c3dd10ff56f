package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// SandboxPool keeps VMs of one template booted and bootstrapped. A Sandbox of that template that sets none of
// machine, agent, userData and networkData takes one instead of booting its own. A VM serves one Sandbox, ever.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:shortName=sbxp,categories=sandbar
// +kubebuilder:subresource:status
// +kubebuilder:subresource:scale:specpath=.spec.replicas,statuspath=.status.replicas
// +kubebuilder:printcolumn:name="Template",type=string,JSONPath=`.spec.templateRef.name`
// +kubebuilder:printcolumn:name="Desired",type=integer,JSONPath=`.spec.replicas`
// +kubebuilder:printcolumn:name="Ready",type=integer,JSONPath=`.status.readyReplicas`
// +kubebuilder:printcolumn:name="Available",type=integer,JSONPath=`.status.availableReplicas`
// +kubebuilder:printcolumn:name="Message",type=string,JSONPath=`.status.conditions[?(@.type=="Settled")].message`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:validation:XValidation:rule="self.metadata.name.matches('^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$')",message="metadata.name starts the names of the spares: use at most 63 lower-case letters, digits and '-', start with a letter, and do not end with '-'"
type SandboxPool struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Which spares to keep, and how many.
	Spec SandboxPoolSpec `json:"spec"`

	// What Sandbar last observed.
	// +kubebuilder:default={}
	// +optional
	Status SandboxPoolStatus `json:"status,omitzero"`
}

// SandboxPoolList is a list of SandboxPools.
//
// +kubebuilder:object:root=true
type SandboxPoolList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []SandboxPool `json:"items"`
}

// SandboxPoolSpec is what a pool should hold.
type SandboxPoolSpec struct {
	// The SandboxTemplate, in this namespace. When it or what it refers to changes, the spares are replaced.
	TemplateRef LocalRef `json:"templateRef"`

	// How many spares to keep. While it replaces them, the pool holds up to a quarter more, and at least one.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=1000
	// +kubebuilder:default=1
	// +optional
	Replicas *int32 `json:"replicas,omitempty"`
}

// SandboxPoolStatus is what Sandbar last observed of a pool.
type SandboxPoolStatus struct {
	// The generation that this status describes; -1 until the operator has seen the pool.
	// +kubebuilder:default=-1
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// How many spares there are, in any state.
	// +optional
	Replicas int32 `json:"replicas"`

	// How many of them are bootstrapped, outdated ones included.
	// +optional
	ReadyReplicas int32 `json:"readyReplicas"`

	// How many can be taken now: bootstrapped, and built from the template as it is.
	// +optional
	AvailableReplicas int32 `json:"availableReplicas"`

	// The VirtualMachine of a spare that failed, which is kept to be inspected.
	// +optional
	FailedSpare string `json:"failedSpare,omitempty"`

	// Ready and Settled, and while they are true Reconciling and Stalled.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}
