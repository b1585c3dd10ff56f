package e2e

import (
	"strings"
	"testing"
)

func TestPluginWaitsForSelectionsPoolsAndTemplates(t *testing.T) {
	t.Parallel()
	u := newPluginUser(newQuickLab(t))
	u.plugin("wait", "--all").start().exits(1).prints("found no Sandbox, template or pool")

	u.holdSpares()
	u.addTemplate(machineWith("") + stepsNamed("v1"))
	pool := u.addPool(1)
	u.post("web", "{}")
	u.post("off", "powerState: Stopped")
	u.kubectl("label", "sandbox", "web", "off", "app=web")
	all := u.plugin("wait", "--all").start().
		prints("template/base has had no follower", "pool/spares: Filling: 0 of 1 spares", "off is stopped, so it is left out", "web is ready")
	if matched := u.run("wait", "-l", "app=web"); !strings.Contains(matched, "web is ready") || strings.Contains(matched, "pool/") {
		t.Errorf("the selector gave:\n%s", matched)
	}
	pool.finishSpare()
	all.exits(0).prints("pool/spares is ready: 1 of 1 spares are available")

	// As kubectl prints them, and with the stopped Sandbox now named.
	names := strings.Fields(u.kubectl("get", "sbxt,sbxp,sbx", "-o", "name"))
	u.plugin("wait", names...).start().exits(1).prints("template/base has had no follower", "pool/spares is ready", "off is stopped; to start it")
}
