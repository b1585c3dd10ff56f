package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"

	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/internal/cli/view"
)

// waitFlags are those of every verb that waits.
type waitFlags struct {
	timeout       time.Duration
	noWait, quiet bool
}

func (f *waitFlags) addTo(cmd *cobra.Command) {
	cmd.Flags().DurationVar(&f.timeout, "timeout", 0, "give up after this long, with exit code 2 (default: at the Sandbox's readiness.timeout)")
	cmd.Flags().BoolVarP(&f.quiet, "quiet", "q", false, "show no progress")
	if cmd.Name() != "wait" {
		cmd.Flags().BoolVar(&f.noWait, "no-wait", false, "return once the API server has taken the request")
	}
}

func (p *plugin) waitCommand() *cobra.Command {
	var flags waitFlags
	cmd := &cobra.Command{
		Use:   "wait NAME...",
		Short: "Show progress until Sandboxes are Ready",
		Long: `Show phases and steps until every Sandbox is Ready. The first failure ends the wait at once, with the step and
the end of its log. The exit code is 1 after a failure and 2 after a timeout.`,
		Example: `  kubectl apply -f lab.yaml && kubectl sandbox wait lab
  kubectl sandbox wait db web --timeout 5m`,
		Args:              arguments(1, unlimited),
		ValidArgsFunction: p.completeNames(unlimited),
		RunE: func(cmd *cobra.Command, names []string) error {
			return p.changeAndWait(cmd.Context(), names, flags, v1alpha1.PowerRunning, (*cluster).get)
		},
	}
	flags.addTo(cmd)
	return cmd
}

// changeAndWait calls change for each name, then waits for the Sandboxes that it returns. --timeout covers both.
func (p *plugin) changeAndWait(ctx context.Context, names []string, flags waitFlags, goal v1alpha1.PowerState,
	change func(*cluster, context.Context, string) (*v1alpha1.Sandbox, error),
) error {
	if flags.timeout < 0 {
		return errors.New("--timeout cannot be negative")
	}
	c, err := p.cluster()
	if err != nil {
		return err
	}
	if flags.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, flags.timeout)
		defer cancel()
	}
	var sandboxes []*v1alpha1.Sandbox
	for _, name := range names {
		sandbox, failure := change(c, ctx, name)
		sandboxes, err = append(sandboxes, sandbox), errors.Join(err, failure)
	}
	if err == nil && !flags.noWait {
		err = p.await(ctx, c, sandboxes, goal, quietly(flags.quiet, p.Out))
		if errors.Is(err, context.Canceled) {
			p.warn("only the wait was interrupted; in the cluster, the work goes on")
		}
	}
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return &exitError{code: exitTimeout, cause: fmt.Errorf("timed out after %s: %w", flags.timeout, err)}
	}
	return err
}

// await shows progress until all the Sandboxes have reached the goal, or one of them cannot.
func (p *plugin) await(ctx context.Context, c *cluster, sandboxes []*v1alpha1.Sandbox, goal v1alpha1.PowerState, out io.Writer) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	type update struct {
		index   int
		sandbox *v1alpha1.Sandbox
	}
	updates := make(chan update)
	var names []string
	for i, sandbox := range sandboxes {
		names = append(names, sandbox.Name)
		go func() {
			err := c.follow(ctx, sandbox, func(latest *v1alpha1.Sandbox) bool {
				select {
				case updates <- update{i, latest}:
				case <-ctx.Done():
				}
				return isOver(latest, goal)
			})
			if err != nil {
				cancel(err)
			}
		}()
	}

	progress := view.NewProgress(view.NewConsole(out), names, time.Now())
	defer progress.Close()
	ticker := time.NewTicker(100 * time.Millisecond)
	defer ticker.Stop()
	latest := slices.Clone(sandboxes)
	for waiting := len(sandboxes); waiting > 0; progress.Draw(time.Now()) {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return unfinished(ctx, latest, goal)
		case u := <-updates:
			latest[u.index] = u.sandbox
			progress.Update(u.index, u.sandbox, time.Now())
			if !isOver(u.sandbox, goal) {
				continue
			}
			line, err := p.outcome(u.sandbox, goal)
			if err != nil {
				return err
			}
			progress.End(u.index, line, time.Now())
			waiting--
		}
	}
	return nil
}

