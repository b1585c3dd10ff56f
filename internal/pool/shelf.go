package pool

import (
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/types"
)

// Shelf is where pools show their available spares to Sandboxes. It only keeps Sandboxes from racing for the same
// one: what gives a spare to exactly one of them is the locked write of its Secret.
type Shelf struct {
	mu    sync.Mutex
	pools map[types.NamespacedName]*stock
}

type stock struct {
	origin    string
	available []string
	reserved  map[string]bool
}

// Show replaces what a pool offers: the spares available, which were built from origin. all lists every spare that it
// still has. A reservation lasts while its spare is among them, so that a pool with an old list cannot offer it again.
func (s *Shelf) Show(pool types.NamespacedName, origin string, available, all []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	reserved := map[string]bool{}
	if before := s.pools[pool]; before != nil {
		reserved = before.reserved
	}
	maps.DeleteFunc(reserved, func(name string, _ bool) bool { return !slices.Contains(all, name) })
	if s.pools == nil {
		s.pools = map[types.NamespacedName]*stock{}
	}
	s.pools[pool] = &stock{origin, available, reserved}
}

// Remove forgets a pool.
func (s *Shelf) Remove(pool types.NamespacedName) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.pools, pool)
}

// Origin returns what a pool's spares were built from, and whether the pool has shown any yet.
func (s *Shelf) Origin(pool types.NamespacedName) (origin string, known bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if stock := s.pools[pool]; stock != nil {
		return stock.origin, true
	}
	return "", false
}

// Reserve returns a spare that was built from origin and that no one else was given, or "".
func (s *Shelf) Reserve(pool types.NamespacedName, origin string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if stock := s.pools[pool]; stock != nil && stock.origin == origin {
		for _, name := range stock.available {
			if !stock.reserved[name] {
				stock.reserved[name] = true
				return name
			}
		}
	}
	return ""
}

// Release takes back a reservation that did not lead to a take.
func (s *Shelf) Release(pool types.NamespacedName, name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if stock := s.pools[pool]; stock != nil {
		delete(stock.reserved, name)
	}
}
