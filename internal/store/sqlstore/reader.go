package sqlstore

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/store"
)

// reader implements store.Reader.
type reader struct{ q querier }

const whereCall = ` WHERE session_id = ? AND turn = ? AND call_id = ? AND action = ?`

func (r reader) Session(id string) (*store.Session, error) {
	return one(r.q, scanSession, `SELECT `+sessionColumns+` FROM sessions WHERE id = ?`, id)
}

func (r reader) Sessions(f store.SessionFilter) ([]*store.Session, error) {
	return list(r.q, scanSession, `SELECT `+sessionColumns+` FROM sessions`, sessionsWhere(f), f.Page, !f.DueBy.IsZero())
}

func (r reader) SessionIDs(f store.SessionFilter) ([]string, error) {
	return r.ids("sessions", sessionsWhere(f), f.Limit)
}

func (r reader) ids(table string, w *where, limit int) ([]string, error) {
	return all(r.q, scanValue[string], `SELECT id FROM `+table+w.String()+` LIMIT ?`, append(w.args, cmp.Or(limit, math.MaxInt))...)
}

func (r reader) CountSessions(f store.SessionFilter) (int, error) {
	w := sessionsWhere(f)
	return one(r.q, scanValue[int], `SELECT count(*) FROM sessions`+w.String(), w.args...)
}

func sessionsWhere(f store.SessionFilter) *where {
	w := &where{}
	w.equal("principal", f.Principal)
	w.equal("agent", f.Agent)
	w.when(f.AgentProvider != "", `substr(agent, 1, ?) = ?`, len(f.AgentProvider)+1, f.AgentProvider+":")
	w.prefix("id", f.Prefix)
	w.inTarget(f.Reach, "sessions.id")
	w.when(f.Live, `ended_at IS NULL`)
	w.time(`(ended_at IS NULL OR ended_at > ?)`, f.LiveAt)
	w.when(f.Ended, `ended_at IS NOT NULL`)
	w.time(`due_at <= ?`, f.DueBy)
	w.when(f.Action != "", `EXISTS (SELECT 1 FROM leases WHERE session_id = sessions.id AND action = ?)`, f.Action)
	w.contains(`id || ' ' || principal || ' ' || agent`, f.Search)
	return w
}

func (r reader) Lease(id string) (*store.Lease, error) {
	return one(r.q, scanLease, `SELECT `+leaseColumns+` FROM leases WHERE id = ?`, id)
}

func (r reader) leasesByID(ids []string) ([]*store.Lease, error) {
	if len(ids) == 0 {
		return nil, nil
	}
	w := &where{}
	oneOf(w, "id", ids)
	return all(r.q, scanLease, `SELECT `+leaseColumns+` FROM leases`+w.String(), w.args...)
}

func (r reader) LeaseOfCall(k store.CallKey) (*store.Lease, error) {
	// Most calls have no lease yet, and a query for only the id finds that out sooner.
	id, err := one(r.q, scanValue[string], `SELECT id FROM leases`+whereCall+` AND failed = ''`, k.Session, k.Turn, k.CallID, k.Action)
	if err != nil {
		return nil, err
	}
	return r.Lease(id)
}

func (r reader) LeaseOfToken(key store.TokenKey) (*store.Lease, error) {
	l, _, err := r.LeaseAndFencesUp(key)
	return l, err
}

func (r reader) LeaseAndFencesUp(key store.TokenKey) (l *store.Lease, fencesUp bool, err error) {
	// A backend may hand out a token again once it has lapsed. It is then the newer lease's.
	l, err = one(r.q, func(row scanner) (*store.Lease, error) { return scanLeaseAfter(row, &fencesUp) },
		`SELECT EXISTS (SELECT 1 FROM fences), `+leaseColumns+` FROM leases WHERE token_key = ? ORDER BY id || '' DESC LIMIT 1`, []byte(key))
	return l, fencesUp, err
}

func (r reader) LeaseIDs(f store.LeaseFilter) ([]string, error) {
	w, err := leasesWhere(f)
	if err != nil {
		return nil, err
	}
	return r.ids("leases", w, f.Limit)
}