func isOver(sandbox *v1alpha1.Sandbox, goal v1alpha1.PowerState) bool {
	if goal == v1alpha1.PowerStopped {
		return view.Has(sandbox, v1alpha1.ConditionSettled) || sandbox.Spec.PowerState != goal
	}
	return view.Has(sandbox, v1alpha1.ConditionSettled)
}

// outcome is the last line about a Sandbox whose wait is over, or why it missed the goal.
func (p *plugin) outcome(sandbox *v1alpha1.Sandbox, goal v1alpha1.PowerState) (string, error) {
	switch {
	case goal == v1alpha1.PowerStopped && isHalted(sandbox):
		return sandbox.Name + " is stopped", nil
	case goal == v1alpha1.PowerStopped && sandbox.Spec.PowerState != goal:
		return "", fmt.Errorf("%s was started again before it had stopped", sandbox.Name)
	case view.Has(sandbox, v1alpha1.ConditionReady):
		return fmt.Sprintf("%s is ready after %s", sandbox.Name, view.Duration(view.Took(sandbox))), nil
	case isHalted(sandbox):
		return "", p.halted(sandbox)
	}
	return "", p.stalled(sandbox)
}

func unfinished(ctx context.Context, sandboxes []*v1alpha1.Sandbox, goal v1alpha1.PowerState) error {
	if cause := context.Cause(ctx); !errors.Is(cause, context.DeadlineExceeded) {
		return cause
	}
	var err error
	for _, sandbox := range sandboxes {
		if !isOver(sandbox, goal) {
			err = errors.Join(err, fmt.Errorf("%s: %s", sandbox.Name, view.Summary(sandbox)))
		}
	}
	return cmp.Or(err, ctx.Err())
}

// stalled says why a Sandbox failed, and what to try next.
func (p *plugin) stalled(sandbox *v1alpha1.Sandbox) error {
	reason, message := "", view.Summary(sandbox)
	if ready := meta.FindStatusCondition(sandbox.Status.Conditions, v1alpha1.ConditionReady); ready != nil {
		reason, message = ready.Reason, ready.Message
	}
	text := fmt.Sprintf("%s is not ready (%s): %s\n\nNext:\n  %s", sandbox.Name, reason,
		strings.ReplaceAll(strings.TrimSpace(message), "\n", "\n  | "), strings.Join(p.nextSteps(sandbox, reason), "\n  "))
	if reason == v1alpha1.ReasonTimeout {
		return &exitError{code: exitTimeout, cause: errors.New(text)}
	}
	return errors.New(text)
}

func (p *plugin) nextSteps(sandbox *v1alpha1.Sandbox, reason string) []string {
	name := sandbox.Name
	logs := []string{"sandbox", "logs", name}
	if i := slices.IndexFunc(sandbox.Status.Steps, func(step v1alpha1.StepStatus) bool {
		return step.State == v1alpha1.StepFailed || step.State == v1alpha1.StepRunning
	}); i >= 0 && reason != v1alpha1.ReasonUserDataFailed {
		logs = append(logs, "--step", sandbox.Status.Steps[i].Name)
	} else {
		logs = append(logs, "--cloud-init")
	}
	inGuest := slices.Contains([]string{v1alpha1.ReasonBootstrapFailed, v1alpha1.ReasonUserDataFailed, v1alpha1.ReasonTimeout}, reason)
	ownAgent := sandbox.Spec.Agent == nil || sandbox.Spec.Agent.Mode != v1alpha1.AgentExternal
	if !inGuest || !ownAgent || !view.Has(sandbox, v1alpha1.ConditionAgentConnected) {
		return []string{p.suggest("describe", "sbx", name)}
	}
	next := []string{p.suggest(logs...), p.suggest("sandbox", "sh", name)}
	if reason == v1alpha1.ReasonBootstrapFailed && len(sandbox.Status.Steps) > 0 {
		next = append(next, p.suggest("sandbox", "retry", name))
	}
	return next
}
