package access

import (
	"io"
	"net/http"
	"os"
	"testing"

	"sandbar.dev/sandbar/agent"
	"sandbar.dev/sandbar/internal/journal/journaltest"
)

func TestLogsAreReadFromAnOffset(t *testing.T) {
	t.Parallel()
	root, mux := t.TempDir(), http.NewServeMux()
	logs{root: root}.register(mux)
	client, _ := serve(t, mux)
	build, quiet := agent.Step{Run: 1, Name: "build & test/1"}, agent.Step{Run: 0, Name: "quiet"}
	delivery := journaltest.Delivery{Machine: "m", Number: 1, Steps: []agent.Step{quiet, build}, Output: map[string]string{build.Name: "one\xfftwo"}}
	must(t, delivery.Finished(root), os.WriteFile(root+"/var/log/cloud-init-output.log", []byte("booted"), 0o600))

	text := func(log io.ReadCloser, err error) string {
		if err != nil {
			return err.Error()
		}
		defer log.Close()
		content, err := io.ReadAll(log)
		must(t, err)
		return string(content)
	}
	ctx := t.Context()
	for i, test := range []struct{ got, want string }{
		{text(client.StepLog(ctx, build, 0)), "one\xfftwo"},
		{text(client.StepLog(ctx, build, 4)), "two"},
		{text(client.StepLog(ctx, build, 99)), ""},
		{text(client.StepLog(ctx, quiet, 0)), ""},
		{text(client.StepLog(ctx, agent.Step{Run: 1, Name: "quiet"}, 0)), `run 1 of the guest's recipe has no step "quiet"`},
		{text(client.CloudInitLog(ctx, 2)), "oted"},
	} {
		if test.got != test.want {
			t.Errorf("case %d: got %q, want %q", i, test.got, test.want)
		}
	}
}
