package sqlstore

import "github.com/jitissuer/jit-issuer/internal/audit"

const selectHead = `SELECT lane, seq, hash FROM audit_lanes WHERE lane = ?`

// appendToLane inserts records after the lane's head, and returns the new head.
func (w *sqliteWriter) appendToLane(head audit.Link, records []auditRow) audit.Link {
	for _, r := range records {
		head = head.Next(r.body)
		w.exec(`INSERT INTO audit (lane, seq, hash, `+auditColumns+`) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)`,
			head.Lane, head.Seq, head.Hash, millis(r.Time), string(r.Event), r.Session, r.Principal, r.Agent, r.Action, r.Lease, string(r.body))
	}
	return head
}

func (w *sqliteWriter) saveHead(head audit.Link) {
	w.exec(`UPDATE audit_lanes SET seq = ?, hash = ? WHERE lane = ?`, head.Seq, head.Hash, head.Lane)
}
