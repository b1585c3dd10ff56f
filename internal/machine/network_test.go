package machine_test

import (
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"

	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/internal/machine"
	"sandbar.dev/sandbar/internal/resolve"
)

// These tests judge the policies on paper, by the rules of the NetworkPolicy API. Addresses are only data.

// endpoint is a pod, or without a namespace a host outside the pod network.
type endpoint struct {
	namespace string
	labels    labels.Set
	address   netip.Addr
}

func hostAt(address string) endpoint { return endpoint{address: netip.MustParseAddr(address)} }

// paperCluster holds the policies of a cluster whose pods all have addresses like podAddress.
type paperCluster struct {
	*testing.T
	podAddress netip.Addr
	settings   machine.Cluster
	policies   []*networkingv1.NetworkPolicy
}

func inBothFamilies(t *testing.T, test func(c *paperCluster)) {
	for family, address := range map[string]string{"IPv4": "10.244.1.5", "IPv4 on GKE": "240.10.0.5", "IPv4 on EKS": "198.19.0.5", "IPv6": "fd00:10:244::5"} {
		t.Run(family, func(t *testing.T) { test(&paperCluster{T: t, podAddress: netip.MustParseAddr(address)}) })
	}
}

func (c *paperCluster) pod(namespace, key, value string) endpoint {
	return endpoint{namespace, labels.Set{key: value}, c.podAddress}
}

