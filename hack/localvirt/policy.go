package localvirt

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
)

// peer is one end of a connection.
type peer struct {
	pod       *corev1.Pod
	namespace corev1.Namespace
}

// deniedBy returns the direction whose policies deny a TCP connection to a pod's port, or nothing. The policies must
// have the API server's defaults.
func deniedBy(policies []networkingv1.NetworkPolicy, from, to peer, port int32) networkingv1.PolicyType {
	if from.pod.UID == to.pod.UID {
		return "" // no policy keeps a pod from itself
	}
	var egressIsolated, egressAllowed, ingressIsolated, ingressAllowed bool
	for _, policy := range policies {
		if from.isolatedBy(policy, networkingv1.PolicyTypeEgress) {
			egressIsolated = true
			for _, rule := range policy.Spec.Egress {
				egressAllowed = egressAllowed || to.among(rule.To, policy.Namespace) && portAmong(rule.Ports, port)
			}
		}
		if to.isolatedBy(policy, networkingv1.PolicyTypeIngress) {
			ingressIsolated = true
			for _, rule := range policy.Spec.Ingress {
				ingressAllowed = ingressAllowed || from.among(rule.From, policy.Namespace) && portAmong(rule.Ports, port)
			}
		}
	}
	switch {
	case egressIsolated && !egressAllowed:
		return networkingv1.PolicyTypeEgress
	case ingressIsolated && !ingressAllowed:
		return networkingv1.PolicyTypeIngress
	}
	return ""
}

func (p peer) isolatedBy(policy networkingv1.NetworkPolicy, direction networkingv1.PolicyType) bool {
	return policy.Namespace == p.pod.Namespace && slices.Contains(policy.Spec.PolicyTypes, direction) && selects(&policy.Spec.PodSelector, p.pod.Labels)
}

// among reports whether a rule of a policy in the namespace admits the peer.
func (p peer) among(peers []networkingv1.NetworkPolicyPeer, namespace string) bool {
	return len(peers) == 0 || slices.ContainsFunc(peers, func(other networkingv1.NetworkPolicyPeer) bool {
		if block := other.IPBlock; block != nil {
			return p.within(block.CIDR) && !slices.ContainsFunc(block.Except, p.within)
		}
		return (other.NamespaceSelector != nil || namespace == p.pod.Namespace) &&
			selects(other.NamespaceSelector, p.namespace.Labels) && selects(other.PodSelector, p.pod.Labels)
	})
}

func (p peer) within(cidr string) bool {
	block, _ := netip.ParsePrefix(cidr) // an invalid block holds nothing, and an invalid address is in none
	ip, _ := netip.ParseAddr(p.pod.Status.PodIP)
	return block.Contains(ip)
}

// portAmong matches no port that is given by name, since launcher pods name none.
func portAmong(ports []networkingv1.NetworkPolicyPort, port int32) bool {
	return len(ports) == 0 || slices.ContainsFunc(ports, func(p networkingv1.NetworkPolicyPort) bool {
		return ptr.Deref(p.Protocol, corev1.ProtocolTCP) == corev1.ProtocolTCP &&
			(p.Port == nil || p.Port.IntVal <= port && port <= ptr.Deref(p.EndPort, p.Port.IntVal))
	})
}

// selects takes a selector that is left out for one that matches all.
func selects(selector *metav1.LabelSelector, set labels.Set) bool {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	return selector == nil || err == nil && parsed.Matches(set)
}
