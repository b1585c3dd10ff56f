package v1alpha1

import "k8s.io/apimachinery/pkg/util/intstr"

// Updates says how a Sandbox takes up changes.
type Updates struct {
	// Pinned (the default) reads the template, ConfigMaps and Secrets again only when revision changes, and is Outdated
	// until then. Follow takes up their edits by itself, as the template's rollout allows.
	// +optional
	Sources SourcesPolicy `json:"sources,omitempty"`

	// Never (the default) or IfNeeded, with which a change of image, architecture, disk, agent, userData or networkData
	// gives a new VM. That discards the root and keeps claims. A template's IfNeeded never discards a persistent root.
	// +optional
	Replace ReplacePolicy `json:"replace,omitempty"`
}

// SourcesPolicy says whether a Sandbox takes up edits of its template, ConfigMaps and Secrets.
// +kubebuilder:validation:Enum=Pinned;Follow
type SourcesPolicy string

// The values of spec.updates.sources.
const (
	SourcesPinned SourcesPolicy = "Pinned"
	SourcesFollow SourcesPolicy = "Follow"
)

// ReplacePolicy says whether a Sandbox may get a new VM for a change that its VM cannot take.
// +kubebuilder:validation:Enum=Never;IfNeeded
type ReplacePolicy string

// The values of spec.updates.replace.
const (
	ReplaceNever    ReplacePolicy = "Never"
	ReplaceIfNeeded ReplacePolicy = "IfNeeded"
)

// Rollout paces an edit of a template, or of a ConfigMap or Secret that it reads. One follower must be Ready on the
// edit before a second begins, and the first that stalls halts the rest.
type Rollout struct {
	// How many followers may be updating at once: a number, or a percentage of those that run, which is rounded down and
	// is at least 1. Default: 25%.
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:MaxLength=4
	// +kubebuilder:validation:XValidation:rule="type(self) == string ? self.matches('^([1-9][0-9]?|100)%$') : self >= 1 && self <= 1000",message="write a number from 1 to 1000 without quotes, or a percentage from 1% to 100%"
	// +optional
	MaxUnavailable *intstr.IntOrString `json:"maxUnavailable,omitempty"`
}

// UpdateStatus is how a Sandbox stands with the changes that come with no edit of its spec.
type UpdateStatus struct {
	// Whether updates.sources is Follow, in the Sandbox or in its template as it last took that.
	// +optional
	Follows bool `json:"follows,omitempty"`

	// How many times it has taken up an edit of its sources, a new VM or a change of its dependencies.
	// +optional
	Count int64 `json:"count,omitempty"`

	// True from the last of those, or from its creation, until it has settled.
	// +optional
	InProgress bool `json:"inProgress,omitempty"`

	// True if it was already failing when it last took up an edit of its template's sources. It then halts no rollout.
	// +optional
	WasFailing bool `json:"wasFailing,omitempty"`

	// The version of its sources that it cannot take up. The conditions say why.
	// +optional
	Refused string `json:"refused,omitempty"`
}

// RolloutStatus is the state of a rollout that is under way or halted.
type RolloutStatus struct {
	// The version of the sources on which a first follower has become Ready.
	// +optional
	Proven string `json:"proven,omitempty"`

	// The followers whose turn has come, until each is Ready on the current sources.
	// +listType=atomic
	// +optional
	Updating []UpdatingFollower `json:"updating,omitempty"`
}

// UpdatingFollower is a follower that a rollout has taken.
type UpdatingFollower struct {
	// The Sandbox's name.
	Name string `json:"name"`

	// The version of the sources that it may take up. It comes from their resource versions, and not from their values.
	Sources string `json:"sources"`

	// True once it has stalled on them. The rollout then stays halted even if it is stopped or deleted, until the next edit.
	// +optional
	Failed bool `json:"failed,omitempty"`
}
