package console

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"strings"
	"time"

	"github.com/jitissuer/jit-issuer/internal/printable"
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

	// maxDraftBytes is more than a reason may hold, and still fits a cookie once sealed.
	maxDraftBytes = 1500
)

// once runs act for a form and returns its result. A repeat, such as the second half of a double click, gets that
// same result on any replica. The browser abandons the first request then, so act's context is not the request's.
//
// A repeat has the same address and fields, among them the random id of the page that held the form. If the store
// cannot say whether this is one, act runs: nothing here may hold up a revocation.
func (c *console) once(v *visit, act func(context.Context) (string, error)) (result string, err error) {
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

// storeAccount says whose connections to the store a form may use. The one that is kept for admins is only theirs.
func (v *visit) storeAccount() store.Account {
	switch {
	case !v.own:
		return store.Account{Purpose: store.ForAdmin}
	case v.who == nil:
		return store.Account{}
	}
	return store.Account{Purpose: store.ForEnd, Agent: v.who.Name}
}

// draft is what was typed into a form that came without a valid sign-in. It only fills that form in again: the
// person must still look at the page and send it.
type draft struct {
	// Form is a digest of the form's address.
	Form []byte
	// Reason is bytes so that its length in JSON does not depend on what it says.
	Reason []byte
	Block  string
}

// formAddress returns the page that holds the form which this request sent or asks for.
func (v *visit) formAddress() string {
	if strings.HasPrefix(v.r.URL.Path, root+"/blocks/") {
		return root + "/blocks"
	}
	if v.r.URL.Path == root+"/revoke" {
		return readTarget(v).Address()
	}
	if v.r.URL.Path == root+"/disconnect" {
		return disconnectAddress(v.query("principal"), v.query("backend"))
	}
	return v.r.URL.EscapedPath()
}

func (v *visit) formDigest() []byte {
	sum := sha256.Sum256([]byte(v.formAddress()))
	return sum[:]
}

func (c *console) keepDraft(v *visit) {
	if v.own { // All that a principal ever types is a key.
		return
	}
	cut := func(field string, size int) string { return printable.Cut(v.r.PostForm.Get(field), size) }
	c.setCookie(v, draftCookie, draft{v.formDigest(), []byte(cut("reason", maxDraftBytes)), cut("block", 16)}, oidcFlowLifetime)
}

// takeDraft returns the draft of the visited page's form, if there is one, and forgets it.
func (c *console) takeDraft(v *visit) (d draft, found bool) {
	if !c.readCookie(v, draftCookie, &d) || string(d.Form) != string(v.formDigest()) {
		return draft{}, false
	}
	v.dropCookie(draftCookie)
	return d, true
}
