package localvirt

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// dialService plays kube-proxy and the network plugin for one connection from the guest. It asks the API server each
// time, so it is never behind, and a cluster whose guests do not connect watches nothing.
func (i *Instance) dialService(ctx context.Context, address netip.AddrPort) (conn net.Conn, err error) {
	defer func() {
		if err != nil { // the guest sees only a reset
			i.host.log.Info("A connection to a Service was reset", "vmi", client.ObjectKeyFromObject(i.vmi), "to", address, "reason", err)
		}
	}()
	h, source := i.host, i.currentPod()
	if source == nil {
		return nil, errors.New("the guest has no pod")
	}
	target, port, err := h.endpoint(ctx, address)
	if err != nil {
		return nil, err
	}
	backend, err := h.instanceOfPod(ctx, client.ObjectKeyFromObject(target))
	if err != nil {
		return nil, err
	}
	var policies networkingv1.NetworkPolicyList
	from, to := peer{pod: source}, peer{pod: target}
	if err := errors.Join(
		h.live.Get(ctx, client.ObjectKeyFromObject(source), source), h.live.List(ctx, &policies),
		h.live.Get(ctx, client.ObjectKey{Name: source.Namespace}, &from.namespace),
		h.live.Get(ctx, client.ObjectKey{Name: target.Namespace}, &to.namespace),
	); err != nil {
		return nil, err
	}
	if direction := deniedBy(policies.Items, from, to, port); direction != "" {
		return nil, fmt.Errorf("no NetworkPolicy allows the %s to port %d of pod %s", direction, port, target.Name)
	}
	conn, _, err = backend.dial(ctx, int(port))
	return conn, err
}

// endpoint picks one of the running pods behind a Service's address, and gives the port there.
func (h *Host) endpoint(ctx context.Context, address netip.AddrPort) (*corev1.Pod, int32, error) {
	var services corev1.ServiceList
	if err := h.live.List(ctx, &services, client.MatchingFields{"spec.clusterIP": address.Addr().String()}); err != nil {
		return nil, 0, err
	}
	for _, service := range services.Items {
		for _, port := range service.Spec.Ports {
			// A targetPort that is a name has no number, since launcher pods name no port.
			if port.Port != int32(address.Port()) || port.Protocol != corev1.ProtocolTCP || port.TargetPort.IntVal == 0 || len(service.Spec.Selector) == 0 {
				continue
			}
			var pods corev1.PodList
			if err := h.live.List(ctx, &pods, client.InNamespace(service.Namespace), client.MatchingLabels(service.Spec.Selector)); err != nil {
				return nil, 0, err
			}
			running := slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool {
				return pod.Status.Phase != corev1.PodRunning || pod.DeletionTimestamp != nil
			})
			if len(running) > 0 {
				return &running[rand.IntN(len(running))], port.TargetPort.IntVal, nil
			}
		}
	}
	return nil, 0, errors.New("there is no endpoint")
}
