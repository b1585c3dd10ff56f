package machine

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"sandbar.dev/sandbar/agent"
	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/internal/resolve"
)

// DefaultDenyName is the name of the standing policy in each namespace.
const DefaultDenyName = "sandbar-fence"

const sshPort = 22

var bothWays = []networkingv1.PolicyType{networkingv1.PolicyTypeIngress, networkingv1.PolicyTypeEgress}

// DefaultDeny denies all traffic to and from Sandbar's pods. It has no owner, so that it is still there while a guest dies.
func DefaultDeny(namespace string) *networkingv1.NetworkPolicy {
	return &networkingv1.NetworkPolicy{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: DefaultDenyName, Labels: map[string]string{v1alpha1.LabelMachine: ""}},
		Spec: networkingv1.NetworkPolicySpec{
			PodSelector: metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{
				{Key: v1alpha1.LabelMachine, Operator: metav1.LabelSelectorOpExists},
			}},
			PolicyTypes: bothWays,
		},
	}
}

// Policy opens what one VM needs. It is written as the API server stores it, so that drift shows in a comparison.
// dependencies are the Services of the Sandboxes that it depends on.
func Policy(owner Owner, name string, spec resolve.Spec, cluster Cluster, dependencies ...*corev1.Service) *networkingv1.NetworkPolicy {
	return &networkingv1.NetworkPolicy{
		ObjectMeta: owner.meta(name, name),
		Spec: networkingv1.NetworkPolicySpec{
			PodSelector: metav1.LabelSelector{MatchLabels: map[string]string{v1alpha1.LabelMachine: name}},
			PolicyTypes: bothWays,
			Ingress:     ingress(spec, cluster),
			Egress:      append(egress(spec.Network, cluster), toServices(dependencies)...),
		},
	}
}

func ingress(spec resolve.Spec, cluster Cluster) []networkingv1.NetworkPolicyIngressRule {
	control := []networkingv1.NetworkPolicyPort{policyPort("TCP", sshPort)}
	switch spec.AgentMode {
	case v1alpha1.AgentManaged:
		control = append(control, policyPort("TCP", agent.Port))
	case v1alpha1.AgentExternal:
		control = append(control, policyPort("TCP", agent.PlainPort))
	}
	var offered []networkingv1.NetworkPolicyPort
	for _, port := range spec.Network.Ports {
		offered = append(offered, policyPort(port.Protocol, port.Port))
	}
	rules := []networkingv1.NetworkPolicyIngressRule{
		{From: pods(cluster.ManagerNamespace, "app.kubernetes.io/name", "sandbar"), Ports: control},
		// virt-api serves portforward, for virtctl and for users of the plugin who may not forward to pods.
		{From: pods(cluster.KubeVirtNamespace, "kubevirt.io", "virt-api"), Ports: slices.Concat(control, offered)},
	}
	if len(offered) == 0 { // a rule with no ports would open them all
		return rules
	}
	from := (&v1alpha1.Network{AllowFrom: spec.Network.AllowFrom}).DeepCopy().AllowFrom // other VMs may share the spec's memory
	if len(from) == 0 {
		from = []networkingv1.NetworkPolicyPeer{{PodSelector: &metav1.LabelSelector{}}}
	}
	return append(rules, networkingv1.NetworkPolicyIngressRule{From: from, Ports: offered})
}

func egress(network v1alpha1.Network, cluster Cluster) []networkingv1.NetworkPolicyEgressRule {
	var rules []networkingv1.NetworkPolicyEgressRule
	switch network.Egress {
	case v1alpha1.EgressInternet:
		rules = append(dns(cluster), internet(cluster))
	case v1alpha1.EgressUnrestricted:
		rules = []networkingv1.NetworkPolicyEgressRule{{}}
	}
	for _, rule := range network.AllowTo {
		rule.Ports = slices.Clone(rule.Ports)
		for i := range rule.Ports {
			rule.Ports[i].Protocol = ptr.To(ptr.Deref(rule.Ports[i].Protocol, corev1.ProtocolTCP))
		}
		rules = append(rules, rule)
	}
	return rules
}

