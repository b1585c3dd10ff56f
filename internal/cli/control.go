package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/internal/cli/view"
	"sandbar.dev/sandbar/internal/status"
)

const fieldManager = "kubectl-sandbox"

func (p *plugin) retryCommand() *cobra.Command {
	return p.controlCommand(&cobra.Command{
		Use:   "retry NAME...",
		Short: "Resume a failed recipe, and read the template and references again",
		Long: `Set a new spec.revision, then wait. The guest is not restarted: steps that are done do nothing, and the one that
failed runs again. It refuses a Sandbox to which a new revision would give a new VM.`,
		Example: "  kubectl sandbox retry lab",
	}, v1alpha1.PowerRunning, "retried", func(c *cluster, ctx context.Context, name string) (*v1alpha1.Sandbox, error) {
		if sandbox, err := c.get(ctx, name); err == nil { // if not, the patch says why
			if outdated := meta.FindStatusCondition(sandbox.Status.Conditions, v1alpha1.ConditionOutdated); outdated != nil && outdated.Reason == v1alpha1.ReasonReplacementPending {
				return nil, fmt.Errorf("a retry would replace the VM of %s; if you want that, change spec.revision yourself: %s", sandbox.Name, status.Clean(outdated.Message))
			}
		}
		return c.patch(ctx, name, v1alpha1.SandboxSpec{Revision: time.Now().UTC().Format("retry-20060102-150405.000")})
	})
}

func (p *plugin) stopCommand() *cobra.Command {
	return p.controlCommand(&cobra.Command{
		Use:     "stop NAME...",
		Short:   "Shut Sandboxes down",
		Long:    "Set spec.powerState to Stopped, then wait. The root disk is discarded, unless machine.disk makes it persistent.",
		Example: "  kubectl sandbox stop lab",
	}, v1alpha1.PowerStopped, "stopping", (*cluster).stop)
}

func (p *plugin) startCommand() *cobra.Command {
	return p.controlCommand(&cobra.Command{
		Use:     "start NAME...",
		Short:   "Start Sandboxes that are stopped or expired",
		Long:    "Set spec.powerState to Running, then wait. lifetime.ttl counts afresh.",
		Example: "  kubectl sandbox start lab",
	}, v1alpha1.PowerRunning, "starting", (*cluster).start)
}

// controlCommand completes a verb that edits specs and then waits.
func (p *plugin) controlCommand(cmd *cobra.Command, goal v1alpha1.PowerState, done string,
	edit func(*cluster, context.Context, string) (*v1alpha1.Sandbox, error),
) *cobra.Command {
	var flags waitFlags
	flags.addTo(cmd)
	cmd.Args, cmd.ValidArgsFunction = arguments(1, unlimited), p.completeNames(unlimited)
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		return p.changeAndWait(cmd.Context(), names, flags, goal, func(c *cluster, ctx context.Context, name string) (*v1alpha1.Sandbox, error) {
			sandbox, err := edit(c, ctx, name)
			if err == nil && !flags.quiet {
				p.announce(name, done)
			}
			return sandbox, err
		})
	}
	return cmd
}

// announce reports a change in kubectl's words.
func (p *plugin) announce(name, what string) {
	fmt.Fprintf(p.Out, "sandbox.%s/%s %s\n", v1alpha1.GroupVersion.Group, bareName(name), what)
}

// patch sets the fields of the spec that are not empty.
func (c *cluster) patch(ctx context.Context, name string, spec v1alpha1.SandboxSpec) (*v1alpha1.Sandbox, error) {
	patch, err := json.Marshal(map[string]v1alpha1.SandboxSpec{"spec": spec})
	if err != nil {
		return nil, err
	}
	sandbox, err := c.sandboxes.Patch(ctx, bareName(name), types.MergePatchType, patch, metav1.PatchOptions{FieldManager: fieldManager})
	return sandbox, c.explain(err)
}

func (c *cluster) stop(ctx context.Context, name string) (*v1alpha1.Sandbox, error) {
	return c.patch(ctx, name, v1alpha1.SandboxSpec{PowerState: v1alpha1.PowerStopped})
}

// start renews the ttl, which counts from a change to Running that the operator has seen as a change.
func (c *cluster) start(ctx context.Context, name string) (*v1alpha1.Sandbox, error) {
	sandbox, err := c.get(ctx, name)
	if err != nil {
		return nil, err
	}
	if expiry := sandbox.Status.ExpiresAt; expiry != nil &&
		(sandbox.Spec.PowerState == v1alpha1.PowerStopped || sandbox.Status.Phase == v1alpha1.PhaseExpired || expiry.Time.Before(time.Now())) {
		if sandbox, err = c.stop(ctx, name); err != nil {
			return nil, err
		}
		if err := c.follow(ctx, sandbox, view.Current); err != nil {
			return nil, err
		}
	}
	return c.patch(ctx, name, v1alpha1.SandboxSpec{PowerState: v1alpha1.PowerRunning})
}

func (p *plugin) rmCommand() *cobra.Command {
	var ignoreNotFound bool
	cmd := &cobra.Command{
		Use:               "rm NAME...",
		Aliases:           []string{"delete"},
		Short:             "Delete Sandboxes",
		Long:              "Delete Sandboxes. Their VMs and root disks follow; claims named in machine.volumes stay.",
		Example:           "  kubectl sandbox rm lab ci-42",
		Args:              arguments(1, unlimited),
		ValidArgsFunction: p.completeNames(unlimited),
		RunE: func(cmd *cobra.Command, names []string) error {
			c, err := p.cluster()
			if err != nil {
				return err
			}
			var failures []error
			for _, name := range names {
				if err := c.sandboxes.Delete(cmd.Context(), bareName(name), metav1.DeleteOptions{}); err == nil {
					p.announce(name, "deleted")
				} else if !ignoreNotFound || !apierrors.IsNotFound(err) {
					failures = append(failures, c.explain(err))
				}
			}
			return errors.Join(failures...)
		},
	}
	cmd.Flags().BoolVar(&ignoreNotFound, "ignore-not-found", false, "count a Sandbox that does not exist as deleted")
	return cmd
}
