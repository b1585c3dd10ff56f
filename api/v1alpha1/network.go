package v1alpha1

import networkingv1 "k8s.io/api/networking/v1"

// Network becomes a NetworkPolicy and a Service. The policy is enforced only by a CNI that supports policies.
type Network struct {
	// Guest ports to offer through a Service named after the Sandbox. All other ports are closed.
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:XValidation:rule="self.all(p, self.exists_one(q, q.port == p.port && (has(q.protocol) && q.protocol == 'UDP') == (has(p.protocol) && p.protocol == 'UDP')))",message="a port is listed twice with the same protocol: remove one"
	// +listType=map
	// +listMapKey=name
	// +optional
	Ports []Port `json:"ports,omitempty"`

	// Internet (the default) allows DNS and every address outside the private, shared, link-local and unique-local
	// ranges, so neither the cluster nor a cloud's metadata service. None allows nothing, Unrestricted everything.
	// +optional
	Egress Egress `json:"egress,omitempty"`

	// NetworkPolicy egress rules that are allowed besides, each with at most 256 ports.
	// ---
	// A number that does not fit its Go type would keep the manager from listing any object of the kind. The rule counts
	// to 256 by itself: no marker can bound the ports of a foreign type, and the API server refuses an unbounded loop.
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:items:XValidation:rule="!has(self.ports) || size(self.ports) <= 256 && [0, 16, 32, 48, 64, 80, 96, 112, 128, 144, 160, 176, 192, 208, 224, 240].all(a, a >= size(self.ports) || [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15].all(b, a + b >= size(self.ports) || [self.ports[a + b]].all(p, (!has(p.port) || type(p.port) == string || p.port >= -2147483648 && p.port <= 2147483647) && (!has(p.endPort) || p.endPort >= -2147483648 && p.endPort <= 2147483647))))",message="list at most 256 ports in a rule, with numbers from 1 to 65535"
	// +listType=atomic
	// +optional
	AllowTo []networkingv1.NetworkPolicyEgressRule `json:"allowTo,omitempty"`

	// Who may reach the ports. Default: the pods of this namespace.
	// +kubebuilder:validation:MaxItems=32
	// +listType=atomic
	// +optional
	AllowFrom []networkingv1.NetworkPolicyPeer `json:"allowFrom,omitempty"`

	// With readiness.probes, the Service has an endpoint only while the Sandbox is Ready, unless this is true.
	// +optional
	PublishNotReadyAddresses *bool `json:"publishNotReadyAddresses,omitempty"`
}

// Port is one port of the guest.
type Port struct {
	// A DNS label, unique among the ports.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	Name string `json:"name"`

	// The number, in the guest and on the Service.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65535
	Port int32 `json:"port"`

	// TCP (the default) or UDP.
	// +kubebuilder:validation:Enum=TCP;UDP
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=3
	// +optional
	Protocol string `json:"protocol,omitempty"`
}

// Egress is what the guest may reach.
// +kubebuilder:validation:Enum=Internet;None;Unrestricted
type Egress string

// The values of spec.network.egress.
const (
	EgressInternet     Egress = "Internet"
	EgressNone         Egress = "None"
	EgressUnrestricted Egress = "Unrestricted"
)
