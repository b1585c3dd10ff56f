package grain

import (
	"slices"

	"sandbar.dev/sandbar/api/v1alpha1"
)

// preset is what one of grain's presets adds to a recipe. The package names are Debian's and Ubuntu's.
type preset struct {
	steps    []v1alpha1.Step
	memoryMB int32
	forwards []forward
}

var presets = map[string]preset{
	"docker": {steps: dockerSteps},
	"act":    {steps: slices.Concat(dockerSteps, actSteps), memoryMB: 4096},
	"k3s":    {steps: k3sSteps, memoryMB: 4096, forwards: []forward{{GuestPort: 6443}}},
}

// A cloud image's default user has the id 1000, whatever its name.
var dockerSteps = []v1alpha1.Step{
	{Name: "docker-packages", Message: "installing Docker", Packages: []string{"ca-certificates", "curl", "docker.io"}},
	{Name: "docker-service", Service: &v1alpha1.ServiceStep{Name: "docker"}, Watch: &[]string{}},
	{Name: "docker-group", Run: `if user=$(id -nu 1000); then usermod -aG docker "$user"; fi`},
}

var actSteps = []v1alpha1.Step{
	{Name: "act-packages", Packages: []string{"git"}},
	{
		Name: "act-install", Message: "installing act", Retries: 2, Creates: "/usr/local/bin/act",
		Run: "curl -fsSL https://raw.githubusercontent.com/nektos/act/master/install.sh | bash -s -- -b /usr/local/bin",
	},
	{
		// Without a choice of runner images, act asks for one at its first run.
		Name: "act-images",
		Run: `for user in root $(id -nu 1000 || true); do
  runuser -u "$user" -- sh -c 'mkdir -p ~/.config/act && cat >~/.config/act/actrc' <<END
-P ubuntu-latest=catthehacker/ubuntu:act-latest
-P ubuntu-24.04=catthehacker/ubuntu:act-24.04
-P ubuntu-22.04=catthehacker/ubuntu:act-22.04
-P ubuntu-20.04=catthehacker/ubuntu:act-20.04
END
done
`,
	},
}

var k3sSteps = []v1alpha1.Step{
	{Name: "k3s-packages", Packages: []string{"ca-certificates", "curl"}},
	{Name: "k3s-install", Message: "installing k3s", Retries: 2, Run: "curl -fsSL https://get.k3s.io | sh -"},
	{
		Name: "k3s-node", Message: "waiting for the node", Timeout: "5m",
		Run: "until k3s kubectl wait --for=condition=Ready node --all; do sleep 2; done",
	},
	{
		Name: "k3s-kubeconfig",
		Run: `if user=$(id -nu 1000); then
  runuser -u "$user" -- sh -c 'umask 077 && mkdir -p ~/.kube && cat >~/.kube/config' </etc/rancher/k3s/k3s.yaml
fi
`,
	},
}
