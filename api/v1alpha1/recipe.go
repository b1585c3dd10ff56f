package v1alpha1

// Recipe is a list of steps that run in order, as root unless a step says otherwise.
// +kubebuilder:validation:XValidation:rule="(has(self.steps) ? 1 : 0) + (has(self.script) ? 1 : 0) + (has(self.scriptFrom) ? 1 : 0) <= 1",message="set only one of steps, script and scriptFrom; a script can be one of the steps, as {name: setup, run: ...}"
type Recipe struct {
	// A label for what was reached, shown in status.readiness.readyName. Default: the Sandbox's name.
	// +kubebuilder:validation:MaxLength=253
	// +optional
	ReadyName string `json:"readyName,omitempty"`

	// Environment variables of every step.
	// +kubebuilder:validation:MaxItems=128
	// +listType=map
	// +listMapKey=name
	// +optional
	Env []EnvVar `json:"env,omitempty"`

	// The steps, at most 64. The first one that fails ends the run.
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:XValidation:rule="self.all(s, self.exists_one(t, t.name == s.name))",message="two steps have the same name: give each its own"
	// +kubebuilder:validation:XValidation:rule="self.all(s, !has(s.watch) || s.watch.all(w, self.exists(t, t.name == w)))",message="watch names a step that is not in this recipe: list the names of earlier steps"
	// +listType=atomic
	// +optional
	Steps []Step `json:"steps,omitempty"`

	// Short for one run step named "script". At most 256 KiB.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=262144
	// +optional
	Script string `json:"script,omitempty"`

	// As script, read from a ConfigMap or Secret.
	// +optional
	ScriptFrom *ValueSource `json:"scriptFrom,omitempty"`
}

// Step is one thing to do in the guest. A step that changes something leaves a mark, which triggers later run,
// service and reboot steps.
// +kubebuilder:validation:XValidation:rule="[has(self.run), has(self.packages), has(self.file), has(self.user), has(self.git), has(self.service), has(self.reboot)].exists_one(set, set)",message="give each step exactly one of run, packages, file, user, git, service and reboot"
// +kubebuilder:validation:XValidation:rule="!has(self.runAs) || has(self.run) || has(self.git) || has(self.service) && has(self.service.command)",message="runAs is for run and git steps, and for a service with a command; for a file, set file.owner"
// +kubebuilder:validation:XValidation:rule="!has(self.workingDir) || has(self.run) || has(self.service) && has(self.service.command)",message="workingDir is for run steps, and for a service with a command: remove it"
// +kubebuilder:validation:XValidation:rule="!has(self.watch) || has(self.run) || has(self.service) || has(self.reboot)",message="watch is for run, service and reboot steps; the other kinds act whenever the guest differs from them"
type Step struct {
	// The step's name, unique in the recipe. It is the readiness phase while the step runs.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:XValidation:rule="self.matches('^[^\\\\pC\\\\pZ]([^\\\\pC]*[^\\\\pC\\\\pZ])?$')",message="name the step with one line of text that does not start or end with a space"
	Name string `json:"name"`

	// A line for people, shown while the step runs.
	// +kubebuilder:validation:MaxLength=256
	// +optional
	Message string `json:"message,omitempty"`

	// How long each try may take before it is ended, with all that it started. Default: no limit.
	// +optional
	Timeout Duration `json:"timeout,omitempty"`

	// How many more times to try after a failure. Default: 0.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=100
	// +optional
	Retries int32 `json:"retries,omitempty"`

	// Environment variables of this step, over the recipe's.
	// +kubebuilder:validation:MaxItems=64
	// +listType=map
	// +listMapKey=name
	// +optional
	Env []EnvVar `json:"env,omitempty"`

	// The earlier steps whose changes trigger this one. Default: all of them. An empty list: none.
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:items:MaxLength=63
	// +listType=atomic
	// +optional
	Watch *[]string `json:"watch,omitempty"`

	// Skip the step when this path exists, even if it is triggered.
	// +optional
	Creates AbsolutePath `json:"creates,omitempty"`

	// Skip the step when this shell command succeeds, even if it is triggered.
	// +kubebuilder:validation:MaxLength=16384
	// +optional
	Unless string `json:"unless,omitempty"`

	// The user that a run or git step, or a service's command, acts as. Default: root.
	// +optional
	RunAs AccountName `json:"runAs,omitempty"`

	// Where a run step or a service's command starts. Default: its user's home, or / for a service without runAs.
	// +optional
	WorkingDir AbsolutePath `json:"workingDir,omitempty"`

	// A script of at most 256 KiB. A #! line is honoured; otherwise it runs in bash with errexit and pipefail, or in
	// sh -e where there is no bash. It runs again only when its text or env changes, or when it is triggered.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=262144
	// +optional
	Run string `json:"run,omitempty"`

	// Packages to install with apt, dnf, zypper or apk, each as name or name=version.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=256
	// +kubebuilder:validation:items:MaxLength=256
	// +kubebuilder:validation:items:Pattern=`^[A-Za-z0-9][-+.:_A-Za-z0-9]*(=[-+.:^_~A-Za-z0-9]+)?$`
	// +listType=atomic
	// +optional
	Packages []string `json:"packages,omitempty"`

	// A file, link or directory that must exist, or must not.
	// +optional
	File *FileStep `json:"file,omitempty"`

	// An account that must exist.
	// +optional
	User *UserStep `json:"user,omitempty"`

	// A checkout that must be at a ref. Local edits are never discarded.
	// +optional
	Git *GitStep `json:"git,omitempty"`

	// A systemd or OpenRC service. A trigger restarts it.
	// +optional
	Service *ServiceStep `json:"service,omitempty"`

	// Reboots the guest; the recipe continues after boot. Write it as reboot: {}.
	// +optional
	Reboot *RebootStep `json:"reboot,omitempty"`
}

