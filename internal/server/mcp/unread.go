package mcp

import (
	"sync"
	"time"

	"github.com/jitissuer/jit-issuer/internal/refusal"
)

// maxUnreadBytes is how much of its replies a family of sessions may leave unread before it must wait. A call has no
// slot and no lease by the time its result is written, so nothing else bounds that memory.
const maxUnreadBytes = 64 << 20

// unread counts the bytes that are being written to clients, by their root session.
type unread struct {
	mu    sync.Mutex
	bytes map[string]int
}

func (u *unread) add(family string, n int) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.bytes[family] += n
	if u.bytes[family] == 0 {
		delete(u.bytes, family)
	}
}

// check returns the refusal of a family that is over the limit, or nil.
func (u *unread) check(family string) *refusal.Error {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.bytes[family] <= maxUnreadBytes {
		return nil
	}
	return refusal.New(refusal.RateLimited,
		"This session has more than %d MiB of replies unread; read them first.", maxUnreadBytes>>20).Retry(time.Second)
}