// sandbox adds the policies of a Sandbox, and returns its pod as KubeVirt would label it.
func (c *paperCluster) sandbox(namespace, name, manifest string, dependencies ...*corev1.Service) endpoint {
	sandbox := &v1alpha1.Sandbox{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
	if err := yaml.UnmarshalStrict([]byte(manifest), &sandbox.Spec); err != nil {
		c.Fatal(err)
	}
	c.settings.ManagerNamespace, c.settings.KubeVirtNamespace = "sandbar-system", "kubevirt"
	owner, vm, spec := machine.SandboxOwner(sandbox), machine.Name(name, "uid"), resolve.Merge(name, nil, sandbox.Spec.Blueprint)
	c.policies = append(c.policies, machine.DefaultDeny(namespace),
		machine.Policy(owner, vm, spec, c.settings, dependencies...))
	pod := c.pod(namespace, "kubevirt.io", "virt-launcher")
	maps.Copy(pod.labels, machine.VirtualMachine(owner, vm, spec, &machine.Applied{}, "agent").Spec.Template.ObjectMeta.Labels)
	return pod
}

func (c *paperCluster) selects(selector *metav1.LabelSelector, set labels.Set) bool {
	if selector == nil {
		return true
	}
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	if err != nil {
		c.Fatal(err)
	}
	return parsed.Matches(set)
}

// isPeer lets an ipBlock match pods too. CNIs differ in that, and this is the reading that opens most.
func (c *paperCluster) isPeer(peer networkingv1.NetworkPolicyPeer, namespace string, other endpoint) bool {
	if block := peer.IPBlock; block != nil {
		holds := func(cidr string) bool { return netip.MustParsePrefix(cidr).Contains(other.address) }
		return holds(block.CIDR) && !slices.ContainsFunc(block.Except, holds)
	}
	if other.namespace == "" || peer.NamespaceSelector == nil && other.namespace != namespace {
		return false
	}
	return c.selects(peer.NamespaceSelector, labels.Set{corev1.LabelMetadataName: other.namespace}) && c.selects(peer.PodSelector, other.labels)
}

// lets reports whether the policies that select own allow traffic with other, on a port such as "53/UDP".
func (c *paperCluster) lets(direction networkingv1.PolicyType, own, other endpoint, port string) bool {
	isolated, allowed := false, false
	for _, policy := range c.policies {
		if policy.Namespace != own.namespace || !c.selects(&policy.Spec.PodSelector, own.labels) || !slices.Contains(policy.Spec.PolicyTypes, direction) {
			continue
		}
		isolated = true
		rule := func(peers []networkingv1.NetworkPolicyPeer, ports []networkingv1.NetworkPolicyPort) {
			isOther := func(peer networkingv1.NetworkPolicyPeer) bool { return c.isPeer(peer, policy.Namespace, other) }
			isPort := func(p networkingv1.NetworkPolicyPort) bool {
				number, protocol, _ := strings.Cut(port, "/")
				return string(*p.Protocol) == protocol && (p.Port == nil || p.Port.String() == number)
			}
			allowed = allowed || (len(peers) == 0 || slices.ContainsFunc(peers, isOther)) && (len(ports) == 0 || slices.ContainsFunc(ports, isPort))
		}
		if direction == networkingv1.PolicyTypeIngress {
			for _, r := range policy.Spec.Ingress {
				rule(r.From, r.Ports)
			}
			continue
		}
		for _, r := range policy.Spec.Egress {
			rule(r.To, r.Ports)
		}
	}
	return allowed || !isolated
}

const everyPort = "22/TCP 53/TCP 53/UDP 80/TCP 80/UDP 443/TCP 5353/TCP 5353/UDP 7475/TCP 7476/TCP 9000/UDP"

// expect checks that, of everyPort, exactly those in want are open.
func (c *paperCluster) expect(route string, from, to endpoint, want string) {
	c.Helper()
	open := slices.DeleteFunc(strings.Fields(everyPort), func(port string) bool {
		return !c.lets(networkingv1.PolicyTypeEgress, from, to, port) || !c.lets(networkingv1.PolicyTypeIngress, to, from, port)
	})
	if got := strings.Join(open, " "); got != want {
		c.Errorf("%s: open ports are %q, want %q", route, got, want)
	}
}

const twoPorts = "ports: [{name: http, port: 80}, {name: game, port: 9000, protocol: UDP}]"

func TestWhatAGuestMayReach(t *testing.T) {
	inBothFamilies(t, func(c *paperCluster) {
		internet := c.sandbox("team", "internet", "network: {egress: Internet}")
		byDefault := c.sandbox("team", "default", "{}")
		none := c.sandbox("team", "none", "network: {egress: None}")
		unrestricted := c.sandbox("team", "unrestricted", "network: {egress: Unrestricted}")
		for name, row := range map[string]struct {
			to                     endpoint
			internet, unrestricted string
		}{
			"another sandbox":                {c.sandbox("team", "closed", "{}"), "", ""},
			"another sandbox's ports":        {c.sandbox("team", "web", "network: {"+twoPorts+"}"), "", "80/TCP 9000/UDP"},
			"a sandbox of another namespace": {c.sandbox("other", "web", "network: {"+twoPorts+"}"), "", ""},
			"a pod of its namespace":         {c.pod("team", "app", "db"), "", everyPort},
			"a pod of another namespace":     {c.pod("other", "app", "db"), "", everyPort},
			"the manager":                    {c.pod("sandbar-system", "app.kubernetes.io/name", "sandbar"), "", everyPort},
			"virt-api":                       {c.pod("kubevirt", "kubevirt.io", "virt-api"), "", everyPort},
			"the cluster's DNS":              {c.pod("kube-system", "k8s-app", "kube-dns"), "53/TCP 53/UDP", everyPort},
			"OpenShift's DNS":                {c.pod("openshift-dns", "dns.operator.openshift.io/daemonset-dns", "default"), "5353/TCP 5353/UDP", everyPort},
			"a node's DNS cache":             {hostAt("169.254.20.10"), "53/TCP 53/UDP", everyPort},
			"another pod of kube-system":     {c.pod("kube-system", "k8s-app", "metrics-server"), "", everyPort},
			"a pod labelled like DNS":        {c.pod("team", "k8s-app", "kube-dns"), "", everyPort},
			"the metadata address":           {hostAt("169.254.169.254"), "53/TCP 53/UDP", everyPort}, // GKE's Cloud DNS
			"Kubespray's DNS cache":          {hostAt("169.254.25.10"), "53/TCP 53/UDP", everyPort},
			"a DNS cache in a pod":           {c.pod("kube-system", "k8s-app", "node-local-dns"), "53/TCP 53/UDP", everyPort},
			"AWS's IPv6 metadata address":    {hostAt("fd00:ec2::254"), "", everyPort},
			"Alibaba's metadata address":     {hostAt("100.100.100.200"), "", everyPort},
			"Azure's host service":           {hostAt("168.63.129.16"), "", everyPort},
			"the end of 10/8":                {hostAt("10.255.255.255"), "", everyPort},
			"the end of 172.16/12":           {hostAt("172.31.255.255"), "", everyPort},
			"the end of 192.168/16":          {hostAt("192.168.255.255"), "", everyPort},
			"the end of the shared range":    {hostAt("100.127.255.255"), "", everyPort},
			"the start of fc00::/7":          {hostAt("fc00::1"), "", everyPort},
			"the end of fe80::/10":           {hostAt("febf::1"), "", everyPort},
			"the internet, IPv4":             {hostAt("203.0.113.7"), everyPort, everyPort},
			"the internet, IPv6":             {hostAt("2001:db8::7"), everyPort, everyPort},
			"just past 172.16/12":            {hostAt("172.32.0.0"), everyPort, everyPort},
			"just past the shared range":     {hostAt("100.128.0.0"), everyPort, everyPort},
		} {
			c.expect("Internet to "+name, internet, row.to, row.internet)
			c.expect("the default to "+name, byDefault, row.to, row.internet)
			c.expect("None to "+name, none, row.to, "")
			c.expect("Unrestricted to "+name, unrestricted, row.to, row.unrestricted)
		}
	})
}

func TestADependentReachesOnlyThePortsOfItsDependencies(t *testing.T) {
	inBothFamilies(t, func(c *paperCluster) {
		for name, row := range map[string][2]string{
			"open":   {twoPorts, "80/TCP 9000/UDP"},
			"choosy": {twoPorts + ", allowFrom: [{podSelector: {matchLabels: {app: other}}}]", ""},
		} {
			manifest := "network: {" + row[0] + "}"
			dependency, stranger := c.sandbox("team", name, manifest), c.sandbox("team", name+"-twin", manifest)
			sandbox := &v1alpha1.Sandbox{ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: name}}
			if err := yaml.UnmarshalStrict([]byte(manifest), &sandbox.Spec); err != nil {
				c.Fatal(err)
			}
			service := machine.Service(machine.SandboxOwner(sandbox), machine.Name(name, "uid"), resolve.Merge(name, nil, sandbox.Spec.Blueprint))
			dependent := c.sandbox("team", name+"-client", "network: {egress: None}", service)
			c.expect("to "+name, dependent, dependency, row[1])
			c.expect("to another like "+name, dependent, stranger, "")
			c.expect("to DNS", dependent, c.pod("kube-system", "k8s-app", "kube-dns"), "")
		}
	})
}

