package console

import (
	"crypto/sha256"
	"strings"

	"github.com/jitissuer/jit-issuer/internal/printable"
)

// maxDraftBytes is more than a reason may hold, and still fits a cookie once sealed.
const maxDraftBytes = 1500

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
	switch path := v.r.URL.Path; {
	case strings.HasPrefix(path, root+"/blocks/"):
		return root + "/blocks"
	case path == root+"/revoke":
		return readTarget(v).Address()
	case path == root+"/disconnect":
		return disconnectAddress(v.query("principal"), v.query("backend"))
	}
	return v.r.URL.EscapedPath()
}

func (v *visit) formDigest() []byte {
	sum := sha256.Sum256([]byte(v.formAddress()))
	return sum[:]
}

// keepDraft puts what was typed into a cookie. It keeps nothing of a principal's, whose only field holds an API key.
func (c *console) keepDraft(v *visit) {
	if v.own {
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