// toServices names the pods, since a policy applies once a Service's address has been translated.
func toServices(services []*corev1.Service) (rules []networkingv1.NetworkPolicyEgressRule) {
	for _, service := range services {
		selector := &metav1.LabelSelector{MatchLabels: map[string]string{v1alpha1.LabelMachine: service.Labels[v1alpha1.LabelMachine]}}
		rule := networkingv1.NetworkPolicyEgressRule{To: []networkingv1.NetworkPolicyPeer{{PodSelector: selector}}}
		for _, port := range service.Spec.Ports {
			rule.Ports = append(rule.Ports, policyPort(string(port.Protocol), port.Port))
		}
		if len(rule.Ports) > 0 { // a rule with no ports would open them all
			rules = append(rules, rule)
		}
	}
	return rules
}

func dns(cluster Cluster) []networkingv1.NetworkPolicyEgressRule {
	on := func(port int32) []networkingv1.NetworkPolicyPort {
		return []networkingv1.NetworkPolicyPort{policyPort("UDP", port), policyPort("TCP", port)}
	}
	// A cache on the node answers at a link-local address, or at the one that it took over from the cluster's Service.
	servers := slices.Concat(pods("kube-system", "k8s-app", "kube-dns"), pods("kube-system", "k8s-app", "node-local-dns"))
	servers = append(servers, addresses(linkLocal))
	for _, server := range cluster.Nameservers {
		servers = append(servers, addresses(netip.PrefixFrom(server, server.BitLen())))
	}
	for _, block := range cluster.DNSServers {
		servers = append(servers, addresses(block))
	}
	if cluster.AnyDNSServer {
		servers = nil
	}
	return []networkingv1.NetworkPolicyEgressRule{
		{To: servers, Ports: on(53)},
		{To: pods("openshift-dns", "dns.operator.openshift.io/daemonset-dns", "default"), Ports: on(5353)},
	}
}

func internet(cluster Cluster) networkingv1.NetworkPolicyEgressRule {
	v4, v6 := addresses(netip.PrefixFrom(netip.IPv4Unspecified(), 0)), addresses(netip.PrefixFrom(netip.IPv6Unspecified(), 0))
	for _, private := range slices.Concat(PrivateRanges, cluster.PrivateRanges) {
		family := v6.IPBlock
		if private.Addr().Is4() {
			family = v4.IPBlock
		}
		family.Except = append(family.Except, private.String())
	}
	return networkingv1.NetworkPolicyEgressRule{To: []networkingv1.NetworkPolicyPeer{v4, v6}}
}

func addresses(block netip.Prefix) networkingv1.NetworkPolicyPeer {
	return networkingv1.NetworkPolicyPeer{IPBlock: &networkingv1.IPBlock{CIDR: block.String()}}
}

func pods(namespace, label, value string) []networkingv1.NetworkPolicyPeer {
	return []networkingv1.NetworkPolicyPeer{{
		NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: namespace}},
		PodSelector:       &metav1.LabelSelector{MatchLabels: map[string]string{label: value}},
	}}
}

func policyPort(protocol string, port int32) networkingv1.NetworkPolicyPort {
	return networkingv1.NetworkPolicyPort{Protocol: ptr.To(corev1.Protocol(protocol)), Port: ptr.To(intstr.FromInt32(port))}
}

// labelNotReady is on no pod, so a Service that selects it has no endpoint.
const labelNotReady = "sandbar.dev/until-ready"

// Selector is that of the Service for the VM called name.
func Selector(name string, spec resolve.Spec, ready bool) map[string]string {
	if spec.EndpointFollowsReady() && !ready {
		return map[string]string{v1alpha1.LabelMachine: name, labelNotReady: "no-endpoint"}
	}
	return map[string]string{v1alpha1.LabelMachine: name}
}

// Service offers the ports of the VM called name, under the owner's name, as for a Sandbox that is not Ready yet. It is
// nil when there are none.
func Service(owner Owner, name string, spec resolve.Spec) *corev1.Service {
	if len(spec.Network.Ports) == 0 {
		return nil
	}
	service := &corev1.Service{ObjectMeta: owner.meta(owner.Name, name)}
	service.Spec.Selector = Selector(name, spec, false)
	for _, port := range spec.Network.Ports {
		service.Spec.Ports = append(service.Spec.Ports, corev1.ServicePort{
			Name: port.Name, Protocol: corev1.Protocol(port.Protocol), Port: port.Port, TargetPort: intstr.FromInt32(port.Port),
		})
	}
	return service
}
