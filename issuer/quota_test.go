package issuer

import (
	"testing"
	"time"

	"github.com/jitissuer/jit-issuer/internal/refusal"
)

func TestAnotherReplicasGrantsAreSeenAtTheNextCount(t *testing.T) {
	for stored, pause := range map[int]time.Duration{10: 5 * time.Second, 60_000: time.Minute} {
		var q quota
		start, limit := time.Unix(1_800_000_000, 0), stored+10
		take := func(after time.Duration) error {
			return q.take("fleet:bot", "leases", limit, start.Add(after), func() (int, error) { return stored, nil })
		}
		first := take(0)
		stored = limit
		if before, after := take(pause-time.Millisecond), take(pause); first != nil || before != nil || refusal.Of(after) == nil {
			t.Errorf("with a limit of %d, got %v, %v and %v", limit, first, before, after)
		}
	}
}
