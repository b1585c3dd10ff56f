package plan

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sandbar.dev/sandbar/agent"
	"sandbar.dev/sandbar/api/v1alpha1"
)

// beside gives the Sandbox a neighbour with this history, which has the same neighbours so far.
func beside(name string, history ...action) action {
	return func(l *lab) {
		if l.Dependencies == nil {
			l.Dependencies = map[string]Dependency{}
		}
		neighbour := newLab(l.t, name, func(n *lab) { n.Dependencies = l.Dependencies }, all(history...))
		l.Dependencies[name] = Dependency{Sandbox: neighbour.Object}
	}
}

func dependsOn(name string) action { return inSandbox("dependsOn: [{name: " + name + "}]") }

func TestOwnStepsWaitForDependencies(t *testing.T) {
	const waits = `WaitingForDependency: waiting for Sandbox "db" to be Ready`
	var (
		needsDB, up, booting = all(dependsOn("db"), boot), beside("db", boot), beside("db", reconcile)
		failed               = beside("db", boot, guestSays(agent.StateFailed))
	)
	for name, test := range map[string]struct {
		history action
		held    bool
		want    string
	}{
		"Ready":                  {all(up, needsDB), false, "Ready"},
		"booting, for an hour":   {all(booting, needsDB), true, waits},
		"and then Ready":         {all(booting, needsDB, up), false, "Ready"},
		"Ready before an edit":   {all(beside("db", boot, revise), needsDB), true, waits},
		"one of two":             {all(booting, beside("app", boot), inSandbox("dependsOn: [{name: app}, {name: db}]"), boot), true, waits},
		"missing":                {needsDB, true, `ReferenceNotFound: Sandbox "db", which dependsOn names, does not exist`},
		"stalled":                {all(failed, needsDB), true, `DependencyFailed: this Sandbox depends on db, and Sandbox "db" has stalled (BootstrapFailed): script: no such package`},
		"and then mended":        {all(failed, needsDB, up), false, "Ready"},
		"Stopped":                {all(beside("db", boot, stopped), needsDB), true, `DependencyFailed: this Sandbox depends on db, and Sandbox "db" is Stopped`},
		"a chain":                {all(failed, beside("app", needsDB), dependsOn("app"), boot), true, `depends on app, which depends on db, and Sandbox "db" has stalled`},
		"itself":                 {all(dependsOn("job"), boot), true, "InvalidSpec: dependsOn has a cycle, job -> job"},
		"a cycle":                {all(beside("app", dependsOn("job")), beside("db", dependsOn("app")), needsDB), true, "InvalidSpec: dependsOn has a cycle, job -> db -> app -> job"},
		"a cycle of others":      {all(beside("app", dependsOn("db")), beside("db", dependsOn("app"), boot), needsDB), true, `DependencyFailed: this Sandbox depends on db, and Sandbox "db" has stalled (InvalidSpec)`},
		"lost later":             {all(up, needsDB, failed), false, "Ready"},
		"lost before an edit":    {all(up, needsDB, failed, revise), false, "Ready"},
		"added to one that runs": {all(boot, booting, dependsOn("db"), reconcile, after(time.Hour)), false, waits},
		"removed":                {all(booting, needsDB, inSandbox("dependsOn: null")), false, "Ready"},
		"a start waits again":    {all(up, needsDB, stopped, booting, inSandbox("powerState: Running")), true, "waiting"},
		"but not on a kept root": {all(persistent, up, needsDB, stopped, booting, inSandbox("powerState: Running")), false, "waiting"},
	} {
		l := newLab(t, "job", test.history, reconcile)
		runs, got := l.Secret.Object.Applied.Runs, says(l.Object.Status.Conditions, v1alpha1.ConditionReady)
		if held := runs[len(runs)-1].Index != v1alpha1.RunSandbox; held != test.held || !strings.Contains(got, test.want) || strings.HasPrefix(got, "Ready") != (test.want == "Ready") {
			t.Errorf("%s:\n got held %t, %s\nwant held %t, %s", name, held, got, test.held, test.want)
		}
	}
}

func TestADependencysAddressReachesTheScript(t *testing.T) {
	at := func(address string) action {
		return func(l *lab) {
			db := l.Dependencies["db"]
			db.Service.Object = &corev1.Service{Spec: corev1.ServiceSpec{ClusterIP: address}}
			db.Service.Object.OwnerReferences = []metav1.OwnerReference{{UID: db.Sandbox.UID, Controller: new(true)}}
			l.Dependencies["db"] = db
		}
	}
	foreign := func(l *lab) { l.Dependencies["db"].Service.Object.OwnerReferences = nil }
	for name, test := range map[string]struct {
		change         action
		want, outdated string
	}{
		"at first":                    {all(), "192.0.2.1", ""},
		"moved":                       {at("192.0.2.2"), "192.0.2.2", ""},
		"someone else's Service":      {all(at("192.0.2.2"), foreign), "192.0.2.1", ""},
		"which takes up no new value": {all(at("192.0.2.2"), rotate("own")), "192.0.2.1", `the address of Sandbox "db" has changed`},
	} {
		l := newLab(t, "job", beside("db", boot), at("192.0.2.1"), dependsOn("db"), boot, test.change, reconcile)
		script, _ := l.Secret.Object.Content.Script()
		outdated := says(l.Object.Status.Conditions, v1alpha1.ConditionOutdated)
		if !strings.Contains(string(script), test.want+" db") || !strings.Contains(outdated, test.outdated) || test.outdated == "" && outdated != "" {
			t.Errorf("%s: the script has %+v, and Outdated is %q", name, l.Secret.Object.Applied.Dependencies, outdated)
		}
	}
}