// AccountName is a user or group in the guest.
// +kubebuilder:validation:MaxLength=32
// +kubebuilder:validation:Pattern=`^[A-Za-z0-9_][-.A-Za-z0-9_]*$`
type AccountName string

// FileStep describes one path.
// +kubebuilder:validation:XValidation:rule="[has(self.content), has(self.contentFrom), has(self.url), has(self.link), has(self.state)].exists_one(set, set)",message="give a file exactly one of content, contentFrom, url, link and state"
// +kubebuilder:validation:XValidation:rule="has(self.url) == has(self.sha256)",message="url and sha256 go together: add the download's checksum, as sha256sum prints it"
// +kubebuilder:validation:XValidation:rule="!has(self.mode) || !has(self.link)",message="a link has no mode: remove it"
type FileStep struct {
	// The path. Missing parent directories are made.
	Path AbsolutePath `json:"path"`

	// The file's text, byte for byte. At most 256 KiB.
	// +kubebuilder:validation:MaxLength=262144
	// +optional
	Content *string `json:"content,omitempty"`

	// Where to read the file's bytes from.
	// +optional
	ContentFrom *ValueSource `json:"contentFrom,omitempty"`

	// An http or https address that the guest downloads the file from.
	// +kubebuilder:validation:MaxLength=2048
	// +kubebuilder:validation:Pattern=`^https?://`
	// +optional
	URL string `json:"url,omitempty"`

	// The checksum that the download must have.
	// +kubebuilder:validation:MaxLength=64
	// +kubebuilder:validation:Pattern=`^[0-9a-fA-F]{64}$`
	// +optional
	SHA256 string `json:"sha256,omitempty"`

	// Makes the path a symbolic link to this target.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=1024
	// +optional
	Link string `json:"link,omitempty"`

	// Directory makes one. Absent removes whatever is at the path.
	// +optional
	State FileState `json:"state,omitempty"`

	// The owner. Default: as it is, or root for a new path.
	// +optional
	Owner AccountName `json:"owner,omitempty"`

	// The group. Default: the owner's when owner is set, otherwise as it is.
	// +optional
	Group AccountName `json:"group,omitempty"`

	// The mode in octal, in quotes: "0644". Default: as it is, or for a new path "0644" ("0755" for a directory).
	// Content from a Secret defaults to "0600".
	// +kubebuilder:validation:MaxLength=5
	// +kubebuilder:validation:XValidation:rule="self.matches('^0?[0-7]{3,4}$')",message="write the mode in octal and in quotes, such as \"0644\""
	// +optional
	Mode string `json:"mode,omitempty"`
}

