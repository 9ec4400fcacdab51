package sqlstore

import "github.com/jitissuer/jit-issuer/internal/audit"

// auditRow is a record that waits for its place in a chain.
type auditRow struct {
	audit.Record
	body []byte
}

const auditColumns = `at, event, session_id, principal, agent, action, lease_id, body`

func (r auditRow) values() []any {
	return []any{millis(r.Time), string(r.Event), r.Session, r.Principal, r.Agent, r.Action, r.Lease, string(r.body)}
}

const selectHead = `SELECT lane, seq, hash FROM audit_lanes WHERE lane = ?`

// extend inserts records after the head of a lane that w has to itself, and returns the new head.
func extend(w writer, head audit.Link, records []auditRow) audit.Link {
	for _, r := range records {
		head = head.Next(r.body)
		w.exec(`INSERT INTO audit (lane, seq, hash, `+auditColumns+`) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)`,
			append([]any{head.Lane, head.Seq, head.Hash}, r.values()...)...)
	}
	return head
}

func saveHead(w writer, head audit.Link) {
	w.exec(`UPDATE audit_lanes SET seq = ?, hash = ? WHERE lane = ?`, head.Seq, head.Hash, head.Lane)
}
