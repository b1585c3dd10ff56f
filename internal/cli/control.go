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
	"sandbar.dev/sandbar/internal/status"
)

const fieldManager = "kubectl-sandbox"

func (p *plugin) retryCommand() *cobra.Command {
	var flags waitFlags
	cmd := &cobra.Command{
		Use:   "retry NAME...",
		Short: "Resume a failed recipe or run a job again, and read the template and references again",
		Long: `Set a new spec.revision, then wait. The guest is not restarted: steps that are done do nothing, and the one that
failed runs again. A job runs again from its start. It refuses a Sandbox to which a new revision would give a new VM.`,
		Example:           "  kubectl sandbox retry lab",
		Args:              arguments(1, unlimited),
		ValidArgsFunction: p.completeNames(unlimited),
		RunE: func(cmd *cobra.Command, names []string) error {
			return p.changeAndWait(cmd.Context(), names, flags, v1alpha1.PowerRunning, p.announced((*cluster).retry, "retried", flags.quiet))
		},
	}
	flags.addTo(cmd)
	return cmd
}

func (c *cluster) retry(ctx context.Context, name string) (*v1alpha1.Sandbox, error) {
	if sandbox, err := c.get(ctx, name); err == nil { // if not, the patch says why
		if outdated := meta.FindStatusCondition(sandbox.Status.Conditions, v1alpha1.ConditionOutdated); outdated != nil && outdated.Reason == v1alpha1.ReasonReplacementPending {
			return nil, fmt.Errorf("a retry would replace the VM of %s; if you want that, change spec.revision yourself: %s", sandbox.Name, status.Clean(outdated.Message))
		}
	}
	return c.patch(ctx, name, v1alpha1.SandboxSpec{Revision: time.Now().UTC().Format("retry-20060102-150405.000")})
}

// announced returns an edit that also says what it has done.
func (p *plugin) announced(change edit, done string, quiet bool) edit {
	return func(c *cluster, ctx context.Context, name string) (*v1alpha1.Sandbox, error) {
		sandbox, err := change(c, ctx, name)
		if err == nil && !quiet {
			p.announce(name, done)
		}
		return sandbox, err
	}
}

// announce reports a change in kubectl's words.
func (p *plugin) announce(name, what string) {
	fmt.Fprintf(p.Out, "sandbox.%s/%s %s\n", v1alpha1.GroupVersion.Group, bareName(name), what)
}

// patch sets the fields of the spec that are not empty.
func (c *cluster) patch(ctx context.Context, name string, spec v1alpha1.SandboxSpec) (*v1alpha1.Sandbox, error) {
	return c.patchAt(ctx, name, "", spec)
}

// patchAt gives a conflict unless the Sandbox is still at this resource version, if there is one.
func (c *cluster) patchAt(ctx context.Context, name, version string, spec v1alpha1.SandboxSpec) (*v1alpha1.Sandbox, error) {
	patch, err := json.Marshal(struct {
		Metadata metav1.ObjectMeta    `json:"metadata,omitzero"`
		Spec     v1alpha1.SandboxSpec `json:"spec"`
	}{metav1.ObjectMeta{ResourceVersion: version}, spec})
	if err != nil {
		return nil, err
	}
	sandbox, err := c.sandboxes.Patch(ctx, bareName(name), types.MergePatchType, patch, metav1.PatchOptions{FieldManager: fieldManager})
	return sandbox, c.explain(err)
}

func (p *plugin) rmCommand() *cobra.Command {
	var ignoreNotFound bool
	chosen := selection{onlySandboxes: true}
	cmd := &cobra.Command{
		Use:     "rm NAME... | -l SELECTOR | --all",
		Aliases: []string{"delete"},
		Short:   "Delete Sandboxes",
		Long:    "Delete Sandboxes. Their VMs and root disks follow; claims named in machine.volumes stay.",
		Example: `  kubectl sandbox rm lab ci-42
  kubectl sandbox rm -l pipeline=42`,
		ValidArgsFunction: p.completeNames(unlimited),
		RunE: func(cmd *cobra.Command, _ []string) error {
			return p.remove(cmd.Context(), chosen, ignoreNotFound || !chosen.byName())
		},
	}
	chosen.addTo(cmd)
	cmd.Flags().BoolVar(&ignoreNotFound, "ignore-not-found", false, "count a Sandbox that does not exist as deleted")
	return cmd
}

func (p *plugin) remove(ctx context.Context, chosen selection, ignoreNotFound bool) error {
	c, err := p.cluster()
	if err != nil {
		return err
	}
	names, err := p.chooseNames(ctx, c, chosen)
	if none, ok := errors.AsType[noMatchError](err); ok { // a clean-up that finds nothing has done its work
		p.warn("%s", none)
		return nil
	}
	for _, name := range names {
		if failure := c.sandboxes.Delete(ctx, name, metav1.DeleteOptions{}); failure == nil {
			p.announce(name, "deleted")
		} else if !ignoreNotFound || !apierrors.IsNotFound(failure) {
			err = errors.Join(err, c.explain(failure))
		}
	}
	return err
}
