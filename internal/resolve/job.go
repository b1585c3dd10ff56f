package resolve

import (
	"maps"
	"slices"

	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/internal/problem"
	"sandbar.dev/sandbar/internal/recipe"
)

func (s Spec) recipeEnv() []v1alpha1.EnvVar {
	return mergeByName(value(s.Recipes[0]).Env, value(s.Recipes[1]).Env, func(e v1alpha1.EnvVar) string { return e.Name })
}

// JobReferences lists what Job reads.
func (s Spec) JobReferences(job *v1alpha1.Job) References {
	return References{}.withEnv(s.recipeEnv()).withSteps(job.Steps).withSteps(job.Finally)
}

// Job reads a job's references. The result has no ID yet, and its Secrets are the lines of the values that it holds.
func (s Spec) Job(job *v1alpha1.Job, values Values) (recipe.Job, error) {
	if s.AgentMode != v1alpha1.AgentManaged {
		return recipe.Job{}, problem.Hopeless.New(v1alpha1.ReasonAgentRequired,
			"only Sandbar's own agent runs a job, and agent.mode is %s: remove one of the two", s.AgentMode)
	}
	r := reader{values: values, secrets: map[string]bool{}}
	resolved := recipe.Job{Env: r.env(s.recipeEnv(), "the recipe"), Steps: r.steps(&v1alpha1.Recipe{Steps: job.Steps}, "the job"), Timeout: job.Timeout}
	if len(job.Finally) > 0 {
		resolved.Finally = r.steps(&v1alpha1.Recipe{Steps: job.Finally}, "the job's finally")
	}
	if r.err == nil {
		r.limit(recipe.Size(resolved.Runs()))
	}
	resolved.Secrets = slices.Sorted(maps.Keys(r.secrets))
	return resolved, r.err
}
