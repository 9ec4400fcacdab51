// Package trace finds who was behind a line of a backend's log. Its results and
// errors hold nothing of the text that it was given, which may be a secret.
package trace

import (
	"cmp"
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/store"
)

// Store is where a trace looks.
type Store interface {
	Read(ctx context.Context) store.Reader
	// LeasesMentioned maps to its session each lease that the audit log knows by one of the names.
	LeasesMentioned(ctx context.Context, names []string) (map[string]string, error)
	Now() time.Time
}

// Result says who had one lease, for what, and how it ended. For a session without leases, it describes the session.
type Result struct {
	Principal string   `json:"principal"`
	Agent     string   `json:"agent"`
	Parents   []string `json:"parent_agents,omitempty"`
	Task      string   `json:"task"`
	Session   string   `json:"session_id"`
	Turn      int      `json:"turn,omitzero"`
	Ref       string   `json:"ref,omitempty"`

	Lease      string          `json:"lease_id,omitempty"`
	Action     string          `json:"action,omitempty"`
	Args       binding.Args    `json:"args,omitempty"`
	Rules      []string        `json:"rules,omitempty"`
	Backend    string          `json:"backend,omitempty"`
	Grant      json.RawMessage `json:"grant,omitempty"`
	Credential string          `json:"credential_name,omitempty"`

	// State is a lease's or a session's, or "failed" if the credential was never handed over.
	State     string    `json:"state"`
	StartedAt time.Time `json:"started_at,omitzero"`
	EndedAt   time.Time `json:"ended_at,omitzero"`
	How       string    `json:"how,omitempty"`
	Reason    string    `json:"reason,omitempty"`
	Detail    string    `json:"detail,omitempty"`
}

// Find returns the leases that a text names, oldest first. Only if it names none
// does a session's id count, and then for all the leases of that session. The drivers say
// what their credentials look like in a log.
func Find(ctx context.Context, st Store, drivers map[string]func() backends.Driver, text string) ([]Result, error) {
	c, err := findClues(text, drivers)
	if err != nil {
		return nil, err
	}
	if len(c.leases)+len(c.sessions)+len(c.hashes)+len(c.names) == 0 {
		return nil, errors.New("the text holds no lease id, session id, login name, token or token hash; " +
			"give the whole event or line")
	}
	sessionOf, err := findLeases(ctx, st, c)
	if err != nil {
		return nil, err
	}
	var results []Result
	read := st.Read(ctx)
	if len(sessionOf) == 0 {
		if results, err = describeSessions(read, c.sessions, sessionOf); err != nil {
			return nil, err
		}
	}
	// Each session's records are read once, however many of its leases are asked for.
	records := map[string]map[string][]audit.Record{}
	for _, lease := range slices.Sorted(maps.Keys(sessionOf)) {
		session := sessionOf[lease]
		if records[session] == nil {
			if records[session], err = recordsByLease(read, session); err != nil {
				return nil, err
			}
		}
		result, err := describeLease(read, session, lease, records[session][lease], st.Now())
		if err != nil {
			return nil, err
		}
		results = append(results, result)
	}
	if len(results) == 0 {
		return nil, errors.New("nothing in the text is on record; " +
			"it may be older than audit.retention, or from another issuer")
	}
	return results, nil
}

// findLeases returns the session of each lease that the clues identify, by lease id.
func findLeases(ctx context.Context, st Store, c clues) (map[string]string, error) {
	read, sessionOf := st.Read(ctx), map[string]string{}
	var missing []string
	for i, clue := range slices.Concat(c.leases, c.hashes) {
		var l *store.Lease
		var err error
		if i < len(c.leases) {
			l, err = read.Lease(clue)
		} else {
			key, _ := hex.DecodeString(clue) // findClues encoded it.
			l, err = read.LeaseOfToken(key)
			clue = hex.EncodeToString(store.TokenKey(key).Hash())
		}
		switch {
		case errors.Is(err, store.ErrNotFound):
			missing = append(missing, clue)
		case err != nil:
			return nil, err
		default:
			sessionOf[l.ID] = l.Session
			// Any other name still counts: the text may quote a lease that is not its author's.
			c.names = slices.DeleteFunc(c.names, func(name string) bool {
				return name == l.Name || strings.Contains(name, l.ID)
			})
		}
	}
	// Only the audit log knows of a failed mint, or of the plain hash of a token backend's token.
	logged, err := st.LeasesMentioned(ctx, append(missing, c.names...))
	maps.Copy(sessionOf, logged)
	return sessionOf, err
}