func (r reader) EachLease(f store.LeaseFilter, visit func(*store.Lease) bool) error {
	w, err := leasesWhere(f)
	if err != nil {
		return err
	}
	return r.q.query(`SELECT `+leaseColumns+` FROM leases`+w.String(), w.args, func(row scanner) error {
		l, err := scanLease(row)
		if err == nil && !visit(l) {
			return errEnoughRows
		}
		return err
	})
}

func (r reader) Leases(f store.LeaseFilter) ([]*store.Lease, error) {
	w, err := leasesWhere(f)
	if err != nil {
		return nil, err
	}
	narrow := f.Session != "" || f.Prefix != "" || !f.DueBy.IsZero() || len(f.IDs) > 0
	return list(r.q, scanLease, `SELECT `+leaseColumns+` FROM leases`, w, f.Page, narrow)
}

func (r reader) CountLeases(f store.LeaseFilter) (int, error) {
	w, err := leasesWhere(f)
	if err != nil {
		return 0, err
	}
	return one(r.q, scanValue[int], `SELECT count(*) FROM leases`+w.String(), w.args...)
}

func leasesWhere(f store.LeaseFilter) (*where, error) {
	w := &where{}
	w.equal("principal", f.Principal)
	w.equal("agent", f.Agent)
	w.equal("action", f.Action)
	w.equal("backend", f.Backend)
	w.equal("session_id", f.Session)
	w.prefix("session_id", f.Prefix)
	w.when(f.Turn != 0, `turn = ?`, f.Turn)
	w.time(`due_at <= ?`, f.DueBy)
	w.time(`(ended_at IS NULL OR caveat_until > ?)`, f.MayWorkAt)
	oneOf(w, "id", f.IDs)
	w.inReach(f.Reach)

	// States are spelt out, since a planner uses a partial index only for a constant.
	var states []string
	for _, state := range f.States {
		if !slices.Contains([]store.State{store.Pending, store.Active, store.Revoking, store.Ended}, state) {
			return nil, fmt.Errorf("%q is not a lease state", state)
		}
		states = append(states, `'`+string(state)+`'`)
	}
	w.when(len(states) == 1, `state = `+strings.Join(states, ""))
	w.when(len(states) > 1, `state IN (`+strings.Join(states, ", ")+`)`)
	return w, nil
}

func (r reader) LastStop(session string) (time.Time, error) {
	w := &where{}
	w.prefix("session_id", session)
	return one(r.q, scanTime, `SELECT max(stop_at) FROM leases`+w.String(), w.args...)
}

func (r reader) NextDue(backend string) (time.Time, error) {
	return one(r.q, scanTime, `SELECT min(due_at) FROM leases WHERE backend = ? AND due_at IS NOT NULL`, backend)
}

func (r reader) BackendsInUse() ([]string, error) {
	return all(r.q, scanValue[string], `SELECT DISTINCT backend FROM leases WHERE due_at IS NOT NULL ORDER BY backend`)
}

func (r reader) Blocks(now time.Time) ([]*store.Block, error) {
	return all(r.q, scanBlock, `SELECT id, doc FROM blocks WHERE expires_at > ? ORDER BY id DESC`, millis(now))
}

func (r reader) Approval(id string) (*store.Approval, error) {
	return one(r.q, scanApproval, `SELECT `+approvalColumns+` FROM approvals WHERE id = ?`, id)
}

func (r reader) ApprovalOfCall(k store.CallKey) (*store.Approval, error) {
	return one(r.q, scanApproval, `SELECT `+approvalColumns+` FROM approvals`+whereCall, k.Session, k.Turn, k.CallID, k.Action)
}

func (r reader) Approvals(f store.ApprovalFilter) ([]*store.Approval, error) {
	w := &where{}
	w.equal("session_id", f.Session)
	w.equal("agent", f.Agent)
	w.time(`verdict = 'pending' AND expires_at > ?`, f.PendingAt)
	w.time(`created_at >= ?`, f.CreatedSince)
	w.time(`notify_at <= ?`, f.NotifyBy)
	return list(r.q, scanApproval, `SELECT `+approvalColumns+` FROM approvals`, w, f.Page, len(w.terms) > 0)
}

func (r reader) Audit(f store.AuditFilter) ([]audit.Entry, error) {
	entries, _, err := searchAudit(r.q, store.AuditSearch{AuditFilter: f})
	return entries, err
}
