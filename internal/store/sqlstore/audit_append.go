package sqlstore

import "github.com/jitissuer/jit-issuer/internal/audit"

// auditRow is an encoded audit record that is not yet in a hash chain.
type auditRow struct {
	audit.Record
	body []byte
}

const auditColumns = `at, event, session_id, principal, agent, action, lease_id, body`

const selectHead = `SELECT lane, seq, hash FROM audit_lanes WHERE lane = ?`

// appendToLane inserts records after a lane's head, and returns the new head. w must be the lane's only writer.
func appendToLane(w writer, head audit.Link, records []auditRow) audit.Link {
	for _, r := range records {
		head = head.Next(r.body)
		w.exec(`INSERT INTO audit (lane, seq, hash, `+auditColumns+`) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)`,
			head.Lane, head.Seq, head.Hash, millis(r.Time), string(r.Event), r.Session, r.Principal, r.Agent, r.Action, r.Lease, string(r.body))
	}
	return head
}

func saveHead(w writer, head audit.Link) {
	w.exec(`UPDATE audit_lanes SET seq = ?, hash = ? WHERE lane = ?`, head.Seq, head.Hash, head.Lane)
}
