package plan

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sandbar.dev/sandbar/agent"
	"sandbar.dev/sandbar/api/v1alpha1"
	virtv1 "sandbar.dev/sandbar/internal/kubevirt"
	"sandbar.dev/sandbar/internal/status"
)

var (
	newRecipe = inTemplate("recipe: {script: two}")
	newImage  = inTemplate("machine: {image: two}")
	// danglingRecipe refers to a ConfigMap that does not exist.
	danglingRecipe = inTemplate(`recipe: {script: "", scriptFrom: {configMapKeyRef: {name: absent, key: script}}}`)
	revise         = inSandbox("revision: next")
	follower       = all(inTemplate(follow), boot)
	persistent     = inTemplate("machine: {disk: {size: 2Gi}}")
)

func deleteTemplate(l *lab) { l.template = nil }

func TestWhatASandboxTakesUpAndWhen(t *testing.T) {
	const nothing, update, replace = "", "update the VM's Secret", "bind the Sandbox"
	revised := all(boot, revise, reconcile)
	ownImage := inSandbox("machine: {image: mine}")
	dropsImage := all(ownImage, inSandbox(ifNeeded), boot, inSandbox("machine: null"), reconcile)
	external := all(inTemplate("agent: {mode: External}"), inTemplate(follow), reconcile, func(l *lab) { l.Object.Status.NeverStarted = false })
	hasRun := func(l *lab) { l.Traces.Object = &status.Machine{MayHaveRun: true} }
	for name, test := range map[string]struct {
		history action
		want    string
	}{
		"Pinned, at rest":                     {boot, nothing},
		"Pinned, an edit":                     {all(boot, newRecipe, rotate("own")), nothing},
		"Pinned, just created":                {all(reconcile, newRecipe), nothing},
		"Pinned, with a turn":                 {all(boot, newRecipe, turn), nothing},
		"Follow counts once it is taken":      {all(boot, inTemplate(follow), newRecipe, turn), nothing},
		"the Sandbox's Pinned wins":           {all(inSandbox("updates: {sources: Pinned}"), follower, rotate("own")), nothing},
		"in the window, at rest":              {all(revised, after(29*time.Second)), nothing},
		"in the window, the template":         {all(revised, after(30*time.Second), newRecipe), update},
		"in the window, a Secret":             {all(revised, after(30*time.Second), rotate("shared")), update},
		"past the window":                     {all(revised, after(time.Minute), reconcile, newRecipe), nothing},
		"an update does not extend it":        {all(revised, after(25*time.Second), newRecipe, reconcile, after(25*time.Second), reconcile, rotate("own")), nothing},
		"a follower, at rest":                 {all(follower, turn), nothing},
		"a follower without a turn":           {all(follower, newRecipe), nothing},
		"the template's Secret needs one too": {all(follower, rotate("shared")), nothing},
		"with its turn":                       {all(follower, newRecipe, turn), update},
		"and only once":                       {all(follower, newRecipe, rotate("shared"), turn, reconcile), nothing},
		"with a turn for other sources":       {all(follower, newRecipe, turn, rotate("shared")), nothing},
		"its own Secret":                      {all(follower, rotate("own")), update},
		"which does not jump the queue":       {all(follower, newRecipe, rotate("own")), nothing},
		"a follower with no template":         {all(inSandbox("{templateRef: null, machine: {image: mine}, "+follow+"}"), boot, rotate("own")), update},
		"a follower that is failing":          {all(follower, guestSays(agent.StateFailed), newRecipe), update},
		"a stopped follower":                  {all(follower, stopped, newRecipe, turn), nothing},
		"a started follower":                  {all(follower, stopped, newRecipe, inSandbox("powerState: Running")), update + ", start the VM"},
		"a deleted template":                  {all(follower, deleteTemplate), nothing},
		"an edit that cannot be built":        {all(follower, danglingRecipe, turn), "(ReferenceNotFound)"},

		"an image, by default":                 {all(follower, newImage, turn), nothing},
		"with the rest of the edit":            {all(follower, newImage, newRecipe, turn), update},
		"an image, with the Sandbox's setting": {all(inSandbox(ifNeeded), follower, newImage, turn), replace},
		"which still needs a turn":             {all(inSandbox(ifNeeded), follower, newImage), nothing},
		"or a revision":                        {all(inSandbox(ifNeeded), boot, newImage, revise), replace},
		"or the window":                        {all(inSandbox(ifNeeded), revised, newImage), replace},
		"with the template's setting":          {all(inTemplate(ifNeeded), follower, newImage, turn), replace},
		"that it has since lost":               {all(inTemplate(ifNeeded), follower, newImage, inTemplate("updates: {replace: Never}"), turn), update},
		"that the Sandbox overrides":           {all(inTemplate(ifNeeded), inSandbox("updates: {replace: Never}"), follower, newImage, turn), nothing},
		"a persistent root, by the template":   {all(persistent, inTemplate(ifNeeded), follower, newImage, turn), nothing},
		"whose disk the template drops":        {all(persistent, inTemplate(ifNeeded), follower, inTemplate("machine: {disk: null}"), turn), nothing},
		"a persistent root, by the Sandbox":    {all(persistent, inSandbox(ifNeeded), follower, newImage, turn), replace},
		"a larger root":                        {all(persistent, inSandbox(ifNeeded), follower, inTemplate("machine: {disk: {size: 3Gi}}"), turn), update},
		"a new VM that cannot be built":        {all(inSandbox(ifNeeded), follower, newImage, danglingRecipe, turn), "(ReferenceNotFound)"},
		"its own image":                        {all(boot, ownImage, inSandbox(ifNeeded)), replace},
		"an override that is dropped":          {dropsImage, "(Replacing)"},
		"and goes into the template":           {all(dropsImage, after(29*time.Second), inTemplate("machine: {image: mine}")), update},
		"or does not":                          {all(dropsImage, after(time.Minute)), replace},
		"an image after a window that failed":  {all(inSandbox(ifNeeded), revised, danglingRecipe, reconcile, after(time.Minute), inTemplate("recipe: null"), newImage), update},
		"a value for an External agent":        {all(external, rotate("own"), inTemplate("machine: {cpus: 2}"), turn), nothing},
		"which a new VM can take":              {all(inSandbox(ifNeeded), external, rotate("own")), replace},
		"a typo":                               {all(reconcile, ownImage), replace},
		"a typo in a follower's template":      {all(inTemplate(follow), reconcile, newImage), replace},
		"a larger root before any guest":       {all(persistent, reconcile, inSandbox("machine: {disk: {size: 3Gi}}")), replace},
		"a guest that the status had missed":   {all(reconcile, ownImage, hasRun), "(InvalidSpec)"},
		"a guest that cannot be ruled out":     {all(reconcile, ownImage, func(l *lab) { l.Traces.Problem = unreadable }), "(RequestFailed)"},
	} {
		if got := newLab(t, "job", test.history).next(); got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

func TestAManagerThatMissedTheWindowGoesByTheTimeOfTheEdit(t *testing.T) {
	for delay, want := range map[time.Duration]bool{30 * time.Second: true, time.Minute: false} {
		l := newLab(t, "job", boot, revise, reconcile, after(delay), newRecipe, after(time.Hour), reconcile)
		if outdated := says(l.Object.Status.Conditions, v1alpha1.ConditionOutdated); (outdated == "") != want || l.next() != "" {
			t.Errorf("an edit after %s: Outdated is %q, and the next plan %q", delay, outdated, l.next())
		}
	}
}

func TestOutdatedSaysWhatDiffersAndHowToTakeItUp(t *testing.T) {
	const byRevision = ": change spec.revision to take that up"
	for name, test := range map[string]struct {
		history action
		want    string
	}{
		"at rest":                {boot, ""},
		"a Secret":               {all(boot, rotate("own")), `SourcesChanged: Secret "own" has changed` + byRevision},
		"several":                {all(boot, newRecipe, rotate("shared")), `the template's recipe and Secret "shared" have changed` + byRevision},
		"taken up":               {all(boot, newRecipe, reconcile, revise), ""},
		"reverted":               {all(boot, newRecipe, reconcile, inTemplate(labTemplate)), ""},
		"a missing source":       {all(boot, deleteTemplate, func(l *lab) { clear(l.secrets) }), ""},
		"unreadable":             {all(boot, newRecipe, reconcile, deleteTemplate, func(l *lab) { l.Unreadable = unreadable }), "the template's recipe has changed"},
		"a follower":             {all(follower, newRecipe), "at its turn in the template's rollout"},
		"a stopped one":          {all(follower, stopped, newRecipe), "when it is started"},
		"an image":               {all(boot, newImage), "ReplacementRequired: the template's machine.image has changed, which needs a new VM: set updates.replace: IfNeeded in this Sandbox and change spec.revision"},
		"past a revision":        {all(boot, newImage, newRecipe, revise), "ReplacementRequired: the template's machine.image has changed"},
		"one it may take":        {all(inSandbox(ifNeeded), boot, newImage), byRevision + ", and that gives a new VM"},
		"a persistent root":      {all(persistent, inTemplate(ifNeeded), follower, newImage), "IfNeeded in this Sandbox, which discards its persistent root"},
		"with its root":          {all(persistent, inSandbox(ifNeeded), boot, newImage), "ReplacementPending: the template's machine.image has changed" + byRevision + ", and that gives a new VM and discards its persistent root"},
		"no template for a turn": {all(follower, deleteTemplate, rotate("shared")), "once its template exists again"},
		"a larger root":          {all(persistent, boot, inTemplate("machine: {disk: {size: 3Gi}}")), "SourcesChanged: the template's machine.disk.size has changed" + byRevision},
	} {
		l := newLab(t, "job", test.history, reconcile)
		if got := says(l.Object.Status.Conditions, v1alpha1.ConditionOutdated); !strings.Contains(got, test.want) || test.want == "" && got != "" {
			t.Errorf("%s:\n got %s\nwant %s", name, got, test.want)
		}
		if phase := l.Object.Status.Phase; phase != v1alpha1.PhaseReady && l.Object.Spec.PowerState != v1alpha1.PowerStopped {
			t.Errorf("%s: the phase is %s", name, phase)
		}
	}
}

// A digest would confirm a guess. Two fleets whose Secrets differ only in their values must have the same statuses.
func TestNoStatusDependsOnASecretsValue(t *testing.T) {
	statuses := func(value string) string {
		set := func(l *lab) {
			for _, secret := range l.secrets {
				secret.Data["token"] = fmt.Appendf(nil, "%x", sha256.Sum256([]byte(value+secret.ResourceVersion)))
			}
		}
		l := newLab(t, "job", set, follower, rotate("shared"), rotate("own"), set, danglingRecipe, turn, reconcile)
		template := templateOf(l).settle()
		if l.Object.Status.Update.Refused == "" || says(l.Object.Status.Conditions, v1alpha1.ConditionOutdated) == "" || template.Rollout == nil {
			t.Fatalf("the statuses show too little: %+v, %+v", l.Object.Status, template)
		}
		text, _ := json.Marshal([]any{l.Object.Status, template})
		return string(text)
	}
	if one, other := statuses("one"), statuses("other"); one != other {
		t.Errorf("these differ:\n%s\n%s", one, other)
	}
}

func TestAnUpgradeWritesNeitherTheSecretNorTheVM(t *testing.T) {
	for token, outdated := range map[string]bool{"fixture-token": false, "rotated": true} {
		l, secret := newLab(t, "lab", rotate("ci")), &corev1.Secret{}
		l.Object, l.template, l.Objects.VM.Object = &v1alpha1.Sandbox{}, &v1alpha1.SandboxTemplate{}, &virtv1.VirtualMachine{}
		for name, object := range map[string]any{"sandbox": l.Object, "template": l.template, "secret": secret, "vm": l.Objects.VM.Object} {
			text, err := os.ReadFile("../machine/testdata/format-1/" + name + ".yaml")
			if err != nil {
				t.Fatal(err)
			}
			l.merge(string(text), object)
		}
		l.Now, l.Secret.Object, l.secrets["ci"].Data["token"] = l.Object.Status.StartedAt.Time, OpenSecret(secret), []byte(token)
		l.read()
		l.Baseline, _ = l.Secret.Object.Content.Baseline(l.Object, l.Sources.Values)
		if got := l.next(); got != "write the network policy, write the Service" { // which the fixture lacks
			t.Errorf("with %s: %s", token, got)
		}
		reconcile(l)
		if got := says(l.Object.Status.Conditions, v1alpha1.ConditionOutdated); (got != "") != outdated || l.Object.Status.NeverStarted {
			t.Errorf("with %s: Outdated is %q, and neverStarted %t", token, got, l.Object.Status.NeverStarted)
		}
	}
}

func TestTheOldVMIsGoneBeforeTheNewOneIsMade(t *testing.T) {
	l := newLab(t, "job", inSandbox(ifNeeded), boot, newImage, revise)
	old, secret := l.Objects, l.Secret.Object
	reconcile(l)
	l.Objects = newSandbox().Objects
	l.Former = Former{VM: old.VM, Policy: old.Policy, Applied: secret.Applied}
	l.Former.Secret.Object, l.Former.Instance.Object = &metav1.PartialObjectMetadata{ObjectMeta: secret.ObjectMeta}, old.Instance
	for _, stage := range []struct {
		change func()
		want   string
	}{
		{func() {}, "create the VM's Secret, write the network policy, delete the old VM's Secret, delete the old VM"},
		{func() { l.Former.Secret.Object, l.Former.VM.Object = nil, nil }, ""},
		{func() { inSandbox("machine: {image: three}")(l) }, "(Replacing)"},
		{func() { inSandbox("machine: null")(l); reconcile(l) }, ""},
		{func() { l.Former.Instance = Read[virtv1.VirtualMachineInstance]{Problem: unreadable} }, "(RequestFailed)"},
		{func() { l.Former.Instance.Problem = nil }, "create the VM, delete the old VM's network policy"},
	} {
		if stage.change(); l.next() != stage.want {
			t.Fatalf("got %q, want %q", l.next(), stage.want)
		}
		reconcile(l)
	}
	if got := l.Object.Status; got.Replaces != secret.Name || got.VirtualMachine == secret.Name || got.Image != "two" || got.Phase == v1alpha1.PhaseReady {
		t.Errorf("the status is %+v", got)
	}
}

func TestATTLThatARolloutBringsEndsNoFollowerAtOnce(t *testing.T) {
	for ttl, countsAfresh := range map[string]bool{"1h": true, "5h": false} {
		l := newLab(t, "job", follower, after(3*time.Hour), inTemplate("lifetime: {onExpiry: Delete, ttl: "+ttl+"}"), turn, reconcile)
		if got := l.Object.Status; l.next() != "" || got.Phase != v1alpha1.PhaseReady || got.StartedAt.Time.Equal(l.Now) != countsAfresh {
			t.Errorf("with %s: the plan is %q, the phase %s, and it counts from %s", ttl, l.next(), got.Phase, got.StartedAt)
		}
	}
}

func TestAJobWaitsForTheRecipeWhateverItsTemplateWaitsFor(t *testing.T) {
	l := newLab(t, "job", inTemplate("readiness: {waitFor: Agent}"), boot, inSandbox("job: {steps: [{name: test, run: make}]}"), guestSays(agent.StateRunning))
	if got := l.Object.Status; got.Phase != v1alpha1.PhaseBootstrapping || got.Job.State != v1alpha1.JobPending {
		t.Errorf("it is %s, and its job %s", got.Phase, got.Job.State)
	}
}
