package issuer

import (
	"context"
	"errors"
	"time"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/store"
)

// change is one store transaction in progress, with what the issuer must remember until it commits.
type change struct {
	*Issuer
	tx store.Tx
	// now is the time of the change. It is read again after each wait for a family's lock.
	now time.Time
	// summary describes the request, and is filled in as each step learns more. The request's audit records are
	// copies of it, including that of a denial.
	summary audit.Record

	// sessions holds the one copy of each session that this change has loaded, by id.
	sessions map[string]*store.Session
	// unsaved holds the sessions to write at the commit. See save.
	unsaved map[string]*store.Session
	// touched is the sessions for which this request counts as activity, which restarts their idle timeout.
	touched sessionLineage
	// records is the audit records that this change has appended.
	records []audit.Record
	// futile is true if the request is a repeat, which changes nothing. overBudget says that its payer has had too many
	// of those and of refusals, so that counted holds the records that are summarised instead.
	futile, overBudget bool
	counted            []audit.Record
	// work measures what this change has ended, against batchWork.
	work int
	// stopped and fenced are true if this change starts the revocation of a lease, or puts up a fence. swept holds the
	// reaches whose fence it takes down.
	stopped, fenced bool
	swept           []store.Reach
	// asked is the session for whose front end this change files a question.
	asked string
}

// update runs fn in a transaction, and returns once that is durable.
//
// If fn returns a refusal, the transaction still commits: the denial must be audited, the DPoP proof must stay used,
// and a session that was found timed out must stay ended. So fn must refuse before it changes anything else. Any other
// error rolls the transaction back.
func (i *Issuer) update(ctx context.Context, fn func(*change) error) error {
	return i.updateFor(ctx, payer{}, fn)
}

// request is update for a caller's request that could gain something, within the caller's budgets.
func (i *Issuer) request(ctx context.Context, p payer, session string, fn func(*change) error) error {
	ctx, err := i.admit(ctx, p, session)
	if err != nil {
		return err
	}
	return i.updateFor(ctx, p, fn)
}

// updateFor is update, charged to p unless that is zero.
func (i *Issuer) updateFor(ctx context.Context, p payer, fn func(*change) error) error {
	c := &change{Issuer: i, sessions: map[string]*store.Session{}, unsaved: map[string]*store.Session{}}
	var refused *refusal.Error
	err := i.store.Update(ctx, func(tx store.Tx) error {
		c.tx, c.now, c.overBudget = tx, i.now(), i.mayNotWaste(p)
		err := fn(c)
		refused = refusal.Of(err)
		if err != nil && refused == nil {
			return err
		}
		if refused != nil && refused.Reason == refusal.InvalidProof && p.agent != "" {
			p = p.impostor() // It may be a replay.
			c.overBudget = i.mayNotWaste(p)
		}
		c.finish(refused)
		if p.agent != "" {
			i.budgets.settle(p, tx.Written(), c.futile)
		}
		return nil
	})
	if err != nil {
		return err
	}
	c.afterCommit()
	if refused != nil {
		refused.Excessive = c.overBudget
		return refused
	}
	return nil
}

// finish records the refusal, if there is one, and writes the sessions that have changed.
func (c *change) finish(refused *refusal.Error) {
	c.futile = c.futile || refused != nil
	// Waiting for approval is not a denial, and was recorded when the call first asked.
	if refused != nil && refused.Reason != refusal.ApprovalPending {
		c.summary.Reason, c.summary.Detail = string(refused.Reason), refused.Message
		c.recordOrCount(audit.Denied, c.summary)
	}
	if c.futile && c.overBudget {
		c.touched = nil
	}
	for _, s := range c.touched {
		if !s.LastActive.Equal(c.now) {
			s.LastActive = c.now
			c.save(s)
		}
	}
	for _, s := range c.unsaved {
		c.tx.SaveSession(s)
	}
}

// recordOrCount is record for a refusal or a repeat, which is only counted once its payer has had too many.
func (c *change) recordOrCount(event audit.Event, r audit.Record) {
	c.futile = true
	if !c.overBudget {
		c.record(event, r)
		return
	}
	r.Event, r.Time = event, c.now
	c.counted = append(c.counted, r)
}

// record appends r to the audit log as that event, in this transaction.
func (c *change) record(event audit.Event, r audit.Record) {
	r.Event, r.Time = event, c.now
	c.tx.Append(r)
	c.records = append(c.records, r)
}

// afterCommit wakes this replica's revocation loops and waiting requests, and calls Observe. Other replicas learn of
// the change by polling the store.
func (c *change) afterCommit() {
	if c.stopped {
		for _, b := range c.backends {
			signal(b.wake)
		}
	}
	if c.fenced {
		signal(c.wakeSweep)
	}
	for _, reach := range c.swept {
		c.watchers.notify(sweptKey(reach))
	}
	if c.asked != "" {
		c.watchers.notify(questionsKey(c.asked))
	}
	for _, r := range c.counted {
		c.summaries.count(r)
	}
	for _, r := range c.records {
		switch r.Event {
		case audit.LeaseEnded:
			c.watchers.notify(r.Lease)
		case audit.ApprovalGiven, audit.ApprovalDenied:
			c.watchers.notify(r.Approval)
		case audit.ConsentGiven, audit.ConsentDenied, audit.ConsentWithdrawn:
			c.watchers.notify(r.Consent)
		}
		if c.opts.Observe != nil {
			c.opts.Observe(r)
		}
	}
}

// lockSession locks a session's family and returns the session. Within one change it always returns the same copy.
func (c *change) lockSession(id string) (*store.Session, error) {
	if s := c.sessions[id]; s != nil {
		return s, nil
	}
	load := c.tx.LockFamily
	if root := binding.RootID(id); root != id {
		if _, err := c.lockSession(root); err != nil {
			return nil, err
		}
		load = c.tx.Session
	}
	s, err := load(id)
	if err != nil {
		return nil, err
	}
	c.sessions[id] = s
	// Time may have passed while another held the lock.
	c.now = c.Issuer.now()
	return s, nil
}

// save has s written at the commit. Whoever changes a session must call it.
func (c *change) save(s *store.Session) { c.unsaved[s.ID] = s }

// sessionLineage is a session, at index 0, followed by its ancestors, nearest first.
type sessionLineage []*store.Session

func (l sessionLineage) root() *store.Session { return l[len(l)-1] }

// lockLineage locks a session's family, and loads the session and its ancestors. It ends any of them that is behind a
// fence or has timed out, so that no decision depends on background work having run.
func (c *change) lockLineage(id string) (sessionLineage, error) {
	var lineage sessionLineage
	for ; id != ""; id = binding.ParentID(id) {
		s, err := c.lockSession(id)
		if err != nil {
			return nil, err
		}
		lineage = append(lineage, s)
	}
	for n := len(lineage) - 1; n >= 0; n-- {
		if err := c.obeyFences(lineage[n]); err != nil {
			return nil, err
		}
		if err := c.checkTimeout(lineage[n]); err != nil {
			return nil, err
		}
	}
	return lineage, nil
}

// lockLease locks the family of a session, and returns that session's lease, or nil if the lease has been deleted.
func (c *change) lockLease(session, id string) (*store.Lease, error) {
	if _, err := c.lockSession(session); err != nil {
		return nil, err
	}
	return nilIfNotFound(c.tx.Lease(id))
}

// nilIfNotFound wraps a look-up in the store for which a missing record is not an error.
func nilIfNotFound[T any](record *T, err error) (*T, error) {
	if errors.Is(err, store.ErrNotFound) {
		return nil, nil
	}
	return record, err
}
