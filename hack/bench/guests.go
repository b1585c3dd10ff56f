package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/hack/cluster"
	"sandbar.dev/sandbar/hack/localvirt"
	"sandbar.dev/sandbar/hack/setup"
)

// The script of both VMs, and what it leaves on the console.
const (
	vmScript   = "#!/bin/sh\necho hello >/etc/motd\necho script-ended-$((6*7)) >/dev/console\n"
	vmFinished = "script-ended-42"
)

func (l *lab) useGuests(ctx context.Context, kind localvirt.Kind) error {
	patch := client.RawPatch("application/merge-patch+json", fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, localvirt.KindAnnotation, kind))
	for _, name := range []string{l.served, l.bare} {
		if err := l.Client.Patch(ctx, &corev1.Namespace{ObjectMeta: objectMeta(client.ObjectKey{Name: name})}, patch); err != nil {
			return err
		}
	}
	return nil
}

func scripted(key client.ObjectKey, script string) *v1alpha1.Sandbox {
	sandbox := newSandbox(key, "")
	sandbox.Spec.Recipe = &v1alpha1.Recipe{Script: script}
	return sandbox
}

// measureVMs boots the two of a pair side by side. Ours ends at Ready, and the other when its script has.
func (b *bench) measureVMs(ctx context.Context, l *lab) error {
	if _, err := setup.VMDisk(ctx, setup.Debian12); err != nil {
		return err
	}
	if err := l.useGuests(ctx, localvirt.VM); err != nil {
		return err
	}
	ours, baseline := make([]time.Duration, b.Pairs), make([]time.Duration, b.Pairs)
	for n := range b.Pairs {
		sandbox, plain := scripted(numbered(l.served, "vm", n), vmScript), scripted(numbered(l.bare, "vm", n), "")
		booted := make(chan error, 1)
		go func() {
			var err error
			baseline[n], err = l.bootPlain(ctx, plain)
			booted <- err
		}()
		var err error
		ours[n], err = l.timeToReady(ctx, client.ObjectKeyFromObject(sandbox), func() error { return l.Client.Create(ctx, sandbox) })
		if err := errors.Join(err, <-booted, l.Client.Delete(ctx, sandbox), l.Client.Delete(ctx, plain)); err != nil {
			return err
		}
		b.say("pair %d: Ready after %.1f s, plain cloud-init after %.1f s", n+1, ours[n].Seconds(), baseline[n].Seconds())
		err = await(ctx, "the pair to end", func() bool {
			_, oursEnded := l.Virt.Instance(l.served, l.sighting(client.ObjectKeyFromObject(sandbox)).Status.VirtualMachine)
			_, plainEnded := l.Virt.Instance(l.bare, plain.Name)
			return oursEnded != nil && plainEnded != nil
		})
		if err != nil {
			return err
		}
	}
	b.add(Row{
		Figure: "cold start in a real VM, median", Unit: "s", Limit: 1.05,
		Value: percentile(ours, 50).Seconds(), Baseline: percentile(baseline, 50).Seconds(),
	})
	return nil
}

// bootPlain boots the VM that Sandbar would, without the agent's disk and with the script as its whole user-data.
func (l *lab) bootPlain(ctx context.Context, sandbox *v1alpha1.Sandbox) (time.Duration, error) {
	sandbox.Spec.Recipe, sandbox.Spec.Agent = nil, &v1alpha1.Agent{Mode: v1alpha1.AgentNone}
	bare, err := newBareSandbox(sandbox)
	if err != nil {
		return 0, err
	}
	bare.content.Data = map[string][]byte{"userdata": []byte(vmScript)}
	began := time.Now()
	if err := cmp.Or(l.Client.Create(ctx, sandbox), bare.createParts(ctx, l)); err != nil {
		return 0, err
	}
	err = await(ctx, "plain cloud-init to run the script", func() bool {
		pause(ctx, 100*time.Millisecond)
		instance, err := l.Virt.Instance(l.bare, sandbox.Name)
		return err == nil && strings.Contains(instance.Console(), vmFinished)
	})
	return time.Since(began), err
}

// agentUsage prints the agent's peak resident KiB, and the nanoseconds that its threads have run.
const agentUsage = `pid=$(systemctl show --property=MainPID --value sandbar-agent)
awk '/^VmHWM/ {print $2}' /proc/$pid/status
awk '{sum += $1} END {printf "%.0f\n", sum}' /proc/$pid/task/*/schedstat`

// measureAgent watches the agent of a container guest that has run a recipe and is being polled.
func (b *bench) measureAgent(ctx context.Context, l *lab) error {
	size, err := releasedAgentSize(ctx, l.Dir)
	if err != nil {
		return err
	}
	b.add(Row{Figure: "agent's binary", Unit: "MiB", Value: float64(size) / mebibyte, Limit: 10})
	if err := l.useGuests(ctx, localvirt.Container); err != nil {
		return err
	}
	key := numbered(l.served, "agent", 0)
	if _, err := l.timeToReady(ctx, key, func() error { return l.Client.Create(ctx, newSandbox(key, "true")) }); err != nil {
		return err
	}
	instance, err := l.Virt.Instance(l.served, l.sighting(key).Status.VirtualMachine)
	if err != nil {
		return err
	}
	var peakKiB float64
	var ran [2]time.Duration
	for i, wait := range []time.Duration{aftermath, b.Idle} {
		pause(ctx, wait)
		output, err := instance.Exec(ctx, "sh", "-ec", agentUsage)
		_, unreadable := fmt.Sscan(output, &peakKiB, &ran[i])
		if err := cmp.Or(err, unreadable); err != nil {
			return fmt.Errorf("reading the agent's usage: %w", err)
		}
	}
	b.add(Row{Figure: "agent's peak memory", Unit: "MiB", Value: peakKiB / 1024, Limit: 16},
		Row{Figure: "agent's CPU between changes", Unit: "% of a core", Value: 100 * (ran[1] - ran[0]).Seconds() / b.Idle.Seconds(), Limit: 0.1})
	return nil
}

// releasedAgentSize builds the agent with the flags of make dist.
func releasedAgentSize(ctx context.Context, dir string) (int64, error) {
	path := filepath.Join(dir, string(cluster.AgentBinary))
	build := exec.CommandContext(ctx, "go", "build", "-trimpath", "-buildvcs=false", "-ldflags=-s", "-o", path, "sandbar.dev/sandbar/cmd/sandbar-agent")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		return 0, fmt.Errorf("building the agent: %w\n%s", err, output)
	}
	info, err := os.Stat(path)
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}