func TestWhatAnAdministratorOpensAndCloses(t *testing.T) {
	ranges := func(texts ...string) []netip.Prefix {
		parsed, err := machine.ParseRanges(texts)
		if err != nil {
			t.Fatal(err)
		}
		return parsed
	}
	const dns = "53/TCP 53/UDP"
	for name, row := range map[string]struct {
		settings      machine.Cluster
		address, want string
	}{
		"a cache at the Service's address": {machine.Cluster{Nameservers: []netip.Addr{netip.MustParseAddr("10.96.0.10")}}, "10.96.0.10", dns},
		"its neighbour":                    {machine.Cluster{Nameservers: []netip.Addr{netip.MustParseAddr("10.96.0.10")}}, "10.96.0.1", ""},
		"a listed server":                  {machine.Cluster{DNSServers: ranges("fd00::a")}, "fd00::a", dns},
		"any server":                       {machine.Cluster{AnyDNSServer: true}, "192.168.1.1", dns},
		"a public range of pods":           {machine.Cluster{PrivateRanges: ranges("203.0.113.9/24")}, "203.0.113.200", ""},
		"a public range of pods, IPv6":     {machine.Cluster{PrivateRanges: ranges("2001:db8::/32")}, "2001:db8::7", ""},
		"past that range":                  {machine.Cluster{PrivateRanges: ranges("203.0.113.0/25")}, "203.0.113.200", everyPort},
	} {
		c := &paperCluster{T: t, podAddress: netip.MustParseAddr("10.244.1.5"), settings: row.settings}
		c.expect(name, c.sandbox("team", "default", "{}"), hostAt(row.address), row.want)
		c.expect(name+", with egress None", c.sandbox("team", "none", "network: {egress: None}"), hostAt(row.address), "")
	}
	for _, text := range []string{"dns.example", "0.0.0.0/0", "::/0", "10.0.0.0/33", "::ffff:10.0.0.0/104", ""} {
		if parsed, err := machine.ParseRanges([]string{text}); err == nil {
			t.Errorf("%q was read as %v", text, parsed)
		}
	}
}

