package console

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"net/http"
	"net/url"
	"time"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/server/httpapi"
	"github.com/jitissuer/jit-issuer/internal/store"
)

// SignInLedger holds each sign-in until it expires or is ended. The space keeps the name apart from every backend's.
const SignInLedger = "console sign-ins"

// person is one sign-in, as it is stored in SignInLedger; its JSON names are part of that format. The cookie holds
// only the ID, so that signing out also ends every copy of the cookie.
type person struct {
	binding.Identity
	ID, CSRF string
	// OnHost is true after an admin's one-time link, which gives every right.
	OnHost bool
	// Linked is set after a principal's one-time link, which opens only that account.
	Linked *linkedAccount `json:"Only,omitempty"`
	// SettingsHash is the relyingParty's at the time of the sign-in.
	SettingsHash string `json:"Terms"`
}

func (p *person) byLink() bool { return p.OnHost || p.Linked != nil }

// readSignIn returns who is signed in for the visited page, or nil.
func (c *console) readSignIn(v *visit) (*person, error) {
	var id string
	if !c.readCookie(v, signInCookie, &id) {
		return nil, nil
	}
	entries, err := c.Store.Ledger(SignInLedger).List(v.r.Context(), id)
	var who person
	if err != nil || !c.unseal(v, onSide(v.own, "sign-in "+id), string(entries[id]), &who) {
		return nil, err
	}
	if who.Linked != nil && !who.Linked.covers(v) {
		return nil, nil
	}
	if !who.byLink() {
		party, err := c.relyingParty(v.cfg, v.own)
		if party == nil || !party.stillAccepts(&who, httpapi.PeerAddr(v.r, v.cfg.TrustedProxies)) {
			return nil, err
		}
	}
	return &who, nil
}

// askToSignIn leads a visitor who is not signed in to the sign-in page, and from there back to the page or form.
func (c *console) askToSignIn(v *visit) error {
	switch {
	case v.r.URL.Path == v.home()+"/sign-out": // There is nothing to come back to.
	case v.r.Method == http.MethodPost:
		c.keepDraft(v)
		c.setCookie(v, returnCookie, v.formAddress(), oidcFlowLifetime)
		return c.showSignIn(v, true)
	case v.r.Header.Get("Sec-Fetch-Dest") != "empty": // Another tab's refresh must not change where the sign-in leads.
		c.setCookie(v, returnCookie, v.r.URL.RequestURI(), oidcFlowLifetime)
	}
	if backend := v.backend(); backend != "" {
		return v.redirect(ownRoot + "/sign-in?backend=" + url.QueryEscape(backend))
	}
	return v.redirect(v.home() + "/sign-in")
}

// refuseOldForm answers a form that lacks the sign-in's token, as one does if the visitor has since signed in again in
// another tab.
func (c *console) refuseOldForm(v *visit) error {
	data := errorPage{Message: "This form is not from your present sign-in, so nothing was done."}
	if v.r.URL.Path != v.home()+"/sign-out" {
		c.keepDraft(v)
		data.Form = v.formAddress()
	}
	return c.show(v, "error", page{Title: "Not allowed", status: http.StatusForbidden, Data: data})
}

// storeSignIn stores a new sign-in, and returns its id.
func (c *console) storeSignIn(ctx context.Context, v *visit, who person) (string, error) {
	who.ID, who.CSRF = rand.Text(), rand.Text()
	life := v.cfg.Console.SignInLifetime
	if who.Linked != nil {
		life = min(life, oidcFlowLifetime)
	}
	until := v.now.Add(life)
	sealed := seal(c.Keys, onSide(v.own, "sign-in "+who.ID), who, until)
	if err := c.Store.Ledger(SignInLedger).Put(ctx, who.ID, []byte(sealed), until); err != nil {
		return "", err
	}
	c.Log.Info("signed in to the console", "who", who.Name, "as_principal", v.own, "by_link", who.byLink(),
		"from", httpapi.PeerAddr(v.r, v.cfg.TrustedProxies))
	return who.ID, nil
}

// finishSignIn sets a sign-in's cookie, and redirects to the page that the visitor first asked for.
func (c *console) finishSignIn(v *visit, id string) error {
	var back string
	if !c.readCookie(v, returnCookie, &back) {
		back = v.home()
	}
	return c.finishSignInAt(v, id, back)
}

func (c *console) finishSignInAt(v *visit, id, address string) error {
	c.setCookie(v, signInCookie, id, v.cfg.Console.SignInLifetime)
	v.dropCookie(returnCookie)
	return v.redirect(address)
}

func (c *console) signOut(v *visit) error {
	if err := c.Store.Ledger(SignInLedger).Put(v.r.Context(), v.who.ID, nil, v.now); err != nil {
		return err
	}
	c.Log.Info("signed out of the console", "who", v.who.Name)
	v.dropCookie(signInCookie)
	return v.redirect(v.home() + "/sign-in")
}

func (c *console) signInPage(v *visit) error { return c.showSignIn(v, false) }

// showSignIn shows the ways to sign in. interrupted says that a form was sent after its sign-in had ended.
func (c *console) showSignIn(v *visit, interrupted bool) error {
	data := struct {
		Provider, Backend string
		Interrupted       bool
	}{Interrupted: interrupted}
	if !v.own {
		data.Provider = v.cfg.Console.Provider
	} else if v.cfg.Login != nil {
		data.Provider = v.cfg.Login.Provider
	}
	// The page puts the name into a command, so it must be the config's and not a link's.
	if backend := cmp.Or(v.backend(), v.query("backend")); c.Accounts.Provider(backend) != nil {
		data.Backend = backend
	}
	p := page{Title: "Sign in", Data: data}
	if interrupted {
		p.status = http.StatusUnauthorized
	}
	return c.show(v, onSide(v.own, "sign-in"), p)
}

// spendNonce records a nonce that is good for life at most. If any replica has seen the nonce before, it returns a
// refusal with the message ifUsed.
func (c *console) spendNonce(ctx context.Context, v *visit, nonce string, life time.Duration, ifUsed string) error {
	const clockSkew = time.Minute
	sum := sha256.Sum256([]byte("console " + nonce))
	var fresh bool
	err := c.Store.Update(ctx, func(tx store.Tx) (err error) {
		fresh, err = tx.UseOnce([16]byte(sum[:16]), v.now.Add(life+clockSkew))
		return err
	})
	if err == nil && !fresh {
		return refusal.New(refusal.InvalidToken, "%s", ifUsed)
	}
	return err
}
