package localvirt

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/streaming/pkg/httpstream/wsstream"

	virtv1 "sandbar.dev/sandbar/internal/kubevirt"
)

// forwardToPod is the kubelet's side of a pod's portforward, for one port over a websocket, with the kubelet's own
// library. It accepts before it connects, so a refusal comes later, on the second channel.
func (h *Host) forwardToPod(w http.ResponseWriter, r *http.Request) {
	port, err := strconv.ParseUint(r.URL.Query().Get(corev1.PortHeader), 10, 16)
	if err != nil {
		http.Error(w, "localvirt forwards one port, over a websocket", http.StatusBadRequest)
		return
	}
	instance, err := h.instanceOfPod(r.Context(), keyOf(r))
	if err != nil {
		http.Error(w, err.Error(), http.StatusNotFound)
		return
	}
	socket := wsstream.NewConn(map[string]wsstream.ChannelProtocolConfig{
		"v4.channel.k8s.io": {Binary: true, Channels: []wsstream.ChannelType{wsstream.ReadWriteChannel, wsstream.WriteChannel}},
	})
	_, channels, err := socket.Open(w, r)
	if err != nil {
		return // Open has answered
	}
	defer socket.Close()
	for _, channel := range channels {
		_, _ = channel.Write(binary.LittleEndian.AppendUint16(nil, uint16(port))) // the copies below fail too
	}
	guest, exposed, err := instance.dial(r.Context(), int(port))
	if err != nil {
		fmt.Fprintf(channels[1], "error forwarding port %d to pod %s: %v", port, keyOf(r).Name, err)
		return
	}
	defer guest.Close()
	ctx, cancel := context.WithCancel(exposed)
	defer cancel()
	go func() { _, _ = io.Copy(guest, channels[0]); cancel() }()
	go func() { _, _ = io.Copy(channels[0], guest); cancel() }()
	<-ctx.Done()
}

// serveConsoleLog is the kubelet's side of a pod's log, with tailLines and follow.
func (h *Host) serveConsoleLog(w http.ResponseWriter, r *http.Request) {
	instance, err := h.instanceOfPod(r.Context(), keyOf(r))
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	text, sent := instance.Console(), 0
	if count, err := strconv.Atoi(r.URL.Query().Get("tailLines")); err == nil {
		lines := slices.Collect(strings.Lines(text))
		sent = len(strings.Join(lines[:max(0, len(lines)-count)], ""))
	}
	for ; sent <= len(text); text = instance.Console() {
		_, _ = io.WriteString(w, text[sent:]) // the request's context tells of a client that has gone
		sent, _ = len(text), http.NewResponseController(w).Flush()
		if r.URL.Query().Get("follow") != "true" || !instance.Alive() || !sleep(r.Context(), 200*time.Millisecond) {
			return
		}
	}
}

// instanceOfPod fails unless the pod is the one that holds the instance now.
func (h *Host) instanceOfPod(ctx context.Context, key types.NamespacedName) (*Instance, error) {
	pod := &corev1.Pod{}
	if err := h.live.Get(ctx, key, pod); err != nil {
		return nil, err
	}
	instance, err := h.Instance(pod.Namespace, pod.Annotations[virtv1.DomainAnnotation])
	if err != nil {
		return nil, err
	}
	if current := instance.currentPod(); current == nil || current.UID != pod.UID {
		return nil, fmt.Errorf("pod %s is not running", key)
	}
	return instance, nil
}
