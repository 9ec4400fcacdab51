package console

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"time"

	"github.com/jitissuer/jit-issuer/internal/store"
)

const (
	// repeatLedger holds the results of forms that were just sent. The space keeps the name apart from every backend's.
	repeatLedger = "console forms"
	// repeatWindow is how long the same form counts as a repeat. It is short, because someone who goes back to a form
	// and sends it again later means it again.
	repeatWindow = 10 * time.Second
	// repeatWait is the longest that a repeat waits for the first result.
	repeatWait = 5 * time.Second
)

// oncePerForm runs act for a form and returns its result. A repeat, such as the second half of a double click, gets that
// same result on any replica. The browser abandons the first request then, so act's context is not the request's.
//
// A repeat has the same address and fields, among them the random id of the page that held the form. If the store
// cannot say whether this is one, act runs: nothing here may hold up a revocation.
func (c *console) oncePerForm(v *visit, act func(context.Context) (string, error)) (result string, err error) {
	ctx := store.WithAccount(context.WithoutCancel(v.r.Context()), v.storeAccount())
	if v.r.PostForm.Get("page") == "" {
		return act(ctx)
	}
	sum := sha256.Sum256([]byte(v.r.URL.RequestURI() + " " + v.r.PostForm.Encode()))
	key, ledger := hex.EncodeToString(sum[:]), c.Store.Ledger(repeatLedger)
	waiting, cancel := context.WithTimeout(ctx, repeatWait)
	defer cancel()
	answered := false
	ledgerErr := ledger.Exclusive(waiting, key, func(context.Context) error {
		earlier, listErr := ledger.List(waiting, key)
		if listErr != nil {
			return listErr
		}
		answered = true
		if c.unseal(v, "form "+key, string(earlier[key]), &result) {
			return nil
		}
		result, err = act(ctx)
		if err != nil {
			return nil
		}
		until := c.Store.Now().Add(repeatWindow)
		return ledger.Put(ctx, key, []byte(seal(c.Keys, "form "+key, result, until)), until)
	})
	if ledgerErr != nil {
		c.Log.Warn("the console cannot recognise a repeat of a form", "path", v.r.URL.Path, "error", ledgerErr)
	}
	if !answered {
		return act(ctx)
	}
	return result, err
}

// storeAccount says which of the store's connections a form may use. Only the admins' side gets the one that is
// reserved for admins.
func (v *visit) storeAccount() store.Account {
	switch {
	case !v.own:
		return store.Account{Purpose: store.ForAdmin}
	case v.who == nil:
		return store.Account{}
	}
	return store.Account{Purpose: store.ForEnd, Agent: v.who.Name}
}
