package console

import (
	"net/http"

	"github.com/jitissuer/jit-issuer/internal/refusal"
)

// signedIn serves a route to anyone who is signed in on the admins' side.
func (c *console) signedIn(h handler) http.HandlerFunc { return c.public(c.needSignIn(h)) }

// needSignIn lets h answer those who are signed in on the route's side. A POST also needs the sign-in's CSRF token.
func (c *console) needSignIn(h handler) handler {
	return func(v *visit) (err error) {
		if v.who, err = c.readSignIn(v); err != nil {
			return err
		}
		switch {
		case v.who == nil:
			return c.askToSignIn(v)
		case v.r.Method == http.MethodPost && !sameSecret(v.r.PostForm.Get("csrf"), v.who.CSRF):
			return c.refuseOldForm(v)
		}
		return h(v)
	}
}

// approver serves a route to approvers, and to admins, who may read every request for approval.
func (c *console) approver(h handler) http.HandlerFunc {
	return c.signedIn(func(v *visit) error {
		if !v.isAdmin() && !v.mayApprove("") {
			return notAdminOrApprover(v.who.Name)
		}
		return h(v)
	})
}

func (c *console) admin(h handler) http.HandlerFunc {
	return c.signedIn(func(v *visit) error {
		if !v.isAdmin() {
			return refusal.New(refusal.Forbidden, "%s is not an admin.", v.who.Name)
		}
		return h(v)
	})
}

func notAdminOrApprover(name string) error {
	return refusal.New(refusal.Forbidden,
		"%s is neither an admin nor an approver. The settings admins and approvals.approvers say who is.", name)
}

func (v *visit) isAdmin() bool {
	return !v.own && (v.who.OnHost || v.cfg.MayAdminister(v.who.Identity))
}

func (v *visit) mayApprove(action string) bool {
	return !v.own && (v.who.OnHost || v.cfg.MayApprove(v.who.Identity, action))
}
