package console

import (
	"crypto/rand"
	"net/http"
	"net/url"
	"slices"

	"github.com/go-chi/chi/v5"
	"golang.org/x/oauth2"

	"github.com/jitissuer/jit-issuer/internal/account"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/secret"
)

const disconnectedByPrincipal = "The principal disconnected it in the console."

// connectFlow is a connection that is under way at a backend's provider. It is kept in that backend's connectCookie,
// which ties the provider's answer to the browser and the principal that asked for it.
type connectFlow struct{ Principal, State, Verifier string }

func connectCookie(backend string) string { return "issuer-connect-" + backend }

func (v *visit) backend() string { return chi.URLParam(v.r, "backend") }

// isForSomeoneElse reports whether the visited link was made for another principal.
func (v *visit) isForSomeoneElse() bool {
	return slices.ContainsFunc(v.r.Form["for"], func(name string) bool { return name != v.who.Name })
}

// accountOf returns the principal's account for the address's backend. The backend may since have been removed.
func (c *console) accountOf(v *visit) (account.Status, error) {
	accounts, err := c.Accounts.Of(v.r.Context(), v.who.Name)
	if err != nil {
		return account.Status{}, err
	}
	n := slices.IndexFunc(accounts, func(s account.Status) bool { return s.Backend == v.backend() })
	if n < 0 {
		return account.Status{}, refusal.New(refusal.NotFound,
			"No backend named %.80q takes an account. One that has just been added needs a restart of the issuer.", v.backend())
	}
	return accounts[n], nil
}

func (c *console) ownAccount(v *visit) error { return c.showOwnAccount(v, nil) }

// showOwnAccount shows what connecting would give to whom. If the last attempt failed, it shows the refusal too.
func (c *console) showOwnAccount(v *visit, failure error) error {
	refused := refusal.Of(failure)
	if failure != nil && refused == nil {
		return failure
	}
	status, err := c.accountOf(v)
	if err != nil {
		return err
	}
	if v.isForSomeoneElse() {
		c.setCookie(v, returnCookie, v.r.URL.RequestURI(), oidcFlowLifetime)
		return c.show(v, "own-forwarded", page{Title: "Not your link", status: http.StatusForbidden, Data: struct {
			For, Backend string
			HasLogin     bool
		}{v.r.Form.Get("for"), status.Backend, v.cfg.Login != nil}})
	}
	data := struct {
		account.Status
		// Provider is nil if the backend no longer takes accounts.
		Provider *account.Provider
		// Actions are those that would use the account.
		Actions       []string
		Problem, Done string
		Spent         bool
	}{Status: status, Provider: c.Accounts.Provider(status.Backend), Done: v.query("done"), Spent: v.who.Linked.isSpent(status.Since)}
	for name, action := range v.cfg.Catalogue {
		if action.Backend == status.Backend {
			data.Actions = append(data.Actions, name)
		}
	}
	slices.Sort(data.Actions)
	p := page{Title: "Your account for " + status.Backend}
	if refused != nil {
		data.Problem = refused.Message
		p.status = statusOf(refused.Reason)
	}
	p.Data = data
	return c.show(v, "own-account", p)
}

func (c *console) changeOwnAccount(v *visit) error {
	if err := c.checkNotSpent(v); err != nil {
		return c.showOwnAccount(v, err)
	}
	backend, provider := v.backend(), c.Accounts.Provider(v.backend())
	switch do := v.r.PostForm.Get("do"); {
	case v.isForSomeoneElse():
		return c.showOwnAccount(v, nil)
	case do == "disconnect":
		receipt, err := c.disconnectOnce(v, v.who.Name, backend, disconnectedByPrincipal)
		if err != nil {
			return c.showOwnAccount(v, err)
		}
		return v.redirect(receipt)
	case do != "connect" || provider == nil:
		return c.showOwnAccount(v, refusal.New(refusal.InvalidRequest, "Nothing was done. Use one of this page's buttons."))
	case provider.TakesKey():
		// Not by oncePerForm, which would store a digest of the key. A repeat does no harm.
		return c.showConnected(v, c.Accounts.ConnectKey(v.r.Context(), v.who.Name, backend, secret.New(v.r.PostForm.Get("key"))))
	}
	f := connectFlow{v.who.Name, rand.Text(), oauth2.GenerateVerifier()}
	c.setCookie(v, connectCookie(backend), f, oidcFlowLifetime)
	// This is a page and not a redirect, because browsers check every redirect after a form against the content security
	// policy's form-action, and a provider may pass people on to any host, such as their company's.
	address := provider.AuthorizeURL(f.State, f.Verifier)
	v.w.Header().Set("Refresh", "0; url="+address)
	return c.show(v, "own-leaving", page{Title: "On to the provider", Data: struct{ Address, Backend string }{address, backend}})
}

func (c *console) finishConnecting(v *visit) error {
	if c.Accounts.Provider(v.backend()) == nil {
		return c.showOwnAccount(v, nil)
	}
	return c.showConnected(v, c.redeemForAccount(v))
}

// redeemForAccount checks the provider's answer, and connects the account with its code.
func (c *console) redeemForAccount(v *visit) error {
	const used = "This answer of the provider has been used, so it changed nothing. To connect, start again here."
	ctx, backend, code := v.r.Context(), v.backend(), v.query("code")
	// Spend the code before any check. Otherwise someone could send their own authorization address to a victim, ask for
	// the address of the page that refused the victim, and connect the victim's account with the code in it.
	if code != "" {
		if err := c.spendNonce(ctx, v, "code "+backend+" "+code, oidcFlowLifetime, used); err != nil {
			return err
		}
	}
	if err := c.checkNotSpent(v); err != nil {
		return err
	}
	var f connectFlow
	if !c.readCookie(v, connectCookie(backend), &f) || f.Principal != v.who.Name || !sameSecret(f.State, v.query("state")) {
		return refusal.New(refusal.Forbidden,
			"Nothing was connected: you did not start this in this browser, or it took too long. To connect, start again here.")
	}
	v.dropCookie(connectCookie(backend))
	if err := c.spendNonce(ctx, v, f.State, oidcFlowLifetime, used); err != nil {
		return err
	}
	if code == "" || v.query("error") != "" {
		return providerRefused(v.r.URL.Query())
	}
	return c.Accounts.Connect(ctx, v.who.Name, backend, code, f.Verifier)
}

// providerRefused words an answer that has no code (RFC 6749, section 4.1.2.1).
func providerRefused(answer url.Values) error {
	refused := refusal.New(refusal.InvalidRequest, "Nothing was connected: the provider sent no code. Start again.")
	if code := answer.Get("error"); code == "access_denied" {
		refused.Message = "Nothing was connected: access was declined at the provider."
	} else if code != "" {
		refused = refusal.New(refusal.InvalidRequest,
			"Nothing was connected: the provider answered %.80s. If it lasts, tell the issuer's operator.", code)
	}
	if why := answer.Get("error_description"); why != "" {
		return refusal.New(refused.Reason, "%s It says: %.300s", refused.Message, why)
	}
	return refused
}

// showConnected shows how an attempt to connect has ended.
func (c *console) showConnected(v *visit, failure error) error {
	if failure != nil {
		return c.showOwnAccount(v, failure)
	}
	return v.redirect(account.Page(v.backend()) + "?done=connect")
}
