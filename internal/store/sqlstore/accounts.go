package sqlstore

import (
	"time"

	"github.com/jitissuer/jit-issuer/internal/store"
)

const (
	accountColumns = `principal, backend, due_at, key_id, sealed, doc`
	whereAccount   = ` WHERE principal = ? AND backend = ?`
)

func scanAccount(row scanner) (*store.PersonalAccount, error) {
	a := &store.PersonalAccount{}
	return a, scanWithDoc(row, a, &a.Principal, &a.Backend, timeColumn{&a.DueAt}, &a.KeyID, &a.Sealed)
}

func (r reader) PersonalAccount(principal, backend string) (*store.PersonalAccount, error) {
	return one(r.q, scanAccount, `SELECT `+accountColumns+` FROM accounts`+whereAccount, principal, backend)
}

func (r reader) PersonalAccounts(f store.AccountFilter) ([]*store.PersonalAccount, error) {
	w := &where{}
	w.equal("principal", f.Principal)
	w.equal("backend", f.Backend)
	w.equal("key_id", f.KeyID)
	w.contains(`principal || ' ' || backend`, f.Search)
	w.time(`due_at <= ?`, f.DueBy)
	w.when(f.AfterPrincipal != "", `(principal, backend) > (?, ?)`, f.AfterPrincipal, f.AfterBackend)
	order := ` ORDER BY principal, backend`
	if !f.DueBy.IsZero() {
		order = ` ORDER BY due_at`
	}
	sql := `SELECT ` + accountColumns + ` FROM accounts` + w.String() + order
	if f.Limit > 0 {
		return all(r.q, scanAccount, sql+` LIMIT ?`, append(w.args, f.Limit)...)
	}
	return all(r.q, scanAccount, sql, w.args...)
}

// LockPersonalAccount writes the row as it is, which locks it in both databases.
func (t *tx) LockPersonalAccount(principal, backend string) (*store.PersonalAccount, error) {
	return one(t.q, scanAccount, `UPDATE accounts SET doc = doc`+whereAccount+` RETURNING `+accountColumns, principal, backend)
}

func (t *tx) PutPersonalAccount(a *store.PersonalAccount) {
	t.exec(`INSERT INTO accounts (`+accountColumns+`) VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (principal, backend) DO UPDATE
		SET due_at = excluded.due_at, key_id = excluded.key_id, sealed = excluded.sealed, doc = excluded.doc`,
		a.Principal, a.Backend, millis(a.DueAt), a.KeyID, blob(a.Sealed), t.doc(a))
}

// oldestDisconnections is LiveCounts.Disconnecting. Every unfinished disconnection has a due time.
func oldestDisconnections(q querier) (map[string]time.Time, error) {
	found := map[string]time.Time{}
	due, err := all(q, scanAccount, `SELECT `+accountColumns+` FROM accounts WHERE due_at IS NOT NULL`)
	for _, a := range due {
		if oldest, some := found[a.Backend]; a.State == store.Disconnecting && (!some || a.ChangedAt.Before(oldest)) {
			found[a.Backend] = a.ChangedAt
		}
	}
	return found, err
}
