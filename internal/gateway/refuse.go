package gateway

import (
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/internal/gateway/kubernetes"
	"github.com/jitissuer/jit-issuer/internal/gateway/protocol"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/store"
	"github.com/jitissuer/jit-issuer/tokens"
)

// statusOf returns the HTTP status and the OAuth error code for a refusal.
func statusOf(reason refusal.Reason) (status int, code string) {
	switch reason {
	case refusal.InvalidToken, refusal.InvalidProof:
		return http.StatusUnauthorized, string(reason)
	case protocol.OutsideGrant, refusal.BudgetSpent:
		return http.StatusForbidden, "insufficient_scope"
	case refusal.AccountNotConnected:
		return http.StatusForbidden, "access_denied"
	case protocol.NoEventStream:
		return http.StatusMethodNotAllowed, "invalid_request"
	case refusal.InvalidRequest:
		return http.StatusBadRequest, "invalid_request"
	case refusal.TooLarge:
		return http.StatusRequestEntityTooLarge, "invalid_request"
	case refusal.RateLimited:
		return http.StatusTooManyRequests, "temporarily_unavailable"
	case protocol.UpstreamFailed:
		return http.StatusBadGateway, "server_error"
	}
	return http.StatusServiceUnavailable, "temporarily_unavailable"
}

func (b *Backend) refuse(w http.ResponseWriter, r *http.Request, token string, err error) {
	why := refusal.Of(err)
	if why == nil {
		if r.Context().Err() == nil && !store.IsFault(err) { // A fault is logged once, when it is found.
			b.env.Log.Error("a request failed", "error", err)
		}
		why = refusal.New(refusal.Unavailable,
			"The issuer could not record this request, so it is refused; try again shortly.").Retry(time.Second)
	}
	switch {
	case why.Reason == refusal.InvalidProof:
		w.Header().Set("WWW-Authenticate", `DPoP error="invalid_dpop_proof", algs="`+strings.Join(tokens.ProofAlgorithms(), " ")+`"`)
	case why.Reason == refusal.InvalidToken:
		w.Header().Set("WWW-Authenticate", `Bearer error="invalid_token"`)
	case why.Reason == protocol.NoEventStream:
		w.Header().Set("Allow", "POST, DELETE")
	case why.RetryAfter > 0:
		w.Header().Set("Retry-After", strconv.Itoa(int(why.RetryAfter.Seconds())))
	}
	w.Header().Set(protocol.RefusalHeader, string(why.Reason))
	if why.ConnectURL != "" {
		w.Header().Set(protocol.ConnectHeader, why.ConnectURL)
	}
	status, _ := statusOf(why.Reason)
	refusalWriter(r, token)(w, status, string(why.Reason), strings.ToValidUTF8(why.Message, "?"))
}

func writeJSONRefusal(w http.ResponseWriter, status int, reason, message string) {
	_, code := statusOf(refusal.Reason(reason))
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	body := api.Error{Code: code, Description: message, Reason: reason, ConnectURL: w.Header().Get(protocol.ConnectHeader)}
	_ = json.MarshalWrite(w, body) // It fails only if the caller has gone.
}

// RefuseForKubernetes answers a request that is turned away before it reaches a gateway, if its token is a Kubernetes
// lease's. It reports whether it has.
func RefuseForKubernetes(w http.ResponseWriter, r *http.Request, status int, why *refusal.Error) bool {
	if _, token := credentials(r); !strings.HasPrefix(token, kubernetesPrefix) {
		return false
	}
	w.Header().Set(protocol.RefusalHeader, string(why.Reason))
	kubernetes.WriteRefusal(w, status, string(why.Reason), why.Message)
	return true
}
