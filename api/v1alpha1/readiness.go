package v1alpha1

// Readiness says what Ready means for one Sandbox.
type Readiness struct {
	// Bootstrap: the guest says ready, the recipe is complete and cloud-init reported no error. UserData: cloud-init
	// finished without errors. Agent: the agent answers. SSH: port 22 sends a banner. Auto (the default) is Bootstrap
	// with a recipe; without one it is UserData (Agent for an External agent, SSH for None), and also waits for a
	// guest that reports readiness by itself. A guest that says failed is never Ready.
	// +optional
	WaitFor WaitMode `json:"waitFor,omitempty"`

	// How long to wait before Stalled with reason Timeout. It counts from creation, the last spec edit or the loss of
	// Ready. The VM keeps running, and can still become Ready. Default: 10m.
	// +optional
	Timeout Duration `json:"timeout,omitempty"`

	// Checks that the agent runs in the guest, as soon as the recipe has finished and then each period. Ready needs each
	// to pass. They need the Managed agent, and waitFor Auto or Bootstrap. Editing one reruns no step.
	// +kubebuilder:validation:MaxItems=16
	// +listType=map
	// +listMapKey=name
	// +optional
	Probes *[]Probe `json:"probes,omitempty"` // a pointer, so that programs can go on comparing a Readiness with ==

	// How long a guest may be silent before Ready ends. At least 5s. Default: 15s.
	// +kubebuilder:validation:XValidation:rule="!self.matches('^([0-9]{1,5}([.][0-9]{1,3})?(s|m|h))+$') || duration(self) >= duration('5s')",message="write at least 5s, which an agent needs to be restarted in"
	// +optional
	UnreachableAfter Duration `json:"unreachableAfter,omitempty"`
}

// Probe is a check that Ready needs. One that fails restarts nothing.
// +kubebuilder:validation:XValidation:rule="[has(self.httpGet), has(self.tcpSocket), has(self.service), has(self.run)].exists_one(set, set)",message="give each probe exactly one of httpGet, tcpSocket, service and run"
type Probe struct {
	// The probe's name. One with the name of a template's probe replaces that.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:XValidation:rule="self.matches('^[^\\\\pC\\\\pZ]([^\\\\pC]*[^\\\\pC\\\\pZ])?$')",message="name the probe with one line of text that does not start or end with a space"
	Name string `json:"name"`

	// Passes when a GET on the guest's loopback gives a status from 200 to 399.
	// +optional
	HTTPGet *HTTPGetProbe `json:"httpGet,omitempty"`

	// Passes when a port of the guest's loopback accepts a connection.
	// +optional
	TCPSocket *TCPSocketProbe `json:"tcpSocket,omitempty"`

	// Passes while a systemd or OpenRC service is active.
	// +optional
	Service *ServiceProbe `json:"service,omitempty"`

	// Passes when this script exits with 0. It runs as root with the recipe's env, in bash with errexit and pipefail, or
	// in sh -e where there is no bash.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=4096
	// +optional
	Run string `json:"run,omitempty"`

	// How often to probe. Default: 5s.
	// +optional
	Period Duration `json:"period,omitempty"`

	// How long one check may take before it has failed. Default: 3s.
	// +optional
	Timeout Duration `json:"timeout,omitempty"`

	// How many failures in a row end Ready. Default: 3.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=1000
	// +optional
	FailureThreshold int32 `json:"failureThreshold,omitempty"`
}

// HTTPGetProbe asks in plain HTTP, and follows no redirect.
type HTTPGetProbe struct {
	TCPSocketProbe `json:",inline"`

	// The path, with any query. Default: /.
	// +kubebuilder:validation:MaxLength=1024
	// +kubebuilder:validation:XValidation:rule="self.matches('^/[^\\\\pC\\\\pZ]*$')",message="write a path that starts with / and has no space, such as /healthz"
	// +optional
	Path string `json:"path,omitempty"`
}

// TCPSocketProbe names a port.
type TCPSocketProbe struct {
	// The port's number in the guest. It need not be in network.ports.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65535
	Port int32 `json:"port"`
}

// ServiceProbe names a service.
type ServiceProbe struct {
	// The service's name.
	// +kubebuilder:validation:MaxLength=128
	// +kubebuilder:validation:Pattern=`^[A-Za-z0-9_][-.:@A-Za-z0-9_]*$`
	Name string `json:"name"`
}

// WaitMode is what Ready waits for.
// +kubebuilder:validation:Enum=Auto;SSH;Agent;UserData;Bootstrap
type WaitMode string

// The values of spec.readiness.waitFor.
const (
	WaitAuto      WaitMode = "Auto"
	WaitSSH       WaitMode = "SSH"
	WaitAgent     WaitMode = "Agent"
	WaitUserData  WaitMode = "UserData"
	WaitBootstrap WaitMode = "Bootstrap"
)
