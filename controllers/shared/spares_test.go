package shared

import (
	"fmt"
	"testing"

	"k8s.io/apimachinery/pkg/types"
)

func TestEachSpareIsReservedOnce(t *testing.T) {
	var offers Spares
	pool, spares := types.NamespacedName{Name: "pool"}, []string{"a", "b"}
	offers.Offer(pool, Offered{TemplateHash: "v1", Available: spares}, spares)
	if name := offers.Reserve(pool, "v2", false); name != "" {
		t.Errorf("got %s, which is outdated", name)
	}
	first := offers.Reserve(pool, "v1", false)
	offers.Offer(pool, Offered{TemplateHash: "v1", Available: spares}, spares) // from a list that is older than the take
	second, none := offers.Reserve(pool, "v1", false), offers.Reserve(pool, "v1", false)
	offers.Release(pool, second)
	if got := fmt.Sprint([]string{first, second, none, offers.Reserve(pool, "v1", false)}); got != "[a b  b]" {
		t.Errorf("reserved %s", got)
	}
}

func TestASpareWithAnOldAgentIsLeftForASandboxWithoutProbes(t *testing.T) {
	var offers Spares
	pool, spares := types.NamespacedName{Name: "pool"}, []string{"old", "new"}
	offers.Offer(pool, Offered{TemplateHash: "v1", Available: spares, OldAgents: spares[:1]}, spares)
	if got := fmt.Sprint([]string{offers.Reserve(pool, "v1", true), offers.Reserve(pool, "v1", true), offers.Reserve(pool, "v1", false)}); got != "[new  old]" {
		t.Errorf("reserved %s", got)
	}
}
