package audit

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
)

const (
	maxFaults      = 100
	checkpointPage = 64
)

// Report is what Verify found.
type Report struct {
	Records     int64 `json:"records"`
	Checkpoints int64 `json:"checkpoints"`
	// Unsigned counts the records that no checkpoint covers yet.
	Unsigned int64 `json:"unsigned_records"`
	// Given counts the checkpoints that the caller supplied. Outdated counts those of them whose records retention has
	// deleted in some lane, for which they prove nothing any more.
	Given    int64 `json:"given_checkpoints"`
	Outdated int64 `json:"outdated_checkpoints"`
	// PrunedAt is when retention last deleted records.
	PrunedAt time.Time `json:"pruned_at,omitzero"`
	ResetAt  time.Time `json:"reset_at,omitzero"`
	// Faults holds the first hundred, and MoreFaults counts the rest.
	Faults     []*Fault `json:"faults"`
	MoreFaults int64    `json:"more_faults,omitzero"`
}

// Verify checks one snapshot of the whole log, in constant memory, against its stored checkpoints and any that are
// given. Damage is in the Report; an error means that the check could not be finished.
func Verify(ctx context.Context, st Store, keys Verifier, given iter.Seq2[string, error]) (Report, error) {
	c := &verification{keys: keys, Report: Report{Faults: []*Fault{}}, faultyLanes: map[int]bool{}}
	err := st.ViewAudit(ctx, func(v View) error {
		c.view = v
		for _, step := range []func() error{c.readAnchor, c.checkRows, c.checkHeads, c.checkStored} {
			if err := step(); err != nil {
				return err
			}
		}
		return c.checkGiven(given)
	})
	for _, end := range c.ends {
		c.Unsigned += max(0, end.Seq-c.confirmed.Of(end.Lane).Seq)
	}
	return c.Report, err
}

type verification struct {
	Report
	view   View
	keys   Verifier
	anchor Checkpoint
	// heads is where the store says that lanes end, ends is where their records do, and
	// confirmed is how far checkpoints agree with those records.
	heads, ends, confirmed Heads
	// faultyLanes holds the lanes with a reported fault that every later checkpoint would only repeat.
	faultyLanes map[int]bool
}

func (c *verification) add(f *Fault) {
	if len(c.Faults) < maxFaults {
		c.Faults = append(c.Faults, f)
	} else {
		c.MoreFaults++
	}
}

// verifyCheckpoint returns a token's claims and whether it is genuine, and reports a fault if it is not.
func (c *verification) verifyCheckpoint(typ, token string) (Checkpoint, bool) {
	claims, err := verifyCheckpoint(c.keys, typ, token)
	if fault, ok := errors.AsType[*Fault](err); ok {
		c.add(fault)
	}
	return claims, err == nil
}

func (c *verification) readAnchor() error {
	token, err := c.view.Anchor()
	if err != nil {
		return err
	}
	c.anchor, _ = c.verifyCheckpoint(anchorType, token)
	c.PrunedAt, c.ResetAt = c.anchor.Time, c.anchor.ResetAt
	c.ends, c.confirmed = slices.Clone(c.anchor.Heads), slices.Clone(c.anchor.Heads)
	c.heads, err = c.view.Heads()
	return err
}

func (c *verification) checkRows() error {
	var before Row
	return c.view.Rows(func(row Row) error {
		c.Records++
		blame := func(problem string) {
			c.add(&Fault{Lane: row.Lane, From: row.Seq, To: row.Seq, ID: row.ID, Problem: problem})
		}
		last := c.ends.Of(row.Lane)
		switch {
		case row.Seq <= last.Seq || c.heads.Of(row.Lane).Seq == 0:
			blame("inserted: the chain has no such place")
			return nil
		case row.Seq > last.Seq+1 && last.Seq == c.anchor.Heads.Of(row.Lane).Seq:
			c.add(faultf(row.Lane, last.Seq+1, row.Seq-1, "removed, and not by retention"))
		case row.Seq > last.Seq+1:
			c.add(faultf(row.Lane, last.Seq+1, row.Seq-1, "removed"))
		case !last.Next(row.Body).equal(row.Link):
			blame("edited, inserted or moved: its hash does not follow from the record before")
		case before.Lane == row.Lane && before.Seq == last.Seq && row.ID < before.ID:
			blame("moved: its id lists it before an earlier record")
		default:
			if problem := checkColumns(row); problem != "" {
				blame(problem)
			}
		}
		// Going on from the stored hash keeps one fault from hiding the next.
		c.ends.set(row.Link)
		before = row
		return nil
	})
}

