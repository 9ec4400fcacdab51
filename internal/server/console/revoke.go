package console

import (
	"context"
	"net/url"
	"strings"
	"time"

	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/store"
	"github.com/jitissuer/jit-issuer/issuer"
)

const (
	previewRows = 20
	// revocationWait is how long a revocation waits for its leases to end, so that most receipts are final when
	// first shown.
	revocationWait = 2 * time.Second
)

// target is what to revoke, as the URL's query names it.
type target struct{ Kind, Name string }

func readTarget(v *visit) target {
	t := target{v.query("kind"), v.query("name")}
	if t.Kind == "all" {
		t.Name = ""
	} else if v.query("typed") != "" { // A person typed the name, and may have pasted spaces with it.
		t.Name = strings.TrimSpace(t.Name)
	}
	return t
}

func (t target) resolve() (store.Target, error) {
	resolved, known := map[string]store.Target{
		"session": {Session: t.Name}, "lease": {Lease: t.Name},
		"principal": {Principal: t.Name}, "agent": {Agent: t.Name}, "all": {All: true},
	}[t.Kind]
	if !known {
		return resolved, refusal.New(refusal.InvalidRequest, "Choose a session, a lease, a principal, an agent or everything.")
	}
	if resolved == (store.Target{}) {
		return resolved, refusal.New(refusal.InvalidRequest, "Name the %s to revoke.", t.Kind)
	}
	return resolved, nil
}

// Blockable reports whether new sessions of the target can be refused.
func (t target) Blockable() bool { return t.Kind != "session" && t.Kind != "lease" }

// CanExist reports whether a principal or an agent could ever have the name, which starts with a provider's.
func (t target) CanExist() bool { return strings.Contains(t.Name, ":") }

func previewAddress(_, similar store.Name) string { return target(similar).Address() }

// Address is where the target's revocation is previewed and ordered.
func (t target) Address() string {
	return root + "/revoke?" + url.Values{"kind": {t.Kind}, "name": {t.Name}}.Encode()
}

type preview struct {
	Target   target
	Sessions store.Sample[*store.Session]
	Leases   store.Sample[*store.Lease]
	// Unknown is set for a principal or an agent that has never had a session.
	Unknown *unknownName
	// Restored is true if the form holds a draft.
	Restored               bool
	Problem, Reason, Block string
}

func (c *console) previewRevocation(v *visit) error {
	if v.query("kind") == "" {
		return c.show(v, "choose", page{Title: "Revoke", Section: "revoke", Data: preview{}})
	}
	return c.showPreview(v, nil)
}

// showPreview shows what a revocation would end. If the visitor's attempt to revoke was refused, it shows that too.
func (c *console) showPreview(v *visit, refused *refusal.Error) error {
	data := preview{Target: readTarget(v), Block: "1h"}
	if data.Target.Kind == "all" {
		data.Block = "0s"
	}
	if d, found := c.takeDraft(v); found {
		data.Reason, data.Block, data.Restored = string(d.Reason), d.Block, true
	}
	name, p := "revoke", page{Title: "Revoke", Section: "revoke"}
	if err := c.fillPreview(v, &data); refusal.Of(err) != nil {
		name, refused = "choose", refusal.Of(err)
	} else if err != nil {
		return err
	}
	if refused != nil {
		data.Problem, data.Reason, data.Block = refused.Message, v.reason(), v.r.PostForm.Get("block")
		p.status = statusOf(refused.Reason)
	}
	p.Data = data
	return c.show(v, name, p)
}

func (c *console) fillPreview(v *visit, data *preview) error {
	t, err := data.Target.resolve()
	if err != nil {
		return err
	}
	switch read := c.Store.Read(v.r.Context()); {
	case t.Session != "":
		_, err = read.Session(t.Session)
	case t.Lease != "":
		_, err = read.Lease(t.Lease)
	case !t.All:
		data.Unknown, err = c.unknownName(v, t.Principal, t.Agent, previewAddress)
	}
	if err != nil {
		return refuseIfNotFound(err, data.Target.Kind, data.Target.Name)
	}
	return c.findAffected(v, t, data)
}

// findAffected finds the leases and the sessions that revoking t would end.
func (c *console) findAffected(v *visit, t store.Target, data *preview) (err error) {
	if data.Leases, err = c.Reader.Held(v.r.Context(), t, v.now, previewRows); err != nil {
		return err
	}
	data.Sessions, err = c.Reader.LiveSessions(v.r.Context(), t, previewRows)
	return err
}

func (c *console) revoke(v *visit) error {
	named := readTarget(v)
	t, err := named.resolve()
	if err != nil {
		return err
	}
	force := v.r.PostForm.Get("force") != "" && named.CanExist()
	rev := issuer.Revocation{Target: issuer.Target(t), By: v.who.Name, Reason: v.reason(), Force: force}
	if text := v.r.PostForm.Get("block"); text != "" {
		length, err := time.ParseDuration(text)
		if err != nil || length < 0 {
			return c.showPreview(v, refusal.New(refusal.InvalidRequest, "Choose how long to refuse new sessions."))
		}
		rev.Block = &length
	}
	if t.All && !strings.EqualFold(strings.TrimSpace(v.r.PostForm.Get("confirm")), "everything") {
		return c.showPreview(v, refusal.New(refusal.InvalidRequest, "Nothing was revoked. Type the word everything to confirm."))
	}
	receipt, err := c.revokeOnce(v, named, rev)
	if refused := refusal.Of(err); refused != nil {
		return c.showPreview(v, refused)
	}
	if err != nil {
		return err
	}
	return v.redirect(receipt)
}

// revokeOnce carries out a form's revocation of t, and returns the address of its receipt.
func (c *console) revokeOnce(v *visit, t target, rev issuer.Revocation) (string, error) {
	return c.oncePerForm(v, func(ctx context.Context) (string, error) {
		done, err := c.Issuer.Revoke(ctx, rev, revocationWait)
		if done.At.IsZero() { // Otherwise it has committed, and only its receipt could not be read.
			return "", err
		}
		o := order{Target: t, By: rev.By, Reason: rev.Reason, From: done.At, Sessions: &done.Sessions}
		if done.Block != nil {
			o.BlockedUntil = done.Block.ExpiresAt
		}
		return c.receiptAddress(v, "receipt", o, o.From), nil
	})
}

func (c *console) revocations(v *visit) error {
	leases, err := c.Store.Read(v.r.Context()).Leases(store.LeaseFilter{
		States: []store.State{store.Revoking}, Page: store.Page{Before: v.query("before"), Limit: pageSize + 1},
	})
	if err != nil {
		return err
	}
	leases, older := cutPage(v, leases, pageSize, func(l *store.Lease) string { return l.ID })
	unsure, err := c.Reader.Unsure(v.r.Context(), v.now, pageSize)
	if err != nil {
		return err
	}
	return c.show(v, "revocations", page{Title: "Revocations", Section: "revocations", Live: true, Data: struct {
		Leases []*store.Lease
		Older  string
		Unsure store.Sample[*store.Lease]
	}{leases, older, unsure}})
}
