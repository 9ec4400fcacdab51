package console

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/store"
)

const timelineRows = 150

// timelineEvents are the events that a timeline reads. The records of a lease's end are left out, since its bar
// shows it. Both LeaseRequested and LeaseIssued are needed: a lease that the issuer signs itself has only the second.
var timelineEvents = []audit.Event{
	audit.SessionOpened, audit.SessionEnded, audit.TurnOpened, audit.TurnEnded, audit.Denied, audit.ActionAllowed,
	audit.LeaseRequested, audit.LeaseIssued, audit.LeaseFailed, audit.LeaseRepeated,
	audit.ApprovalRequested, audit.ApprovalGiven, audit.ApprovalDenied,
	audit.ConsentRequested, audit.ConsentGiven, audit.ConsentDenied, audit.ConsentWithdrawn,
}

// timeline is one page of a session's history, oldest first, on one axis of time.
type timeline struct {
	Rows  []*row
	Ticks []tick
	Older string
	// Paged is true unless this is the newest page.
	Paged bool
	// Unsure is true if a lease on the page has ended with a caveat.
	Unsure   bool
	from, to time.Time
}

// row is a turn, a lease or a decision.
type row struct {
	audit.Entry
	StoredLease *store.Lease
	// StoredApproval is set in the row of a request for approval.
	StoredApproval *store.Approval
	// Nested is true for what a sub-agent did.
	Nested bool
	// Marks are drawn in order: a bar for each stretch of time, and a dot for an instant.
	Marks []mark
	// Length is how long a lease has lived.
	Length time.Duration
}

type mark struct {
	Class string
	// X and Width are percentages of the axis. A dot has no Width.
	X, Width string
	from, to time.Time
}

type tick struct{ X, Label string }

func (c *console) timeline(v *visit, s *store.Session) (t timeline, err error) {
	before, err := auditCursor(v)
	if err != nil {
		return t, err
	}
	entries, _, err := c.Reader.SearchAudit(v.r.Context(), store.AuditSearch{
		AuditFilter: store.AuditFilter{Session: s.ID, Before: before, Limit: timelineRows + 1}, Events: timelineEvents,
	})
	if err != nil || len(entries) == 0 {
		return t, err
	}
	entries, t.Older = cutPage(v, entries, timelineRows, entryCursor)
	slices.Reverse(entries)
	var ids []string
	entries = slices.DeleteFunc(entries, func(e audit.Entry) bool {
		if e.Event != audit.LeaseRequested && e.Event != audit.LeaseIssued {
			return false
		}
		drawn := slices.Contains(ids, e.Lease)
		ids = append(ids, e.Lease)
		return drawn
	})
	leases, err := c.Reader.LeasesByID(v.r.Context(), ids)
	if err != nil {
		return t, err
	}
	t.Paged, t.from, t.to = before != 0, entries[0].Time, entries[len(entries)-1].Time
	if !t.Paged && !s.Ended() {
		t.to = v.now
	}
	t.addRows(s.ID, entries, leases, v.now)
	if err := t.addApprovals(c.Store.Read(v.r.Context())); err != nil {
		return t, err
	}
	t.layOut(s.CreatedAt)
	return t, nil
}

// addApprovals ends each wait when its request was closed. The log alone cannot say: a cancellation has no record, and
// a decision's may be on a later page.
func (t *timeline) addApprovals(read store.Reader) error {
	for _, r := range t.Rows {
		if r.Event == audit.ConsentRequested {
			// One that was settled by another's yes has no record of its own.
			q, err := read.Question(r.Consent)
			if err == nil && !q.ClosedAt.IsZero() {
				r.Marks[0].to = earlierOf(r.Marks[0].to, q.ClosedAt)
			} else if err != nil && !errors.Is(err, store.ErrNotFound) {
				return err
			}
		}
		if r.Event != audit.ApprovalRequested {
			continue
		}
		a, err := read.Approval(r.Approval)
		if errors.Is(err, store.ErrNotFound) {
			continue
		}
		if err != nil {
			return err
		}
		r.StoredApproval = a
		if !a.DecidedAt.IsZero() {
			r.Marks[0].to = earlierOf(r.Marks[0].to, a.DecidedAt)
		}
	}
	return nil
}

