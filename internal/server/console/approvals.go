package console

import (
	"errors"
	"slices"
	"strings"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/printable"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/store"
	"github.com/jitissuer/jit-issuer/issuer"
)

const (
	// maxApprovalsRead bounds the requests that a page reads, newest first.
	maxApprovalsRead   = 500
	maxRecentApprovals = 20
)

func (v *visit) maySee(a *store.Approval) bool { return v.isAdmin() || v.mayApprove(a.Action) }

// waitingApprovals returns the undecided requests that the visitor may see, newest first.
func (c *console) waitingApprovals(v *visit) ([]*store.Approval, error) {
	filter := store.ApprovalFilter{PendingAt: v.now, Page: store.Page{Limit: maxApprovalsRead}}
	var visible []*store.Approval
	for {
		approvals, err := c.Store.Read(v.r.Context()).Approvals(filter)
		more := len(approvals) == maxApprovalsRead
		if more {
			filter.Before = approvals[maxApprovalsRead-1].ID
		}
		visible = append(visible, slices.DeleteFunc(approvals, func(a *store.Approval) bool { return !v.maySee(a) })...)
		if err != nil || !more || len(visible) >= maxApprovalsRead {
			return visible, err
		}
	}
}

func (c *console) approvals(v *visit) error {
	waiting, err := c.waitingApprovals(v)
	if err != nil {
		return err
	}
	recent, err := c.Store.Read(v.r.Context()).Approvals(store.ApprovalFilter{Page: store.Page{Limit: maxApprovalsRead}})
	if err != nil {
		return err
	}
	recent = slices.DeleteFunc(recent, func(a *store.Approval) bool { return store.IsWaiting(a, v.now) || !v.maySee(a) })
	slices.Reverse(waiting)
	return c.show(v, "approvals", page{Title: "Approvals", Section: "approvals", Live: true, Data: struct {
		Waiting, Recent []*store.Approval
		More            bool
	}{waiting, recent[:min(len(recent), maxRecentApprovals)], len(waiting) >= maxApprovalsRead}})
}

func (c *console) approval(v *visit) error { return c.showApproval(v, nil) }

// showApproval shows a request for approval. If the visitor's decision was refused, it shows that too.
func (c *console) showApproval(v *visit, refused *refusal.Error) error {
	a, err := c.Store.Read(v.r.Context()).Approval(v.id())
	if err != nil {
		return refuseIfNotFound(err, "approval", v.id())
	}
	if !v.maySee(a) {
		return refusal.New(refusal.Forbidden, "%s may not decide this request.", v.who.Name)
	}
	data := struct {
		*store.Approval
		Description, Problem, Typed       string
		Open, MayDecide, Hidden, Restored bool
		Use                               approvalUse
		Input                             []printable.Member
	}{Approval: a, Input: printable.Members(a.Tool.Input), Open: store.IsWaiting(a, v.now), MayDecide: v.mayApprove(a.Action)}
	data.Hidden = hasHidden(a.Args, data.Input, a.Task+a.Ref+a.AgentSays.Command+a.AgentSays.ToolCallID)
	if action := v.cfg.Catalogue[a.Action]; action != nil {
		data.Description = action.Description
	}
	if a.Verdict == store.Approved {
		if data.Use, err = c.useOf(v, a); err != nil {
			return err
		}
	}
	if d, found := c.takeDraft(v); found && data.Open {
		data.Typed, data.Restored = string(d.Reason), true
	}
	p := page{Title: "Approval " + a.ID, Section: "approvals", Live: data.Open || data.Use.Possible}
	if refused != nil {
		data.Problem, data.Typed = refused.Message, v.r.PostForm.Get("reason")
		p.status = statusOf(refused.Reason)
	}
	p.Data = data
	return c.show(v, "approval", p)
}

// hasHidden reports whether a call, or the other text that is shown with it, has a character that does not show.
func hasHidden(args binding.Args, input []printable.Member, other string) bool {
	return strings.ContainsFunc(withoutLayout.Replace(argsLine(args))+other, printable.IsHidden) ||
		slices.ContainsFunc(input, func(m printable.Member) bool {
			return strings.ContainsFunc(m.Name+withoutLayout.Replace(m.Value), printable.IsHidden)
		})
}

// approvalUse says whether an approved call has got its lease, and if not, whether it still can.
type approvalUse struct {
	// Lease is the id of the call's lease, once it has been issued.
	Lease string
	// Possible is true while the yes is unused and still can be.
	Possible bool
	// Refusal says why the call was last refused in spite of the yes, as by a rule that a new label brought into play.
	Refusal string
}

func (c *console) useOf(v *visit, a *store.Approval) (use approvalUse, err error) {
	read := c.Store.Read(v.r.Context())
	l, err := read.LeaseOfCall(a.CallKey)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return use, err
	}
	if l != nil && l.Issued {
		return approvalUse{Lease: l.ID}, nil
	}
	s, err := read.Session(a.Session)
	if err != nil {
		return use, err
	}
	minting := l != nil && l.State == store.Pending
	use.Possible = s.Turn.Open && s.Turn.N == a.Turn && (minting || v.now.Before(a.ExpiresAt))
	refusals, _, err := c.Reader.SearchAudit(v.r.Context(), store.AuditSearch{Depth: searchDepth, AuditFilter: store.AuditFilter{
		Session: a.Session, Action: a.Action, Event: audit.AnyRefusal, Since: a.DecidedAt, Limit: pageSize,
	}})
	for _, e := range refusals {
		if e.Session == a.Session && e.Turn == a.Turn && e.CallID == a.CallID && !byPerson(e) {
			use.Refusal = e.Detail
			break
		}
	}
	return use, err
}

func (c *console) decideApproval(v *visit) error {
	decision := v.r.PostForm.Get("decision")
	if decision != "approve" && decision != "deny" {
		return refusal.New(refusal.InvalidRequest, "Choose Approve or Deny.")
	}
	a, err := c.Issuer.Answer(v.r.Context(), v.id(), issuer.Answer{
		Approve: decision == "approve", By: v.who.Name, Reason: v.reason(),
		Entitled: func(a *store.Approval) bool { return v.mayApprove(a.Action) },
	})
	if refused := refusal.Of(err); refused != nil {
		return c.showApproval(v, refused)
	}
	if err != nil {
		return err
	}
	return v.redirect(root + "/approvals/" + a.ID)
}
