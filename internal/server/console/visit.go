package console

import (
	"net/http"
	"strings"
	"time"

	"github.com/go-chi/chi/v5"

	"github.com/jitissuer/jit-issuer/config"
)

// visit is one request, with the configuration and the time that were current when it arrived.
type visit struct {
	w   http.ResponseWriter
	r   *http.Request
	cfg *config.Config
	now time.Time
	// own is true on a principal's own pages.
	own bool
	// who is nil until the visitor is known to be signed in.
	who *person
}

func (v *visit) id() string { return chi.URLParam(v.r, "id") }

func (v *visit) query(name string) string { return v.r.URL.Query().Get(name) }

// urlWith returns the visited address with one parameter replaced.
func (v *visit) urlWith(name, value string) string {
	query := v.r.URL.Query()
	query.Set(name, value)
	return v.r.URL.EscapedPath() + "?" + query.Encode()
}

func (v *visit) redirect(to string) error {
	http.Redirect(v.w, v.r, to, http.StatusSeeOther)
	return nil
}

// home returns the first page of the visited side.
func (v *visit) home() string {
	if v.own {
		return ownRoot
	}
	return root
}

// purposeForVisitor returns the purpose under which to seal a receipt's address. Any admin can open an admin's, and only
// the same principal can open a principal's.
func (v *visit) purposeForVisitor(purpose string) string {
	if v.own {
		return onSide(ownSide, purpose+" of "+v.who.Name)
	}
	return purpose
}

// reason returns the form's reason on one line.
func (v *visit) reason() string { return strings.Join(strings.Fields(v.r.PostForm.Get("reason")), " ") }