func TestWhoMayReachAGuest(t *testing.T) {
	for _, egress := range []string{"Internet", "None", "Unrestricted"} {
		t.Run(egress, func(t *testing.T) {
			inBothFamilies(t, func(c *paperCluster) {
				network := func(rest string) string { return "network: {egress: " + egress + ", " + rest + "}" }
				const friends = "allowFrom: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: friends}}}]"
				const offered, control = "80/TCP 9000/UDP", "22/TCP 7476/TCP"
				const both = "22/TCP 80/TCP 7476/TCP 9000/UDP"
				closed := c.sandbox("team", "closed", network(""))
				peersOnly := c.sandbox("team", "peers-only", network(friends))
				web := c.sandbox("team", "web", network(twoPorts))
				shared := c.sandbox("team", "shared", network(twoPorts+", "+friends))
				for name, row := range map[string]struct {
					from                endpoint
					closed, web, shared string
				}{
					"the manager":                     {c.pod("sandbar-system", "app.kubernetes.io/name", "sandbar"), control, control, control},
					"virt-api":                        {c.pod("kubevirt", "kubevirt.io", "virt-api"), control, both, both},
					"a pod beside the manager":        {c.pod("sandbar-system", "app", "other"), "", "", ""},
					"a pod beside virt-api":           {c.pod("kubevirt", "kubevirt.io", "virt-launcher"), "", "", ""},
					"a pod labelled like the manager": {c.pod("other", "app.kubernetes.io/name", "sandbar"), "", "", ""},
					"a pod labelled like virt-api":    {c.pod("other", "kubevirt.io", "virt-api"), "", "", ""},
					"a pod of its namespace":          {c.pod("team", "app", "client"), "", offered, ""},
					"a pod of another namespace":      {c.pod("other", "app", "client"), "", "", ""},
					"a pod that allowFrom names":      {c.pod("friends", "app", "client"), "", "", offered},
					"an unrestricted sandbox":         {c.sandbox("team", "free", "network: {egress: Unrestricted}"), "", offered, ""},
					"DNS":                             {c.pod("kube-system", "k8s-app", "kube-dns"), "", "", ""},
					"the internet, IPv4":              {hostAt("203.0.113.7"), "", "", ""},
					"the internet, IPv6":              {hostAt("2001:db8::7"), "", "", ""},
				} {
					c.expect(name+" to a guest with no ports", row.from, closed, row.closed)
					c.expect(name+" to a guest with allowFrom and no ports", row.from, peersOnly, row.closed)
					c.expect(name+" to a guest with ports", row.from, web, row.web)
					c.expect(name+" to a guest with ports and allowFrom", row.from, shared, row.shared)
				}
			})
		})
	}
}

func TestOnlyTheAgentOfTheModeIsReachable(t *testing.T) {
	inBothFamilies(t, func(c *paperCluster) {
		manager := c.pod("sandbar-system", "app.kubernetes.io/name", "sandbar")
		for mode, want := range map[string]string{"Managed": "22/TCP 7476/TCP", "External": "22/TCP 7475/TCP", "None": "22/TCP"} {
			c.expect(mode, manager, c.sandbox("team", strings.ToLower(mode), "agent: {mode: "+mode+"}"), want)
		}
	})
}

func TestAllowToOpensNoMoreThanItNames(t *testing.T) {
	inBothFamilies(t, func(c *paperCluster) {
		const rules = `allowTo: [{to: [{ipBlock: {cidr: 10.9.0.0/16}}]}, {to: [{podSelector: {matchLabels: {app: db}}}], ports: [{port: 80}]}]`
		for egress, internet := range map[string]string{"Internet": everyPort, "None": ""} {
			guest := c.sandbox("team", strings.ToLower(egress), "network: {egress: "+egress+", "+rules+"}")
			c.expect(egress+" to the block", guest, hostAt("10.9.1.1"), everyPort)
			c.expect(egress+" past the block", guest, hostAt("10.10.0.0"), "")
			c.expect(egress+" to the pod", guest, c.pod("team", "app", "db"), "80/TCP")
			c.expect(egress+" to its like in another namespace", guest, c.pod("other", "app", "db"), "")
			c.expect(egress+" to the internet", guest, hostAt("203.0.113.7"), internet)
		}
		c.expect("another sandbox to the block", c.sandbox("team", "plain", "{}"), hostAt("10.9.1.1"), "")
	})
}

// A guest has no policy of its own while it dies.
func TestDefaultDenyAloneClosesAGuestAndNoOtherPod(t *testing.T) {
	inBothFamilies(t, func(c *paperCluster) {
		guest := c.sandbox("team", "dying", "network: {egress: Unrestricted, "+twoPorts+"}")
		c.policies = []*networkingv1.NetworkPolicy{machine.DefaultDeny("team")}
		for name, other := range map[string]endpoint{
			"a pod of its namespace": c.pod("team", "app", "db"),
			"DNS":                    c.pod("kube-system", "k8s-app", "kube-dns"),
			"the internet":           hostAt("203.0.113.7"),
		} {
			c.expect("to "+name, guest, other, "")
			c.expect("from "+name, other, guest, "")
			bystander := c.pod("team", "kubevirt.io", "virt-launcher")
			c.expect("someone else's VM to "+name, bystander, other, everyPort)
			c.expect("someone else's VM from "+name, other, bystander, everyPort)
		}
	})
}
