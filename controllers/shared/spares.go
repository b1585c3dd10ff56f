package shared

import (
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/types"
)

// Spares is where pools offer their available spares to Sandboxes. It only keeps Sandboxes from racing for the same
// one: what gives a spare to exactly one of them is the locked write of its Secret.
type Spares struct {
	mu    sync.Mutex
	pools map[types.NamespacedName]*offer
}

// Offered is what a pool has.
type Offered struct {
	// TemplateHash is what the Available spares were built from. OldAgents are those of them that cannot run probes.
	TemplateHash         string
	Available, OldAgents []string
}

type offer struct {
	Offered
	reserved map[string]bool
}

// Offer replaces what a pool offers. all lists every spare that it still has. A reservation lasts while its spare is
// among them, so that a pool with an old list cannot offer it again.
func (s *Spares) Offer(pool types.NamespacedName, offered Offered, all []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	reserved := map[string]bool{}
	if before := s.pools[pool]; before != nil {
		reserved = before.reserved
	}
	maps.DeleteFunc(reserved, func(name string, _ bool) bool { return !slices.Contains(all, name) })
	if s.pools == nil {
		s.pools = map[types.NamespacedName]*offer{}
	}
	s.pools[pool] = &offer{offered, reserved}
}

// Remove forgets a pool.
func (s *Spares) Remove(pool types.NamespacedName) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.pools, pool)
}

// Of returns what a pool offers, and whether it has made an offer yet.
func (s *Spares) Of(pool types.NamespacedName) (offered Offered, known bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if offer := s.pools[pool]; offer != nil {
		return offer.Offered, true
	}
	return Offered{}, false
}

// Reserve returns a spare that was built from templateHash and that no one else was given, or "".
func (s *Spares) Reserve(pool types.NamespacedName, templateHash string, needsProbes bool) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if offer := s.pools[pool]; offer != nil && templateHash != "" && offer.TemplateHash == templateHash {
		for _, name := range offer.Available {
			if !offer.reserved[name] && (!needsProbes || !slices.Contains(offer.OldAgents, name)) {
				offer.reserved[name] = true
				return name
			}
		}
	}
	return ""
}

// Release takes back a reservation that did not lead to a take.
func (s *Spares) Release(pool types.NamespacedName, name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if offer := s.pools[pool]; offer != nil {
		delete(offer.reserved, name)
	}
}
