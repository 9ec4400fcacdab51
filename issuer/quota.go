package issuer

import (
	"sync"
	"time"

	"github.com/jitissuer/jit-issuer/internal/refusal"
)

const (
	recountEvery = 5 * time.Second
	// Counting costs the store about this much a row. An agent at its limit is
	// counted no more often than keeps that to a twentieth of the time.
	recountPerRow = 20 * time.Microsecond
	maxTallies    = 100_000
)

// quota bounds what one agent holds without making its sessions wait for each
// other. It adds this replica's grants to a recent count, so replicas together
// can overshoot by what the others granted since.
type quota struct {
	mu      sync.Mutex
	tallies map[string]tally
}

type tally struct {
	held      int
	countedAt time.Time
}

func (q *quota) take(agent, what string, limit int, now time.Time, count func() (int, error)) error {
	q.mu.Lock()
	t := q.tallies[agent]
	q.mu.Unlock()
	age := now.Sub(t.countedAt)
	recount := age >= recountEvery || t.held >= limit && age >= (time.Duration(t.held)*recountPerRow).Truncate(10*time.Millisecond)
	if recount {
		held, err := count()
		if err != nil {
			return err
		}
		t = tally{held, now}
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
