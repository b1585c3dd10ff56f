package machine

import (
	"maps"
	"slices"

	"k8s.io/utils/ptr"

	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/internal/cloudinit"
	"sandbar.dev/sandbar/internal/problem"
	"sandbar.dev/sandbar/internal/recipe"
	"sandbar.dev/sandbar/internal/resolve"
)

// maxFormerSecrets bounds the bytes of replaced values that are still redacted.
const maxFormerSecrets = 16 << 10

// render makes the next delivery, if there is anything to deliver.
func (r Request) render(spec resolve.Spec, values resolve.Values, applied *Applied, document *cloudinit.Input) error {
	keys := keyLines(spec.SSHAuthorizedKeys)
	managed := spec.AgentMode == v1alpha1.AgentManaged
	if !managed && r.Previous != nil && (spec.HasRecipe() || applied.Delivery > 0 || applied.Keys != digest(keys)) {
		return problem.Hopeless.New(v1alpha1.ReasonAgentRequired,
			"only Sandbar's own agent can take a new recipe, revision or key to a running guest, and agent.mode is %s: "+
				"undo the edit, or delete the Sandbox and create it again", spec.AgentMode)
	}
	runs, secrets, err := spec.Runs(values)
	if err != nil {
		return err
	}
	applied.Used = &Used{Boot: ptr.Deref(applied.Used, Used{}).Boot}
	if len(runs) > 0 {
		applied.Used.Recipe = usedOf(spec.RecipeReferences(), r.template(), values)
	}
	runs, hosts := r.withDependencies(runs, applied)
	document.SSHAuthorizedKeys, applied.Keys = keys, digest(keys)
	delivery := recipe.Delivery{
		Machine: r.Name, Number: r.nextNumber(), ReadyName: spec.ReadyName,
		SSHAuthorizedKeys: spec.SSHAuthorizedKeys, Runs: runs, Secrets: secrets, Hosts: hosts,
	}
	if r.Sandbox.Name != applied.Hostname {
		delivery.Hostname = r.Sandbox.Name
	}
	if len(runs) == 0 && applied.Delivery == 0 && delivery.Hostname == "" && len(hosts) == 0 && (!managed || len(keys) == 0) {
		return nil
	}
	applied.Runs = r.dateRuns(&delivery)
	// An edit of the keys alone gives no run a new Since.
	delivery.EndsRunningTry = r.TimedOut && slices.ContainsFunc(runs, func(run recipe.Run) bool { return run.Since == delivery.Number })
	applied.Delivery, applied.Secrets = delivery.Number, withFormer(secrets, applied.Secrets)
	document.Script = recipe.Render(delivery)
	return nil
}

// withDependencies leaves out the Sandbox's own run while it is held. Once a Sandbox has had dependencies, every script
// has hosts, since a guest may skip the one that would have removed the last of them.
func (r Request) withDependencies(runs []recipe.Run, applied *Applied) (_ []recipe.Run, hosts map[string]string) {
	if r.Dependencies == nil && applied.Dependencies == nil {
		return runs, nil
	}
	wanted, hosts := ptr.Deref(r.Dependencies, Dependencies{}), map[string]string{}
	maps.Copy(hosts, wanted.Addresses)
	applied.Dependencies = &Dependencies{Addresses: wanted.Addresses, Held: wanted.Held}
	if last := len(runs) - 1; wanted.Held && last >= 0 && runs[last].Index == v1alpha1.RunSandbox {
		for _, step := range runs[last].Steps {
			applied.Dependencies.HeldSteps = append(applied.Dependencies.HeldSteps, step.Name)
		}
		runs = runs[:last]
	}
	return runs, hosts
}

// withFormer adds the lines of replaced values, which the guest still has and may print. The newest come first.
func withFormer(secrets, former []string) []string {
	all, room := slices.Clip(secrets), maxFormerSecrets
	for _, line := range former {
		if _, current := slices.BinarySearch(secrets, line); !current && len(line) <= room {
			all, room = append(all, line), room-len(line)
		}
	}
	return all
}

// nextNumber follows the clock, so that a Secret restored from a backup cannot reuse a number that the guest has seen.
func (r Request) nextNumber() int64 {
	if r.Previous == nil {
		return 1
	}
	return max(r.Previous.Applied.Delivery+1, r.Now.Unix())
}

// dateRuns sets each run's Since: as before if neither it nor an earlier run changed, and the revision is the same.
func (r Request) dateRuns(delivery *recipe.Delivery) []AppliedRun {
	var outlines []AppliedRun
	chain := ""
	for i := range delivery.Runs {
		run := &delivery.Runs[i]
		chain = chained(chain, *run)
		run.Since = delivery.Number
		if r.Previous != nil && !r.revised() {
			before := r.Previous.Applied.Runs
			if at := slices.IndexFunc(before, func(b AppliedRun) bool { return b.Digest == chain }); at >= 0 {
				run.Since = before[at].Since
			}
		}
		outline := AppliedRun{Index: run.Index, Digest: chain, Since: run.Since}
		for _, step := range run.Steps {
			outline.Steps = append(outline.Steps, step.Name)
		}
		outlines = append(outlines, outline)
	}
	return outlines
}
