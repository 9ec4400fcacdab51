package issuer

import (
	"sync"
	"time"

	"github.com/jitissuer/jit-issuer/internal/refusal"
)

const (
	// Counting holds the store for about a microsecond a row. The pauses between counts
	// keep that to a thousandth of the time, or a twentieth for an agent at its limit.
	pausePerRow        = time.Millisecond
	pausePerRowAtLimit = 20 * time.Microsecond
	shortestPause      = 5 * time.Second

	maxTallies = 100_000
)

// quota bounds what one agent holds without making its sessions wait for each
// other. It adds this replica's grants to a recent count, so replicas together
// can overshoot by what the others granted since.
type quota struct {
	mu      sync.Mutex
	tallies map[string]tally
}

type tally struct {
	// held is counted, plus this replica's grants since.
	held, counted int
	countedAt     time.Time
}

func (t tally) pause(limit int) time.Duration {
	if t.held >= limit {
		return (time.Duration(t.held) * pausePerRowAtLimit).Truncate(10 * time.Millisecond)
	}
	return max(shortestPause, time.Duration(t.counted)*pausePerRow)
}

func (q *quota) take(agent, what string, limit int, now time.Time, count func() (int, error)) error {
	q.mu.Lock()
	t := q.tallies[agent]
	q.mu.Unlock()
	recount := now.Sub(t.countedAt) >= t.pause(limit)
	if recount {
		held, err := count()
		if err != nil {
			return err
		}
		t = tally{held, held, now}
	}

	q.mu.Lock()
	defer q.mu.Unlock()
	if q.tallies == nil || len(q.tallies) >= maxTallies {
		q.tallies = map[string]tally{}
	}
	if current, ok := q.tallies[agent]; ok && !recount {
		t = current
	}
	if t.held >= limit {
		q.tallies[agent] = t
		return refusal.New(refusal.LimitReached, "Agent %s has %d %s, which is its limit; end some first.", agent, limit, what).Retry(time.Second)
	}
	t.held++
	q.tallies[agent] = t
	return nil
}