func (t *timeline) addRows(session string, entries []audit.Entry, leases map[string]*store.Lease, now time.Time) {
	// A turn and a wait for approval are bars that a later record closes.
	turns, waits := map[string]*mark{}, map[string]*row{}
	for _, e := range entries {
		r := &row{Entry: e, Nested: e.Session != session, Marks: []mark{{Class: eventTone(e.Event), from: e.Time}}}
		switch e.Event {
		case audit.TurnOpened:
			r.Marks[0] = mark{Class: "turn", from: e.Time, to: t.to}
			turns[e.Session] = &r.Marks[0]
		case audit.TurnEnded, audit.SessionEnded:
			if turn := turns[e.Session]; turn != nil {
				turn.to = e.Time
				delete(turns, e.Session)
			}
			for id, wait := range waits {
				if wait.Session == e.Session {
					wait.Marks[0].to = earlierOf(wait.Marks[0].to, e.Time)
					delete(waits, id)
				}
			}
		case audit.ApprovalRequested:
			r.Marks[0] = mark{Class: "wait", from: e.Time, to: earlierOf(e.ExpiresAt, t.to)}
			waits[e.Approval] = r
		case audit.ConsentRequested:
			r.Marks[0] = mark{Class: "wait", from: e.Time, to: earlierOf(e.ExpiresAt, t.to)}
		case audit.ApprovalGiven, audit.ApprovalDenied:
			if wait := waits[e.Approval]; wait != nil {
				wait.Marks[0].to = e.Time
			}
		case audit.LeaseRequested, audit.LeaseIssued:
			if l := leases[e.Lease]; l != nil {
				r.StoredLease, r.Marks, r.Length = l, leaseMarks(l, now), earlierOf(cmp.Or(diedAt(l), now), now).Sub(l.CreatedAt)
				t.Unsure = t.Unsure || l.Caveat != ""
			}
		}
		if e.Event != audit.TurnEnded && (e.Event != audit.SessionEnded || !r.Nested) {
			t.Rows = append(t.Rows, r)
		}
	}
}

// leaseMarks returns a lease's bars: one from its creation until its revocation began, one from then until it ended,
// and one for as long after that as a caveat held.
func leaseMarks(l *store.Lease, now time.Time) (marks []mark) {
	end := cmp.Or(l.EndedAt, now)
	stop := earlierOf(l.StopAt, end)
	held := mark{Class: "held", from: l.CreatedAt, to: stop}
	if l.Alive(now) {
		held.Class = "active"
	}
	if l.Caveat != "" {
		marks = append(marks, mark{Class: "unsure", from: end, to: earlierOf(diedAt(l), now)})
	}
	if stop.Before(end) {
		marks = append(marks, mark{Class: "revoking", from: stop, to: end})
	}
	return append(marks, held)
}

// layOut turns each mark's times into a position on the axis, and adds ticks that count from origin, the session's
// start.
func (t *timeline) layOut(origin time.Time) {
	const minBarWidth = 0.6
	for _, r := range t.Rows {
		for _, m := range r.Marks {
			if m.to.After(t.to) {
				t.to = m.to
			}
		}
	}
	length := max(t.to.Sub(t.from), 10*time.Millisecond)
	at := func(when time.Time) float64 { return min(max(100*float64(when.Sub(t.from))/float64(length), 0), 100) }
	percent := func(x float64) string { return fmt.Sprintf("%.2f%%", x) }
	for _, r := range t.Rows {
		for i := range r.Marks {
			m := &r.Marks[i]
			x := at(m.from)
			if !m.to.IsZero() {
				width := max(at(m.to)-x, minBarWidth)
				x, m.Width = min(x, 100-width), percent(width)
			}
			m.X = percent(x)
		}
	}
	step := tickStep(length)
	for offset := (t.from.Sub(origin) + step - 1).Truncate(step); at(origin.Add(offset)) < 98; offset += step {
		label := "+" + formatDuration(offset)
		if offset <= 0 {
			label = "0"
		}
		t.Ticks = append(t.Ticks, tick{percent(at(origin.Add(offset))), label})
	}
}

// tickStep returns a round duration that cuts length into six parts at most.
func tickStep(length time.Duration) time.Duration {
	for _, unit := range []time.Duration{time.Millisecond, 100 * time.Millisecond, time.Second, time.Minute, time.Hour} {
		for _, n := range []time.Duration{1, 2, 5, 10, 20, 30} {
			if 6*n*unit >= length {
				return n * unit
			}
		}
	}
	return length / 4
}

func earlierOf(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}