// FileState is what a path without content should be.
// +kubebuilder:validation:Enum=Directory;Absent
type FileState string

// The values of file.state.
const (
	FileDirectory FileState = "Directory"
	FileAbsent    FileState = "Absent"
)

// UserStep describes one account. What it leaves out stays as it is.
type UserStep struct {
	// The login name.
	Name AccountName `json:"name"`

	// The numeric id. Default: the next free one.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	// +optional
	UID *int32 `json:"uid,omitempty"`

	// Groups to be a member of. Missing ones are made.
	// +kubebuilder:validation:MaxItems=32
	// +listType=atomic
	// +optional
	Groups []AccountName `json:"groups,omitempty"`

	// The home directory. Default: /home/NAME.
	// +optional
	Home AbsolutePath `json:"home,omitempty"`

	// The login shell. Default: bash where there is one, otherwise sh.
	// +optional
	Shell AbsolutePath `json:"shell,omitempty"`

	// Makes a new account a system account.
	// +optional
	System bool `json:"system,omitempty"`

	// Lets the user run any command with sudo, without a password. Turning it off takes that back.
	// +optional
	Sudo bool `json:"sudo,omitempty"`

	// Public keys that may log in as this user. Removing one from the list revokes it.
	// +kubebuilder:validation:MaxItems=16
	// +listType=atomic
	// +optional
	SSHAuthorizedKeys []AuthorizedKey `json:"sshAuthorizedKeys,omitempty"`
}

// GitStep describes one checkout.
type GitStep struct {
	// The repository.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=2048
	// +kubebuilder:validation:XValidation:rule="!self.matches('^[a-z]+://[^/]*:[^/]*@')",message="keep the password out of the url: put it in a Secret and name that in secretRef"
	URL string `json:"url"`

	// A branch, tag, commit or full ref such as refs/pull/7/head. Default: the repository's default branch.
	// +kubebuilder:validation:MaxLength=256
	// +optional
	Ref string `json:"ref,omitempty"`

	// Where to check it out.
	Path AbsolutePath `json:"path"`

	// A Secret with the key token or password, and optionally username, for an http or https url.
	// +optional
	SecretRef *LocalRef `json:"secretRef,omitempty"`
}

// ServiceStep describes one service.
type ServiceStep struct {
	// The service's name.
	// +kubebuilder:validation:MaxLength=128
	// +kubebuilder:validation:Pattern=`^[A-Za-z0-9_][-.:@A-Za-z0-9_]*$`
	Name string `json:"name"`

	// Started (the default) or Stopped.
	// +optional
	State ServiceState `json:"state,omitempty"`

	// Whether it starts at boot. Default: true when Started, false when Stopped.
	// +optional
	Enabled *bool `json:"enabled,omitempty"`

	// A shell command that stays in the foreground. It defines the service, which gets the step's env.
	// +kubebuilder:validation:MaxLength=16384
	// +optional
	Command string `json:"command,omitempty"`
}

// ServiceState says whether a service should run.
// +kubebuilder:validation:Enum=Started;Stopped
type ServiceState string

// The values of service.state.
const (
	ServiceStarted ServiceState = "Started"
	ServiceStopped ServiceState = "Stopped"
)

// RebootStep has no settings.
type RebootStep struct{}
