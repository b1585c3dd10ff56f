package status

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sandbar.dev/sandbar/api/v1alpha1"
)

// The containers of KubeVirt's pod that run the guest, and that print its console.
const (
	computeContainer = "compute"
	ConsoleContainer = "guest-console-log"
)

// AddressOf prefers IPv4, which every guest gets by DHCP.
func AddressOf(pod *corev1.Pod) (address string) {
	for _, own := range pod.Status.PodIPs {
		if !strings.Contains(own.IP, ":") {
			return own.IP
		}
		address = own.IP
	}
	return address
}

// containersOf takes a pod that may be nil.
func containersOf(pod *corev1.Pod) []corev1.ContainerStatus {
	if pod == nil {
		return nil
	}
	return slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
}

// failedPull returns the state of a container whose image cannot be pulled, or nil.
func failedPull(pod *corev1.Pod) *corev1.ContainerStateWaiting {
	for _, container := range containersOf(pod) {
		if waiting := container.State.Waiting; waiting != nil && (waiting.Reason == "ErrImagePull" || waiting.Reason == "ImagePullBackOff") {
			return waiting
		}
	}
	return nil
}

// containerTrouble says what keeps a container of the pod from starting.
func containerTrouble(pod *corev1.Pod) string {
	for _, container := range containersOf(pod) {
		switch waiting, last := container.State.Waiting, container.LastTerminationState.Terminated; {
		case waiting == nil || slices.Contains([]string{"", "ContainerCreating", "PodInitializing"}, waiting.Reason):
		case last != nil:
			return containerFailure(container.Name, last)
		default:
			return joined(fmt.Sprintf("its container %s waits with %s", container.Name, waiting.Reason), waiting.Message)
		}
	}
	return ""
}

// TerminationOf says why a pod of KubeVirt's was evicted or has failed, and otherwise returns nil.
func TerminationOf(pod *corev1.Pod) *v1alpha1.Termination {
	instance := metav1.GetControllerOfNoCopy(pod)
	if instance == nil {
		return nil
	}
	ended := func(reason, message string) *v1alpha1.Termination {
		return &v1alpha1.Termination{Instance: string(instance.UID), Reason: reason, Message: message}
	}
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.DisruptionTarget && condition.Status == corev1.ConditionTrue {
			return ended("Evicted", joined("its pod was evicted", condition.Message))
		}
	}
	if pod.Status.Phase == corev1.PodFailed && pod.Status.Reason != "" {
		return ended(pod.Status.Reason, joined("its pod failed with "+pod.Status.Reason, pod.Status.Message))
	}
	// Once the guest has run, the other containers only follow it.
	containers := containersOf(pod)
	if at := slices.IndexFunc(containers, func(c corev1.ContainerStatus) bool { return c.Name == computeContainer && c.State.Terminated != nil }); at >= 0 {
		containers = containers[at : at+1]
	} else if pod.Status.Phase != corev1.PodFailed {
		return nil
	}
	for _, container := range containers {
		// A container that was told to end may exit with any code. But where the kernel kills only QEMU, KubeVirt deletes
		// the pod before it says OOMKilled.
		if state := container.State.Terminated; state != nil && (state.ExitCode != 0 && pod.DeletionTimestamp == nil || state.Reason == "OOMKilled") {
			return ended(cmp.Or(state.Reason, "Error"), containerFailure(container.Name, state))
		}
	}
	return nil
}

func containerFailure(name string, state *corev1.ContainerStateTerminated) string {
	failure := fmt.Sprintf("its container %s failed with %s (exit code %d)", name, cmp.Or(state.Reason, "Error"), state.ExitCode)
	switch message := strings.TrimSpace(state.Message); {
	case state.Reason == "OOMKilled":
		return failure + ": the pod needs more memory than its limit allows or its node has left"
	case name == ConsoleContainer && state.Reason != "StartError": // the message is the end of its log, where a step may have printed a Secret
		return failure
	case strings.Contains(message, "/container-disk-binary/"):
		return failure + ": KubeVirt's ImageVolume feature gate is on, and the node mounts no image volumes: " + message
	default:
		return joined(failure, causeIn(message))
	}
}

// causeIn finds why a container failed in the end of its log: a panic, else the last error, else a last line of plain
// text. KubeVirt logs in JSON, and its monitor always adds lines of its own after those of the launcher that died.
func causeIn(log string) string {
	var lastError, plain string
	for line := range strings.Lines(log) {
		var record struct{ Component, Level, Msg, Reason string }
		switch line = strings.TrimSpace(line); {
		case strings.HasPrefix(line, "panic: "), strings.HasPrefix(line, "fatal error: "):
			return line
		case json.Unmarshal([]byte(line), &record) != nil && !strings.HasPrefix(line, "{"): // the kubelet may cut the last record short
			plain = line
			continue
		case record.Component != "virt-launcher-monitor" && (record.Level == "error" || record.Level == "fatal"):
			lastError = joined(record.Msg, record.Reason)
		}
		plain = ""
	}
	return cmp.Or(lastError, plain)
}

func joined(what, cause string) string { return strings.TrimSuffix(what+": "+cause, ": ") }

// lastTermination keeps only one that explains the state of things: why there is no instance, or why there is this one.
func (o Observation) lastTermination() *v1alpha1.Termination {
	last, machine := o.Previous.LastTermination, o.Machine
	if seen := machine.Termination; seen != nil && (seen.Instance == o.Previous.Instance || seen.Instance == machine.Failed) {
		clean := filter{o.Goal.Secrets}
		last = &v1alpha1.Termination{Instance: seen.Instance, Reason: clean.line(seen.Reason, maxWord), Message: clean.line(seen.Message, 2*maxLine)}
	}
	switch {
	case last == nil, o.Lifetime.Halted():
	case machine.Running && last.Instance == machine.Instance: // KubeVirt has yet to notice
		return o.Previous.LastTermination
	case machine.Running && machine.Instance != o.Previous.Instance && last.Instance != o.Previous.Instance:
	case machine.Instance == "" && o.Previous.Instance != "" && last.Instance != o.Previous.Instance && last.Instance != machine.Failed:
	default:
		return last
	}
	return nil
}

// withTermination adds to a message why the last instance ended, if that is known.
func withTermination(message string, last *v1alpha1.Termination) string {
	if last == nil {
		return message
	}
	return message + "; the last instance ended because " + last.Message
}
