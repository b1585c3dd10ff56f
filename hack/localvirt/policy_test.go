package localvirt

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"
)

func TestPoliciesJudgeAConnection(t *testing.T) {
	t.Parallel()
	newPeer := func(namespace, app, ip string) peer {
		return peer{
			pod: &corev1.Pod{
				ObjectMeta: metav1.ObjectMeta{Namespace: namespace, UID: types.UID(ip), Labels: map[string]string{"app": app}},
				Status:     corev1.PodStatus{PodIP: ip},
			},
			namespace: corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"team": namespace}}},
		}
	}
	web, db, foreign := newPeer("a", "web", "10.1.0.1"), newPeer("a", "db", "10.2.0.1"), newPeer("b", "web", "10.3.0.1")
	const (
		egress, ingress = networkingv1.PolicyTypeEgress, networkingv1.PolicyTypeIngress
		out, in         = "policyTypes: [Egress], egress: ", "policyTypes: [Ingress], ingress: "
		isWeb, isDB     = "podSelector: {matchLabels: {app: web}}", "podSelector: {matchLabels: {app: db}}"
		inA, inB        = "namespaceSelector: {matchLabels: {team: a}}", "namespaceSelector: {matchLabels: {team: b}}"
	)
	// Each connection is to port 5432 of db, and each policy is in the namespace a.
	for _, c := range []struct {
		name  string
		from  peer
		specs []string
		want  networkingv1.PolicyType
	}{
		{"no policy", web, nil, ""},
		{"no egress rule", web, []string{out + "[]"}, egress},
		{"no ingress rule", web, []string{in + "[]"}, ingress},
		{"a pod and itself", db, []string{out + "[]", in + "[]"}, ""},
		{"policies that select the other end", web, []string{isDB + ", " + out + "[]", isWeb + ", " + in + "[]"}, ""},
		{"a policy in another namespace", foreign, []string{out + "[]"}, ""},
		{"rules of a type that is not listed", web, []string{out + "[]", in + "[{}], egress: [{}]"}, egress},
		{"policies add up", web, []string{out + "[]", out + "[{}]", out + "[{to: [{" + isWeb + "}]}]"}, ""},
		{"both ends must allow", web, []string{out + "[{}]", in + "[]"}, ingress},
		{"the right pods", web, []string{out + "[{to: [{" + isDB + "}]}]", in + "[{from: [{" + isWeb + "}]}]"}, ""},
		{"the wrong pod", web, []string{in + "[{from: [{" + isDB + "}]}]"}, ingress},
		{"a podSelector keeps to its namespace", foreign, []string{in + "[{from: [{" + isWeb + "}]}]"}, ingress},
		{"every namespace", foreign, []string{in + "[{from: [{namespaceSelector: {}}]}]"}, ""},
		{"the right namespace and pod", foreign, []string{in + "[{from: [{" + inB + ", " + isWeb + "}]}]"}, ""},
		{"the wrong namespace", foreign, []string{in + "[{from: [{" + inA + ", " + isWeb + "}]}]"}, ingress},
		{"the right namespace and the wrong pod", foreign, []string{in + "[{from: [{" + inB + ", " + isDB + "}]}]"}, ingress},
		{"one of two peers", foreign, []string{in + "[{from: [{" + isDB + "}, {" + inB + "}]}]"}, ""},
		{"the right block", web, []string{out + "[{to: [{ipBlock: {cidr: 10.0.0.0/8, except: [10.1.0.0/16]}}]}]"}, ""},
		{"an exception", web, []string{in + "[{from: [{ipBlock: {cidr: 10.0.0.0/8, except: [10.1.0.0/16]}}]}]"}, ingress},
		{"the wrong blocks", web, []string{out + "[{to: [{ipBlock: {cidr: 10.1.0.0/16}}, {ipBlock: {cidr: '::/0'}}]}]"}, egress},
		{"the right port", web, []string{out + "[{ports: [{port: 80}, {port: 5432}]}]"}, ""},
		{"the wrong ports", web, []string{in + "[{ports: [{port: 5431}, {port: 5433}, {port: postgres}]}]"}, ingress},
		{"the wrong protocol", web, []string{out + "[{ports: [{protocol: UDP, port: 5432}]}]"}, egress},
		{"every port", web, []string{out + "[{ports: [{protocol: TCP}]}]"}, ""},
		{"the end of a range", web, []string{out + "[{ports: [{port: 5000, endPort: 5432}]}]"}, ""},
		{"beyond a range", web, []string{out + "[{ports: [{port: 5000, endPort: 5431}]}]"}, egress},
		{"the pod and the port in different rules", web, []string{out + "[{to: [{" + isDB + "}], ports: [{port: 80}]}, {to: [{" + isWeb + "}], ports: [{port: 5432}]}]"}, egress},
	} {
		policies := make([]networkingv1.NetworkPolicy, len(c.specs))
		for n, spec := range c.specs {
			if err := yaml.UnmarshalStrict([]byte("{metadata: {namespace: a}, spec: {"+spec+"}}"), &policies[n]); err != nil {
				t.Fatalf("%s: %v", c.name, err)
			}
		}
		if got := deniedBy(policies, c.from, db, 5432); got != c.want {
			t.Errorf("%s: denied by %q, want %q", c.name, got, c.want)
		}
	}
}
