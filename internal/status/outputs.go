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
	var names []string
	values, malformed := map[string]string{}, 0
	// It is redacted whole, since a Secret's value may have an equals sign.
	for line := range strings.Lines(f.redact(strings.ToValidUTF8(job.Outputs, "\uFFFD"))) {
		line = strings.TrimSpace(strings.TrimPrefix(line, "\uFEFF"))
		if name, value, found := strings.Cut(line, "="); found && outputName.MatchString(name) {
			if _, had := values[name]; !had {
				names = append(names, name)
			}
			values[name] = value
		} else if line != "" {
			malformed++
		}
	}
	size, tooLarge := 0, job.OutputsCut
	for _, name := range names {
		if next := size + len(name) + len(values[name]); next <= maxOutputs {
			size = next
		} else {
			tooLarge = true
			delete(values, name)
		}
	}
	if len(values) > 0 { // an empty map would not equal itself after a round trip
		outputs = values
	}
	return outputs, describeLeftOut(tooLarge, malformed)
}

func describeLeftOut(tooLarge bool, malformed int) string {
	var causes []string
	if tooLarge {
		causes = append(causes, fmt.Sprintf("what is over the limit of %d KiB in all", maxOutputs>>10))
	}
	if malformed == 1 {
		causes = append(causes, "1 line that is not NAME=VALUE")
	} else if malformed > 1 {
		causes = append(causes, fmt.Sprintf("%d lines that are not NAME=VALUE", malformed))
	}
	if len(causes) == 0 {
		return ""
	}
	return "left out of the outputs: " + strings.Join(causes, ", and ")
}
