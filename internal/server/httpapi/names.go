package httpapi

import (
	"net/http"

	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/store"
)

// unknownName is store.FindUnknownName. It only adds advice to an answer that is settled, so a failure is logged and
// gives nil.
func (a *API) unknownName(r *http.Request, principal, agent string) *store.UnknownName {
	unknown, err := store.FindUnknownName(a.Store.Read(r.Context()), principal, agent)
	if err != nil {
		a.Log.Warn("cannot look for similar names", "error", err)
		return nil
	}
	return unknown
}

// nameWarning returns a warning if the principal or the agent has never had a session, and otherwise "".
func (a *API) nameWarning(r *http.Request, principal, agent string) string {
	if unknown := a.unknownName(r, principal, agent); unknown != nil {
		return unknown.Warning()
	}
	return ""
}

// listWarning returns the nameWarning for a listing's principal and agent filters, if the listing found nothing.
func (a *API) listWarning(r *http.Request, found int) string {
	if found > 0 {
		return ""
	}
	return a.nameWarning(r, r.URL.Query().Get("principal"), r.URL.Query().Get("agent"))
}

// withSuggestions adds the names that may have been meant to the refusal of an unknown one. It returns any other
// error unchanged.
func (a *API) withSuggestions(r *http.Request, order api.Revoke, err error) error {
	if refused := refusal.Of(err); refused != nil && refused.Reason == refusal.NotFound {
		if unknown := a.unknownName(r, order.Principal, order.Agent); unknown != nil {
			return refusal.New(refusal.NotFound, "%s %s", refused.Message, unknown.Advice())
		}
	}
	return err
}
