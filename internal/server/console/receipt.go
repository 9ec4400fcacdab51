package console

import (
	"slices"
	"strconv"
	"time"

	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/store"
	"github.com/jitissuer/jit-issuer/issuer"
)

// receiptLifetime is how long the address of a new receipt works. Its audit record leads to it for longer.
const receiptLifetime = 7 * 24 * time.Hour

// order is a revocation that has committed. Its field names are part of the sealed address of its receipt.
type order struct {
	Target     target
	By, Reason string
	// Sessions is how many it ended, or nil if the order was read from the audit log, which does not say.
	Sessions *int
	// From is when it committed.
	From, BlockedUntil time.Time
}

// receiptAddress returns the address of a page, "receipt" or "disconnection", with what was done sealed into it. The
// address expires before retention can delete the leases that the page counts.
func (c *console) receiptAddress(v *visit, name string, done any, at time.Time) string {
	until := at.Add(min(receiptLifetime, v.cfg.Audit.Retention))
	return v.home() + "/" + name + "?of=" + seal(c.Keys, v.purposeForVisitor(name), done, until)
}

// readOrder returns the order that the address holds, or that of the audit record which it names.
func (c *console) readOrder(v *visit) (o order, err error) {
	if v.query("record") == "" {
		if !c.unseal(v, "receipt", v.query("of"), &o) {
			err = refusal.New(refusal.NotFound,
				"This receipt's address is incomplete or too old. The revocation's record in the audit log leads to it.")
		}
		return o, err
	}
	missing := refusal.New(refusal.NotFound,
		"The audit log has no revocation with the number %.40q, or it is older than audit.retention.", v.query("record"))
	id, err := strconv.ParseInt(v.query("record"), 10, 64)
	if err != nil || id < 1 {
		return o, missing
	}
	found, _, err := c.Reader.SearchAudit(v.r.Context(), store.AuditSearch{
		AuditFilter: store.AuditFilter{Event: audit.AdminRevoked, Before: id + 1, Limit: 1}, Depth: 1,
	})
	if err != nil {
		return o, err
	}
	// Past retention its leases may be gone, and the receipt would say that nothing was held.
	if len(found) == 0 || found[0].ID != id || v.now.Sub(found[0].Time) >= v.cfg.Audit.Retention {
		return o, missing
	}
	r := found[0]
	o = order{By: r.By, Reason: r.Detail, From: r.Time}
	o.Target.Kind, o.Target.Name = r.Target()
	if r.Block != "" {
		o.BlockedUntil = r.ExpiresAt
	}
	return o, nil
}

type receiptPage struct {
	Order order
	store.Receipt
	// Shown is the first of Leases, and Total counts all that the revocation applies to.
	Shown       []*store.Lease
	Total, Dead int
	Unknown     *unknownName
}

func (c *console) receipt(v *visit) error {
	o, err := c.readOrder(v)
	if err != nil {
		return err
	}
	return c.showReceipt(v, o)
}

// showReceipt shows how a revocation stands now. Nothing but its order is kept, so it can be shown at any later time.
func (c *console) showReceipt(v *visit, o order) error {
	t, err := o.Target.resolve()
	if err != nil {
		return err
	}
	data := receiptPage{Order: o}
	if data.Receipt, err = c.Issuer.Receipt(v.r.Context(), issuer.Target(t), o.From); err != nil {
		return err
	}
	data.Total = len(data.Leases) + data.Omitted
	data.Dead = data.Total - data.Unended - data.Unsure
	rank := func(l *store.Lease) int {
		switch {
		case l.State != store.Ended:
			return 0
		case l.CaveatAt(v.now) != "":
			return 1
		}
		return 2
	}
	slices.SortStableFunc(data.Leases, func(a, b *store.Lease) int { return rank(a) - rank(b) })
	data.Shown = data.Leases[:min(len(data.Leases), pageSize)]
	if data.Total == 0 && !v.own { // The similar names are other people's.
		if data.Unknown, err = c.unknownName(v, t.Principal, t.Agent, previewAddress); err != nil {
			return err
		}
	}
	return c.show(v, "receipt", page{Title: "Receipt", Section: "revoke", Live: !data.AllDead(), Data: data})
}
