package policytool

import (
	"bufio"
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/claim"
	"github.com/jitissuer/jit-issuer/internal/policy"
)

const (
	// rememberedCalls bounds the memory that is used to recognise further records of the same call. In a real log,
	// those lie far fewer calls apart.
	rememberedCalls = 500_000
	maxLineBytes    = 4 << 20
)

// Change is a past call that the policy would decide otherwise.
type Change struct {
	Time      time.Time    `json:"time"`
	Principal string       `json:"principal"`
	Agent     string       `json:"agent"`
	Session   string       `json:"session_id"`
	Turn      int          `json:"turn"`
	CallID    string       `json:"call_id"`
	Call      binding.Call `json:"call"`
	Seen      []string     `json:"seen,omitempty"`
	Was       Outcome      `json:"was"`
	Now       Outcome      `json:"now"`
}

// Summary counts what a replay has been given.
type Summary struct {
	Calls   int `json:"calls"`
	Changed int `json:"changed"`
	// Unasked counts the refusals that came before the policy was asked.
	Unasked int `json:"unasked"`
}

// Replay decides the calls in audit records again, with the policy of Config. The records may come in any order.
type Replay struct {
	Config *config.Config
	// Since leaves out older records.
	Since time.Time
	// Report is called once for each call that changes.
	Report func(Change) error
	Summary
	// recent and older map a hash of each call seen to whether it has been reported. When recent is full, it replaces
	// older, so the oldest calls are forgotten.
	recent, older map[[16]byte]bool
}

// Add replays one record.
func (r *Replay) Add(record audit.Record) error {
	if record.Action == "" || record.Time.Before(r.Since) {
		return nil
	}
	if record.Policy == "" {
		if record.Event == audit.Denied && record.By == "" && record.Lease == "" {
			r.Unasked++
		}
		return nil
	}
	call := binding.Call{Type: record.Action, Args: record.Args}
	sum := sha256.Sum256(fmt.Appendf(nil, "%s %d %q %s", record.Session, record.Turn, record.CallID, call))
	key := [16]byte(sum[:])
	reported, known := r.recent[key]
	if !known {
		reported, known = r.older[key]
	}
	if !known {
		r.Calls++
	}
	if reported {
		return nil
	}
	// Each record is judged, since a repeat may have seen more labels than the first try.
	now := r.decide(record)
	if r.recent == nil || len(r.recent) >= rememberedCalls {
		r.recent, r.older = map[[16]byte]bool{}, r.recent
	}
	changed := now.Verdict != record.Policy
	r.recent[key] = changed
	if !changed {
		return nil
	}
	r.Changed++
	return r.Report(Change{
		Time: record.Time, Principal: record.Principal, Agent: record.Agent,
		Session: record.Session, Turn: record.Turn, CallID: record.CallID, Call: call, Seen: record.Seen,
		Was: Outcome{Verdict: record.Policy, Rules: record.Rules}, Now: now,
	})
}

func (r *Replay) decide(record audit.Record) Outcome {
	req := policy.Request{
		Principal: record.Principal, Groups: record.Groups, Claims: record.Claims, Call: binding.Call{Type: record.Action},
		Session: record.Session, Turn: record.Turn, Seen: record.Seen, Time: record.Time,
	}
	action, err := r.Config.Catalogue.Find(record.Action)
	if err == nil {
		req.Call.Args, err = claim.Canonical(action, record.Args, record.Claims)
	}
	var d policy.Decision
	if err == nil {
		d, err = policy.DecideChain(r.Config.Policy.Decide, append([]string{record.Agent}, record.Parents...), req)
	}
	if err != nil {
		return Outcome{Verdict: deny, Message: err.Error()}
	}
	return Outcome{Verdict: d.Verdict(), Rules: d.Rules}
}

// AddExport replays the JSON lines of an export or of the stream. It goes on past
// lines that it cannot read, and then returns an error that counts them.
func (r *Replay) AddExport(name string, export io.Reader) error {
	lines := bufio.NewScanner(export)
	lines.Buffer(nil, maxLineBytes)
	var n, unreadable, first int
	for lines.Scan() {
		n++
		text := bytes.TrimSpace(bytes.TrimPrefix(lines.Bytes(), []byte("\ufeff")))
		if len(text) == 0 {
			continue
		}
		var line struct {
			Record     *audit.Record `json:"record"`
			Checkpoint string        `json:"checkpoint"`
		}
		if err := json.Unmarshal(text, &line); err != nil || line.Record == nil && line.Checkpoint == "" {
			unreadable++
			first = cmp.Or(first, n)
		} else if line.Record != nil {
			if err := r.Add(*line.Record); err != nil {
				return err
			}
		}
	}
	switch err := lines.Err(); {
	case errors.Is(err, bufio.ErrTooLong):
		return fmt.Errorf("%s:%d: the line is longer than %d MiB; give the output of: issuer audit export",
			name, n+1, maxLineBytes>>20)
	case err != nil:
		return err
	case n == 0:
		return fmt.Errorf("%s is empty; give the output of: issuer audit export", name)
	case unreadable > 0:
		return fmt.Errorf("%s:%d: not a line of issuer audit export (%d in all), so the replay is incomplete",
			name, first, unreadable)
	}
	return nil
}
