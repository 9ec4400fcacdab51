package audit

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/jitissuer/jit-issuer/secret"
)

// An anchor has a type of its own, or any old checkpoint could excuse the removal of all before it.
const (
	checkpointType = "audit-checkpoint+jwt"
	anchorType     = "audit-anchor+jwt"
)

// Verifier checks a signature of the issuer, and decodes the claims.
type Verifier interface {
	Verify(typ, token string, claims any) error
}

// Keys signs as the issuer.
type Keys interface {
	Verifier
	Sign(typ string, claims any) (secret.Value, error)
}

// Checkpoint is the claims of a signed checkpoint, or of the anchor.
type Checkpoint struct {
	// N counts the stored checkpoints. In the anchor it is the last that retention has
	// passed, and in a checkpoint that was only printed it is zero.
	N    int64     `json:"n,omitzero"`
	Time time.Time `json:"time"`
	// ResetAt is the latest restore, or acceptance of damage.
	ResetAt time.Time `json:"reset_at,omitzero"`
	Heads   Heads     `json:"heads"`
}

// Heads is a place in each of some lanes, in lane order.
type Heads []Link

func (h Heads) search(lane int) (int, bool) {
	return slices.BinarySearchFunc(h, lane, func(l Link, lane int) int { return cmp.Compare(l.Lane, lane) })
}

// Of returns the place in a lane, which is its start if there is none.
func (h Heads) Of(lane int) Link {
	if i, ok := h.search(lane); ok {
		return h[i]
	}
	return Link{Lane: lane}
}

func (h *Heads) set(l Link) {
	if i, ok := h.search(l.Lane); ok {
		(*h)[i] = l
	} else {
		*h = slices.Insert(*h, i, l)
	}
}

// covers reports whether h has got at least as far as other in every lane.
func (h Heads) covers(other Heads) bool {
	return !slices.ContainsFunc(other, func(l Link) bool { return l.Seq > h.Of(l.Lane).Seq })
}

func (l Link) equal(other Link) bool { return l.Seq == other.Seq && bytes.Equal(l.Hash, other.Hash) }

// Fault is damage to the log. It lies in the records From to To of a lane, unless To is zero.
type Fault struct {
	Lane int   `json:"lane"`
	From int64 `json:"from_seq"`
	To   int64 `json:"to_seq"`
	// ID is the row's, if one row is at fault.
	ID      int64  `json:"id,omitzero"`
	Problem string `json:"problem"`
}

func (f *Fault) Error() string {
	switch {
	case f.ID != 0:
		return fmt.Sprintf("lane %d, record %d (id %d): %s", f.Lane, f.From, f.ID, f.Problem)
	case f.To == 0:
		return f.Problem
	case f.From == f.To:
		return fmt.Sprintf("lane %d, record %d: %s", f.Lane, f.From, f.Problem)
	}
	return fmt.Sprintf("lane %d, records %d to %d: %s", f.Lane, f.From, f.To, f.Problem)
}

func faultf(lane int, from, to int64, format string, args ...any) *Fault {
	return &Fault{Lane: lane, From: from, To: to, Problem: fmt.Sprintf(format, args...)}
}

// open checks a signed checkpoint or anchor. No token is the start of the log.
func open(keys Verifier, typ, token string) (c Checkpoint, err error) {
	if token == "" {
		return c, nil
	}
	if err := keys.Verify(typ, token, &c); err != nil {
		what := "a checkpoint"
		if typ == anchorType {
			what = "the anchor of retention"
		}
		return Checkpoint{}, faultf(0, 0, 0, "%s is not genuine: %v", what, err)
	}
	return c, nil
}

// signed is what a view holds under the issuer's signature.
type signed struct {
	anchorToken string
	anchor      Checkpoint
	// last is the newest checkpoint, or the anchor if retention has passed them all.
	last Checkpoint
}

func readSigned(v View, keys Verifier) (s signed, err error) {
	if s.anchorToken, err = v.Anchor(); err != nil {
		return s, err
	}
	if s.anchor, err = open(keys, anchorType, s.anchorToken); err != nil {
		return s, err
	}
	token, err := v.LastCheckpoint()
	if err == nil {
		s.last, err = open(keys, checkpointType, token)
	}
	// A replica that was paused may have stored a number that retention had passed.
	if s.last.N <= s.anchor.N {
		s.last = s.anchor
	}
	return s, err
}

// walk hashes the records after from, through a Seq, and returns where they lead.
func walk(v View, from Link, through int64) (Link, error) {
	if from.Seq >= through {
		return from, nil
	}
	err := v.Range(from.Lane, from.Seq, through, func(stored Link, body []byte) error {
		if from = from.Next(body); !from.equal(stored) {
			return faultf(from.Lane, from.Seq, from.Seq, "edited, removed or moved")
		}
		return nil
	})
	if err == nil && from.Seq < through {
		err = faultf(from.Lane, from.Seq+1, through, "removed")
	}
	return from, err
}

// contradicted returns those of some signed heads that the stored records do not
// have. It leaves out those that retention has passed.
func contradicted(v View, anchor, heads Heads) (wrong Heads, err error) {
	heads = slices.DeleteFunc(slices.Clone(heads), func(l Link) bool { return l.Seq < anchor.Of(l.Lane).Seq })
	found, err := v.Find(heads)
	return slices.DeleteFunc(heads, func(l Link) bool { return l.equal(found.Of(l.Lane)) || l.equal(anchor.Of(l.Lane)) }), err
}

func stamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }
