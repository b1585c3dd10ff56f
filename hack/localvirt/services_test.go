package localvirt_test

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"sandbar.dev/sandbar/hack/guests"
	"sandbar.dev/sandbar/hack/localvirt"
	"sandbar.dev/sandbar/hack/setup"
)

const (
	servicePort, targetPort = 22, 7100 // the client's own sshd holds the first, and must not answer
	reset                   = "reset"
)

// newServer returns a lab whose guest answers "server" on targetPort, and has no cloud-init to wait for.
func (l *lab) newServer() *lab {
	server := newLab(l.TB, localvirt.Container)
	server.useImage(localvirt.Image{Release: setup.Debian12, Files: map[string]guests.File{
		"/etc/systemd/system/greet.socket":                {Data: fmt.Appendf(nil, "[Socket]\nListenStream=%d\nAccept=yes\n", targetPort)},
		"/etc/systemd/system/greet@.service":              {Data: []byte("[Service]\nExecStart=echo server\nStandardOutput=socket\n")},
		"/etc/systemd/system/sockets.target.d/greet.conf": {Data: []byte("[Unit]\nWants=greet.socket\n")},
	}})
	server.vm.Spec.Template.ObjectMeta.Labels = map[string]string{"app": "server"}
	return server
}

// service returns the cluster IP of a new Service for the pods of an app.
func (l *lab) service(name, app string) string {
	l.Helper()
	service := &corev1.Service{ObjectMeta: l.meta(name), Spec: corev1.ServiceSpec{
		Selector: map[string]string{"app": app},
		Ports:    []corev1.ServicePort{{Port: servicePort, TargetPort: intstr.FromInt32(targetPort)}},
	}}
	l.create(service)
	return service.Spec.ClusterIP
}

// ask is a command that prints the first line from an address, or reset.
func ask(ip string, port int) string {
	return fmt.Sprintf("bash -c 'head -n1 </dev/tcp/%s/%d' 2>&1 | sed -n '1{s/.*Connection reset by peer/%s/;p}'", ip, port, reset)
}

func (l *lab) expectAnswer(ip string, port int, want string) {
	l.Helper()
	l.expect(ask(ip, port), want)
}

// expectPolicies shows that the guest's connections to the server's Service follow the policies of both ends.
func (l *lab) expectPolicies(server *lab, ip string) {
	l.Helper()
	only := func(other *lab) []networkingv1.NetworkPolicyPeer {
		return []networkingv1.NetworkPolicyPeer{{
			NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: other.vm.Namespace}},
			PodSelector:       &metav1.LabelSelector{MatchLabels: other.vm.Spec.Template.ObjectMeta.Labels},
		}}
	}
	egress := func(name string, port int32) *networkingv1.NetworkPolicy {
		return &networkingv1.NetworkPolicy{ObjectMeta: l.meta(name), Spec: networkingv1.NetworkPolicySpec{
			Egress: []networkingv1.NetworkPolicyEgressRule{{To: only(server), Ports: []networkingv1.NetworkPolicyPort{{Port: new(intstr.FromInt32(port))}}}},
		}}
	}
	ingress := func(name string, from []networkingv1.NetworkPolicyPeer) *networkingv1.NetworkPolicy {
		return &networkingv1.NetworkPolicy{ObjectMeta: server.meta(name), Spec: networkingv1.NetworkPolicySpec{
			Ingress: []networkingv1.NetworkPolicyIngressRule{{From: from}},
		}}
	}
	for _, step := range []struct {
		policy *networkingv1.NetworkPolicy
		want   string
	}{
		{egress("to-the-service-port", servicePort), reset},
		{egress("to-the-target-port", targetPort), "server"},
		{ingress("from-another-pod", only(server)), reset},
		{ingress("from-the-client", only(l)), "server"},
	} {
		l.Log("adding the policy", step.policy.Name)
		l.create(step.policy)
		l.expectAnswer(ip, servicePort, step.want)
	}
}
