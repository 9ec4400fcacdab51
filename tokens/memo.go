package tokens

import (
	"crypto/sha256"
	"sync"
	"time"
)

const (
	memoSize = 8192
	memoAge  = time.Minute
)

// memo remembers results by the hash of their input, so it holds no token. It keeps
// two generations of the most recently used, each of memoSize or memoAge at most, so that
// its size follows the load.
type memo[V any] struct {
	mu          sync.Mutex
	recent, old map[[sha256.Size]byte]V
	recentSince time.Time
}

func (m *memo[V]) get(input string) (V, bool) {
	key := sha256.Sum256([]byte(input))
	m.mu.Lock()
	defer m.mu.Unlock()
	value, ok := m.recent[key]
	if !ok {
		if value, ok = m.old[key]; ok {
			m.add(key, value)
		}
	}
	return value, ok
}

func (m *memo[V]) put(input string, value V) {
	key := sha256.Sum256([]byte(input))
	m.mu.Lock()
	defer m.mu.Unlock()
	m.add(key, value)
}

func (m *memo[V]) add(key [sha256.Size]byte, value V) {
	if m.recent == nil || len(m.recent) >= memoSize || time.Since(m.recentSince) >= memoAge {
		m.old, m.recent, m.recentSince = m.recent, map[[sha256.Size]byte]V{}, time.Now()
	}
	m.recent[key] = value
}
