package status

import (
	"fmt"
	"regexp"
	"strings"

	"sandbar.dev/sandbar/agent"
)

const maxOutputs = 4 << 10

var outputName = regexp.MustCompile(`^[A-Za-z_][-.A-Za-z0-9_]{0,62}$`)

// outputs reads a job's lines of NAME=VALUE, of which the last for a name counts, and says what it left out. A value is
// never cut, since half of one could pass for the whole.
func (f filter) outputs(job *agent.Job) (outputs map[string]string, leftOut string) {
	outputs = map[string]string{}
	size, malformed, tooLarge := 0, 0, job.OutputsCut
	// It is redacted whole, since a Secret's value may have an equals sign.
	for line := range strings.Lines(f.redact(strings.TrimPrefix(strings.ToValidUTF8(job.Outputs, "\uFFFD"), "\uFEFF"))) {
		name, value, found := strings.Cut(strings.TrimSpace(line), "=")
		if !found || !outputName.MatchString(name) {
			if name != "" {
				malformed++
			}
			continue
		}
		if earlier, had := outputs[name]; had {
			size -= len(name) + len(earlier)
			delete(outputs, name)
		}
		if size+len(name)+len(value) > maxOutputs {
			tooLarge = true
			continue
		}
		outputs[name], size = value, size+len(name)+len(value)
	}
	var causes []string
	if tooLarge {
		causes = append(causes, fmt.Sprintf("what is over the limit of %d KiB in all", maxOutputs>>10))
	}
	if malformed > 0 {
		causes = append(causes, fmt.Sprintf("%d lines that are not NAME=VALUE", malformed))
	}
	if len(causes) > 0 {
		leftOut = "left out of the outputs: " + strings.Join(causes, ", and ")
	}
	return outputs, leftOut
}
