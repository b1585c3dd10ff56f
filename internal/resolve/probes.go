package resolve

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"net/url"
	"strings"
	"time"

	"sandbar.dev/sandbar/agent"
	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/internal/problem"
)

const (
	defaultProbePeriod    = 5 * time.Second
	defaultProbeTimeout   = 3 * time.Second
	defaultProbeThreshold = 3
)

func (s Spec) validateProbes() error {
	switch {
	case len(s.Probes) == 0:
		return nil
	case s.AgentMode != v1alpha1.AgentManaged:
		return problem.Hopeless.New(v1alpha1.ReasonAgentRequired,
			"only Sandbar's own agent runs readiness.probes, and agent.mode is %s: remove them, or create the Sandbox again without agent.mode", s.AgentMode)
	case s.WaitFor != v1alpha1.WaitAuto && s.WaitFor != v1alpha1.WaitBootstrap:
		return invalid("readiness.probes run once the recipe has finished, and readiness.waitFor %s does not wait for that: set it to Auto", s.WaitFor)
	}
	for _, probe := range s.Probes {
		if strings.ContainsRune(probe.Run, 0) {
			return invalid("probe %q has a NUL byte: remove it", probe.Name)
		}
		if _, err := url.Parse("http://guest" + value(probe.HTTPGet).Path); err != nil {
			return invalid("the path of probe %q is not that of a URL: write a %% as %%25", probe.Name)
		}
	}
	return nil
}

// AgentProbes returns the Probes, in order, as an agent is to run them after a delivery.
func (s Spec) AgentProbes(delivery int64) (probes []agent.Probe) {
	for _, source := range s.Probes {
		probe := agent.Probe{
			Delivery: delivery, Port: uint16(value(source.TCPSocket).Port), Service: value(source.Service).Name,
			PeriodMS: source.Period.Or(defaultProbePeriod).Milliseconds(), TimeoutMS: source.Timeout.Or(defaultProbeTimeout).Milliseconds(),
			FailureThreshold: cmp.Or(source.FailureThreshold, defaultProbeThreshold),
		}
		if get := source.HTTPGet; get != nil {
			probe.Port, probe.Path = uint16(get.Port), cmp.Or(get.Path, "/")
		}
		if source.Run != "" {
			probe.Run = cmp.Or(cleanScript(source.Run), "\n")
		}
		probe.ID = fmt.Sprintf("%.8x", sha256.Sum256(fmt.Appendf(nil, "%q %#v", source.Name, probe)))
		probes = append(probes, probe)
	}
	return probes
}

// EndpointFollowsReady reports whether the Service is to have an endpoint only while the Sandbox is Ready.
func (s Spec) EndpointFollowsReady() bool {
	return len(s.Probes) > 0 && !value(s.Network.PublishNotReadyAddresses)
}
