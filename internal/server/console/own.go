package console

import (
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/go-chi/chi/v5"

	"github.com/jitissuer/jit-issuer/internal/account"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/store"
	"github.com/jitissuer/jit-issuer/issuer"
)

// A principal's own pages take whose records they show from the sign-in alone. What belongs to someone else is refused
// in the same words as what does not exist.

const (
	ownRoot = root + "/me"

	stoppedByPrincipal = "The principal stopped it in the console."
)

func (c *console) mountOwnPages(r chi.Router) {
	public := func(h handler) http.HandlerFunc { return c.serve(ownSide, h) }
	principal := func(h handler) http.HandlerFunc { return public(c.needSignIn(h)) }

	r.Route("/me", func(r chi.Router) {
		r.Get("/sign-in", public(c.signInPage))
		r.Get("/oidc", public(c.startOIDC))
		r.Get("/callback", public(c.finishOIDC))
		r.Get("/link", public(c.linkPage))
		r.Post("/link", public(c.useLink))
		r.Post("/sign-out", principal(c.signOut))

		r.Get("/", principal(c.ownPage))
		r.Get("/questions/{id}", principal(c.question))
		r.Post("/questions/{id}", principal(c.answerQuestion))
		for _, path := range []string{"/stop", "/sessions/{id}"} {
			r.Get(path, principal(c.previewStop))
			r.Post(path, principal(c.stop))
		}
		r.Get("/receipt", principal(c.ownReceipt))
		r.Get("/disconnection", principal(c.disconnection))
		r.NotFound(public(noSuchPage))
	})
	// These are a principal's pages too, though not under /me.
	r.Get("/accounts/{backend}", principal(c.ownAccount))
	r.Post("/accounts/{backend}", principal(c.changeOwnAccount))
	r.Get("/accounts/{backend}/callback", principal(c.finishConnecting))
}

// offersOtherSide reports whether to link to the other side of the console: for an admin, if principals can sign in at
// all; for a principal, if the browser also has an admin's cookie.
func (c *console) offersOtherSide(v *visit) bool {
	if !v.own {
		return v.cfg.Login != nil
	}
	admin := *v
	admin.own = adminSide
	return c.readCookie(&admin, signInCookie, new(string))
}

func (c *console) ownPage(v *visit) (err error) {
	var data struct {
		Questions []*store.Question
		// Waiting counts the questions, of which the newest are shown.
		Waiting  int
		Sessions []sessionRow
		Older    string
		Accounts []account.Status
	}
	read := c.Store.Read(v.r.Context())
	waiting := store.QuestionFilter{
		Principal: v.who.Name, Verdict: store.Undecided, ExpiresAfter: v.now, Page: store.Page{Limit: pageSize},
	}
	if data.Questions, err = read.Questions(waiting); err != nil {
		return err
	}
	slices.Reverse(data.Questions) // Oldest first, so that a new one moves no button that is about to be pressed.
	if data.Waiting, err = read.CountQuestions(waiting); err != nil {
		return err
	}
	sessions, err := read.Sessions(store.SessionFilter{
		Principal: v.who.Name, Live: true, Page: store.Page{Before: v.query("before"), Limit: pageSize + 1},
	})
	if err != nil {
		return err
	}
	sessions, data.Older = cutPage(v, sessions, pageSize, func(s *store.Session) string { return s.ID })
	for _, s := range sessions {
		held, err := read.CountLeases(store.LeaseFilter{Session: s.ID, MayWorkAt: v.now})
		if err != nil {
			return err
		}
		data.Sessions = append(data.Sessions, sessionRow{s, held})
	}
	if data.Accounts, err = c.Accounts.Of(v.r.Context(), v.who.Name); err != nil {
		return err
	}
	return c.show(v, "own", page{Title: "Your page", Section: "me", Live: true, Data: data})
}

// ownTarget returns what the address would stop: the principal's session that it names, or else all of theirs.
func (c *console) ownTarget(v *visit) (target, *store.Session, error) {
	if v.r.URL.Path == ownRoot+"/stop" {
		return target{"principal", v.who.Name}, nil, nil
	}
	s, err := c.Store.Read(v.r.Context()).Session(v.id())
	if errors.Is(err, store.ErrNotFound) || err == nil && s.Principal != v.who.Name {
		err = refusal.New(refusal.NotFound, "You have no such session.")
	}
	return target{"session", v.id()}, s, err
}

func (c *console) previewStop(v *visit) error {
	named, session, err := c.ownTarget(v)
	if err != nil {
		return err
	}
	data := struct {
		preview
		Session *store.Session
	}{Session: session}
	t, err := named.resolve()
	if err != nil {
		return err
	}
	if err := c.findAffected(v, t, &data.preview); err != nil {
		return err
	}
	return c.show(v, "own-stop", page{Title: "Stop", Data: data})
}

func (c *console) stop(v *visit) error {
	named, _, err := c.ownTarget(v)
	if err != nil {
		return err
	}
	t, err := named.resolve()
	if err != nil {
		return err
	}
	// It sets no block, since only an admin could lift one.
	receipt, err := c.revokeOnce(v, named, issuer.Revocation{
		Target: issuer.Target(t), By: v.who.Name, Reason: stoppedByPrincipal, Block: new(time.Duration(0)), Force: true,
	})
	if err != nil {
		return err
	}
	return v.redirect(receipt)
}

func (c *console) ownReceipt(v *visit) error {
	var o order
	if !c.unseal(v, v.purposeForVisitor("receipt"), v.query("of"), &o) {
		return errNoReceipt()
	}
	return c.showReceipt(v, o)
}

func errNoReceipt() error {
	return refusal.New(refusal.NotFound, "You have no such receipt. Its address may be incomplete, or too old.")
}