// checkColumns compares the columns that queries select by, which no hash covers, with the body. It returns the
// problem, or "".
func checkColumns(row Row) string {
	var r struct {
		Time      time.Time `json:"time"`
		Event     string    `json:"event"`
		Session   string    `json:"session_id"`
		Principal string    `json:"principal"`
		Agent     string    `json:"agent"`
		Action    string    `json:"action"`
		Lease     string    `json:"lease_id"`
	}
	if json.Unmarshal(row.Body, &r) != nil {
		return "edited: its body is not a record"
	}
	for i, want := range [...]any{r.Time.UnixMilli(), r.Event, r.Session, r.Principal, r.Agent, r.Action, r.Lease} {
		got := row.Columns[i]
		if text, ok := got.(string); ok && got != want {
			got = string([]rune(text)) // A body has U+FFFD for each byte that is not UTF-8.
		}
		if got != want {
			return fmt.Sprintf("edited: its column %s differs from its body", columnNames[i])
		}
	}
	return ""
}

func (c *verification) checkHeads() error {
	for _, head := range c.heads {
		switch end := c.ends.Of(head.Lane); {
		case end.Seq < head.Seq:
			c.add(faultf(head.Lane, end.Seq+1, head.Seq, "removed from the end"))
			c.faultyLanes[head.Lane] = true
		case end.Seq > head.Seq:
			c.add(faultf(head.Lane, head.Seq+1, end.Seq, "inserted after the lane's head"))
		case !end.equal(head):
			c.add(faultf(head.Lane, head.Seq, head.Seq, "the lane's head does not match it"))
		}
	}
	return nil
}

func (c *verification) checkStored() error {
	n := c.anchor.N
	for {
		tokens, err := c.view.Checkpoints(n, checkpointPage)
		if err != nil || len(tokens) == 0 {
			return err
		}
		for _, token := range tokens {
			c.Checkpoints++
			n++
			checkpoint, genuine := c.verifyCheckpoint(checkpointType, token)
			if !genuine {
				continue
			}
			if checkpoint.N != n {
				c.add(faultf(0, 0, 0, "checkpoint %d was removed: %d is in its place", n, checkpoint.N))
				n = max(n, checkpoint.N)
			}
			c.ResetAt = checkpoint.ResetAt
			if err := c.compare(checkpoint); err != nil {
				return err
			}
		}
		if len(tokens) < checkpointPage || c.MoreFaults > 0 {
			return nil
		}
	}
}

func (c *verification) checkGiven(given iter.Seq2[string, error]) error {
	if given == nil {
		return nil
	}
	for token, err := range given {
		if err != nil {
			return err
		}
		c.Given++
		if checkpoint, genuine := c.verifyCheckpoint(checkpointType, token); genuine {
			if !checkpoint.Heads.covers(c.anchor.Heads) {
				c.Outdated++
			}
			if err := c.compare(checkpoint); err != nil {
				return err
			}
		}
	}
	return nil
}

// compare checks a genuine checkpoint against the stored records, and reports each lane in which they differ.
func (c *verification) compare(checkpoint Checkpoint) error {
	wrong, err := mismatchedHeads(c.view, c.anchor.Heads, checkpoint.Heads)
	for _, head := range checkpoint.Heads {
		confirmed, end := c.confirmed.Of(head.Lane), c.ends.Of(head.Lane)
		switch {
		case wrong.Of(head.Lane).Seq == 0:
			if head.Seq > confirmed.Seq {
				c.confirmed.set(head)
			}
			continue
		case c.faultyLanes[head.Lane]:
		case head.Seq > end.Seq:
			c.add(faultf(head.Lane, end.Seq+1, head.Seq, "cut off: the checkpoint of %s has them", formatTime(checkpoint.Time)))
		default:
			if confirmed.Seq >= head.Seq {
				confirmed = c.anchor.Heads.Of(head.Lane)
			}
			c.add(faultf(head.Lane, min(confirmed.Seq+1, head.Seq), head.Seq,
				"rewritten: the checkpoint of %s has another hash", formatTime(checkpoint.Time)))
		}
		c.faultyLanes[head.Lane] = true
	}
	return err
}