// describeSessions adds the leases of the sessions to sessionOf, and returns a Result for each session that has none.
func describeSessions(read store.Reader, ids []string, sessionOf map[string]string) (results []Result, err error) {
	for _, id := range ids {
		entries, err := read.Audit(store.AuditFilter{Session: id})
		if err != nil {
			return nil, err
		}
		before := len(sessionOf)
		for _, e := range entries {
			if e.Lease != "" {
				sessionOf[e.Lease] = e.Session
			}
		}
		s, err := read.Session(id)
		if errors.Is(err, store.ErrNotFound) || len(sessionOf) > before {
			continue
		} else if err != nil {
			return nil, err
		}
		result := Result{
			Principal: s.Principal, Agent: s.Agents[0], Parents: s.Agents[1:], Task: s.Task, Session: s.ID,
			Turn: s.Turn.N, Ref: s.Turn.Ref,
			State: "active", StartedAt: s.CreatedAt, EndedAt: s.EndedAt, Reason: s.EndReason,
		}
		if s.Ended() {
			result.State = "ended"
		}
		results = append(results, result)
	}
	return results, nil
}

func recordsByLease(read store.Reader, session string) (map[string][]audit.Record, error) {
	entries, err := read.Audit(store.AuditFilter{Session: session})
	records := map[string][]audit.Record{}
	for _, e := range slices.Backward(entries) {
		records[e.Lease] = append(records[e.Lease], e.Record)
	}
	return records, err
}

// describeLease combines a lease's audit records with its row in the store, since retention may have deleted either.
func describeLease(read store.Reader, session, lease string, records []audit.Record, now time.Time) (Result, error) {
	s := Result{Session: session, Lease: lease, State: string(store.Ended)}
	failed := false
	for _, r := range records {
		if r.Event == audit.Denied {
			continue
		}
		s.Principal, s.Agent, s.Parents, s.Turn, s.Ref = r.Principal, r.Agent, r.Parents, r.Turn, r.Ref
		s.Action, s.Backend, s.Credential = r.Action, cmp.Or(r.Backend, s.Backend), cmp.Or(r.Credential, s.Credential)
		switch r.Event {
		case audit.LeaseRequested, audit.LeaseIssued:
			s.Task, s.Args, s.Rules, s.Grant, s.StartedAt = r.Task, r.Args, r.Rules, r.Grant, r.Time
		case audit.LeaseFailed:
			failed, s.Detail = true, r.Detail
		case audit.LeaseEnded:
			s.EndedAt, s.How, s.Reason = r.Time, r.How, r.Reason
		}
	}
	if l, err := read.Lease(lease); err == nil {
		s.Principal, s.Agent, s.Parents, s.Turn, s.Ref = l.Principal, l.Agents[0], l.Agents[1:], l.Turn, l.Ref
		s.Action, s.Args, s.Backend, s.Credential, s.StartedAt = l.Action, l.Args, l.Backend, l.Name, l.CreatedAt
		s.State, s.EndedAt, s.How, s.Reason = string(l.StateAt(now)), l.EndedAt, string(l.How), l.EndReason
		s.Detail = cmp.Or(l.Error, s.Detail)
	} else if !errors.Is(err, store.ErrNotFound) {
		return s, err
	}
	if failed {
		s.State = "failed"
	}
	if s.Task == "" {
		if row, err := read.Session(session); err == nil {
			s.Task = row.Task
		} else if !errors.Is(err, store.ErrNotFound) {
			return s, err
		}
	}
	return s, nil
}
