package grain

import "go.yaml.in/yaml/v3"

// unknownFields collects the keys that a struct does not name.
type unknownFields = map[string]yaml.Node

type recipeFile struct {
	APIVersion string        `yaml:"apiVersion"`
	Kind       string        `yaml:"kind"`
	Metadata   metadata      `yaml:"metadata"`
	Spec       spec          `yaml:"spec"`
	Unknown    unknownFields `yaml:",inline"`
}

type metadata struct {
	Name        string        `yaml:"name"`
	Description string        `yaml:"description"`
	Unknown     unknownFields `yaml:",inline"`
}

type spec struct {
	Image          string          `yaml:"image"`
	CPUs           int32           `yaml:"cpus"`
	MemoryMB       int32           `yaml:"memory_mb"`
	DiskGB         int32           `yaml:"disk_gb"`
	Persistent     bool            `yaml:"persistent"`
	Arch           string          `yaml:"arch"`
	GPU            string          `yaml:"gpu"`
	Network        string          `yaml:"network"`
	Preset         string          `yaml:"preset"`
	Wait           string          `yaml:"wait"`
	ReadyTimeout   string          `yaml:"ready_timeout"`
	UserData       string          `yaml:"userdata"`
	UserDataFile   string          `yaml:"userdata_file"`
	Bootstrap      bootstrap       `yaml:"bootstrap"`
	Forwards       []forward       `yaml:"forwards"`
	Mounts         []mount         `yaml:"mounts"`
	SocketForwards []socketForward `yaml:"socket_forwards"`
	Unknown        unknownFields   `yaml:",inline"`
}

type bootstrap struct {
	ReadyName string        `yaml:"ready_name"`
	Steps     []step        `yaml:"steps"`
	Unknown   unknownFields `yaml:",inline"`
}

type step struct {
	Name    string        `yaml:"name"`
	Message string        `yaml:"message"`
	Run     string        `yaml:"run"`
	Unknown unknownFields `yaml:",inline"`
}

type forward struct {
	GuestPort int32         `yaml:"guest_port"`
	HostPort  int32         `yaml:"host_port"`
	Proto     string        `yaml:"proto"`
	Unknown   unknownFields `yaml:",inline"`
}

type mount struct {
	Host  string `yaml:"host"`
	Guest string `yaml:"guest"`
}

type socketForward struct {
	GuestPath string `yaml:"guest_path"`
}
