package sqlstore

import (
	"errors"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/store"
)

// tx implements store.Tx.
type tx struct {
	reader
	writer
	// records are appended to the audit log at the commit.
	records []auditRow
	written int
	// err is a failure to encode, which undoes the transaction.
	err error
}

func (t *tx) CreateSession(s *store.Session) {
	t.exec(`INSERT INTO sessions (id, principal, agent, due_at, ended_at, doc) VALUES (?, ?, ?, ?, ?, ?)`,
		s.ID, s.Principal, s.Agents[0], millis(s.DueAt), millis(s.EndedAt), t.doc(s))
}

func (t *tx) SaveSession(s *store.Session) {
	t.cached().dropSession(s.ID)
	t.exec(`UPDATE sessions SET due_at = ?, ended_at = ?, doc = ? WHERE id = ?`, millis(s.DueAt), millis(s.EndedAt), t.doc(s), s.ID)
}

func (t *tx) CreateLease(l *store.Lease) {
	delete(t.cached().noLease, l.CallKey)
	t.exec(`INSERT INTO leases (state, end_reason, stop_at, due_at, ended_at, caveat_until, token_key, key_id, sealed, doc,
		id, session_id, turn, call_id, action, backend, principal, agent) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)`,
		append(t.leaseState(l), l.ID, l.Session, l.Turn, l.CallID, l.Action, l.Backend, l.Principal, l.Agents[0])...)
}

func (t *tx) SaveLease(l *store.Lease) {
	delete(t.cached().leases, l.ID)
	t.exec(`UPDATE leases SET state = ?, end_reason = ?, stop_at = ?, due_at = ?, ended_at = ?, caveat_until = ?,
		token_key = ?, key_id = ?, sealed = ?, doc = ? WHERE id = ?`, append(t.leaseState(l), l.ID)...)
	// The column failed is part of the unique index on calls, so setting it frees the call for a new lease.
	if l.EndReason == store.MintFailed {
		t.exec(`UPDATE leases SET failed = id WHERE id = ?`, l.ID)
	}
}

func (t *tx) leaseState(l *store.Lease) []any {
	t.written += len(l.Sealed)
	return []any{
		string(l.State), l.EndReason, millis(l.StopAt), millis(l.DueAt), millis(l.EndedAt), millis(l.CaveatUntil),
		blob(l.TokenKey), l.KeyID, blob(l.Sealed), t.doc(l),
	}
}

func (t *tx) DeleteLease(id string) {
	delete(t.cached().leases, id)
	t.exec(`DELETE FROM leases WHERE id = ?`, id)
}

func (t *tx) StopLeases(session string, turn int, afterCall, reason string, now time.Time) (stopped []string, next string, err error) {
	clear(t.cached().leases)
	w := &where{}
	w.when(true, `session_id = ? AND turn = ? AND call_id > ?`, session, turn, afterCall)
	last, err := all(t.q, scanValue[string], `SELECT call_id FROM leases`+w.String()+` ORDER BY call_id LIMIT 2 OFFSET ?`,
		append(w.args, store.StopBatch-1)...)
	if err != nil {
		return nil, "", err
	}
	if len(last) == 2 {
		next = last[0]
	}
	w.when(next != "", `call_id <= ?`, next)
	w.when(true, `state IN ('pending', 'active')`)
	at := millis(now)
	stopped, err = all(t.q, scanValue[string], `UPDATE leases SET state = 'revoking', end_reason = ?,
		due_at = CASE WHEN state = 'active' THEN ? ELSE due_at END,
		stop_at = CASE WHEN stop_at > ? THEN ? ELSE stop_at END`+w.String()+` RETURNING id`, append([]any{reason, at, at, at}, w.args...)...)
	return stopped, next, err
}

func (t *tx) PutBlock(b *store.Block) {
	t.exec(`INSERT INTO blocks (id, expires_at, doc) VALUES (?, ?, ?)
		ON CONFLICT (id) DO UPDATE SET expires_at = excluded.expires_at, doc = excluded.doc`, b.ID, millis(b.ExpiresAt), t.doc(b))
}

func (t *tx) DeleteBlock(id string) { t.exec(`DELETE FROM blocks WHERE id = ?`, id) }

func (t *tx) PutApproval(a *store.Approval) {
	t.exec(`INSERT INTO approvals (id, session_id, turn, call_id, action, agent, verdict, created_at, expires_at, notify_at, doc)
		VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE
		SET verdict = excluded.verdict, expires_at = excluded.expires_at, notify_at = excluded.notify_at, doc = excluded.doc`,
		a.ID, a.Session, a.Turn, a.CallID, a.Action, a.Agents[0], string(a.Verdict), millis(a.CreatedAt), millis(a.ExpiresAt), millis(a.NotifyAt), t.doc(a))
}

func (t *tx) Append(r audit.Record) {
	t.records = append(t.records, auditRow{r, t.encode(&r)})
}

func (t *tx) doc(record any) string { return string(t.encode(record)) }

// encode replaces invalid UTF-8 instead of failing, since a backend's error may contain some, and that must not stop a
// revocation from being recorded.
func (t *tx) encode(record any) []byte {
	data, err := json.Marshal(record, jsontext.AllowInvalidUTF8(true))
	t.err = errors.Join(t.err, err)
	t.written += len(data)
	return data
}

func (t *tx) Written() int { return t.written }
