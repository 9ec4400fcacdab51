package console

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/account"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/secret"
	"github.com/jitissuer/jit-issuer/tokens"
)

// LinkLifetime is how long a one-time link waits to be used.
const LinkLifetime = 5 * time.Minute

type link struct {
	Name, Nonce string
	Made        time.Time
	// Backend is the one that a principal's link is for.
	Backend string `json:",omitempty"`
}

// Link returns an address that signs one browser in to the console of the issuer
// at url, with every right. The audit log will call that person name.
func Link(url string, keys *tokens.Keyring, name string, now time.Time) secret.Value {
	l := link{Name: name, Nonce: rand.Text(), Made: now}
	return secret.New(url + root + "/link?token=" + seal(keys, "link", l, now.Add(LinkLifetime)))
}

// PrincipalLink returns an address at which one browser may connect or disconnect a principal's account for a backend,
// once. Only a command on the issuer's host may call it: whoever has the link chooses the account.
func PrincipalLink(url string, keys *tokens.Keyring, principal, backend string, now time.Time) secret.Value {
	l := link{Name: principal, Nonce: rand.Text(), Made: now, Backend: backend}
	return secret.New(url + ownRoot + "/link?token=" + seal(keys, onSide(ownSide, "link"), l, now.Add(LinkLifetime)))
}

// linkCommand returns the command that prints a link to the visited side.
func (v *visit) linkCommand() string {
	if v.own {
		return "issuer accounts connect"
	}
	return "issuer admin console"
}

func (c *console) readLink(v *visit, token string) (l link, err error) {
	if !c.unseal(v, onSide(v.own, "link"), token, &l) {
		err = refusal.New(refusal.InvalidToken, "This link has expired or is incomplete. Run %s for a new one.", v.linkCommand())
	}
	return l, err
}

// linkPage asks the visitor to confirm, and does not use the link up, since chat programs fetch a link to preview
// it.
func (c *console) linkPage(v *visit) error {
	l, err := c.readLink(v, v.query("token"))
	if err != nil {
		return err
	}
	return c.show(v, "link", page{Title: "Sign in", Data: struct{ Name, Token string }{l.Name, v.query("token")}})
}

func (c *console) useLink(v *visit) error {
	l, err := c.readLink(v, v.r.PostForm.Get("token"))
	if err != nil {
		return err
	}
	// The host that made the link may have a clock that runs ahead.
	life := l.Made.Add(LinkLifetime).Sub(v.now)
	// Only this browser knows the id of its page, so nobody else who has the link can pass for a repeat.
	id, err := c.oncePerForm(v, func(ctx context.Context) (_ string, err error) {
		if err := c.spendNonce(ctx, v, l.Nonce, life, "This link has been used. Run "+v.linkCommand()+" for a new one."); err != nil {
			return "", err
		}
		who := person{Identity: binding.Identity{Name: l.Name}, OnHost: !v.own}
		if v.own {
			if who.Linked, err = c.readLinkedAccount(ctx, l.Name, l.Backend); err != nil {
				return "", err
			}
		}
		return c.storeSignIn(ctx, v, who)
	})
	if err != nil {
		return err
	}
	if v.own {
		return c.finishSignInAt(v, id, account.Page(l.Backend))
	}
	return c.finishSignIn(v, id)
}
