package httpapi

import (
	"fmt"
	"net/http"
	"runtime/debug"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/sleep"
	"github.com/jitissuer/jit-issuer/internal/store"
	"github.com/jitissuer/jit-issuer/tokens"
)

type handler func(http.ResponseWriter, *http.Request) error

func (a *API) handle(h handler) http.HandlerFunc { return a.handleWith(h, refuse) }

// handleWith is the one place where an error becomes a reply.
func (a *API) handleWith(h handler, refuse func(http.ResponseWriter, *http.Request, *refusal.Error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		err := callRecovering(h, w, r)
		if err == nil {
			return
		}
		refused := refusal.Of(err)
		if refused == nil {
			// A fault of the store is logged once, when it is found.
			if r.Context().Err() == nil && !store.IsFault(err) {
				a.Log.ErrorContext(r.Context(), "a request failed", "method", r.Method, "route", r.Pattern, "error", err)
			}
			refused = refusal.New(refusal.Unavailable, "The issuer could not record this request, so it is refused; try again shortly.").Retry(time.Second)
		}
		if refused.Excessive {
			_ = sleep.For(r.Context(), refusal.ExcessiveDelay) // A caller who has left needs no slowing down.
		}
		refuse(w, r, refused)
	}
}

// callRecovering calls h, and turns a panic into an error.
func callRecovering(h handler, w http.ResponseWriter, r *http.Request) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("panic: %v\n%s", p, debug.Stack())
		}
	}()
	return h(w, r)
}

// outcome is an HTTP status, and the RFCs' error code.
type outcome struct {
	status int
	code   string
}

// outcomes gives the reply for each reason. A reason that is not listed is answered like InvalidRequest.
var outcomes = map[refusal.Reason]outcome{
	refusal.InvalidRequest:      {http.StatusBadRequest, "invalid_request"},
	refusal.UnsupportedGrant:    {http.StatusBadRequest, "unsupported_grant_type"},
	refusal.UnsupportedToken:    {http.StatusBadRequest, "unsupported_token_type"},
	refusal.InvalidDetails:      {http.StatusBadRequest, "invalid_authorization_details"},
	refusal.OutsideScope:        {http.StatusBadRequest, "invalid_authorization_details"},
	refusal.OutsideIntent:       {http.StatusBadRequest, "invalid_authorization_details"},
	refusal.ApprovalPending:     {http.StatusBadRequest, "authorization_pending"},
	refusal.ApprovalDenied:      {http.StatusBadRequest, "access_denied"},
	refusal.ApprovalExpired:     {http.StatusBadRequest, "expired_token"},
	refusal.InvalidToken:        {http.StatusUnauthorized, "invalid_token"},
	refusal.InvalidProof:        {http.StatusUnauthorized, "invalid_dpop_proof"},
	refusal.InvalidClient:       {http.StatusUnauthorized, "invalid_client"},
	refusal.Forbidden:           {http.StatusForbidden, "access_denied"},
	refusal.Blocked:             {http.StatusForbidden, "access_denied"},
	refusal.TooDeep:             {http.StatusForbidden, "access_denied"},
	refusal.NotFound:            {http.StatusNotFound, "invalid_request"},
	refusal.TurnEnded:           {http.StatusConflict, "invalid_request"},
	refusal.SessionEnded:        {http.StatusConflict, "invalid_request"},
	refusal.WrongTurn:           {http.StatusConflict, "invalid_request"},
	refusal.AlreadyDecided:      {http.StatusConflict, "invalid_request"},
	refusal.InProgress:          {http.StatusConflict, "temporarily_unavailable"},
	refusal.TooLarge:            {http.StatusRequestEntityTooLarge, "invalid_request"},
	refusal.LimitReached:        {http.StatusTooManyRequests, "temporarily_unavailable"},
	refusal.RateLimited:         {http.StatusTooManyRequests, "temporarily_unavailable"},
	refusal.Overloaded:          {http.StatusServiceUnavailable, "temporarily_unavailable"},
	refusal.BackendUnavailable:  {http.StatusServiceUnavailable, "temporarily_unavailable"},
	refusal.ProviderUnavailable: {http.StatusServiceUnavailable, "temporarily_unavailable"},
	refusal.StillRevoking:       {http.StatusServiceUnavailable, "temporarily_unavailable"},
	refusal.Unavailable:         {http.StatusServiceUnavailable, "temporarily_unavailable"},
}

// exchangeOutcomes take precedence at the token endpoint, where RFC 8693 makes every
// fault of the subject token an invalid_request, and RFC 9449 a bad proof a 400.
var exchangeOutcomes = map[refusal.Reason]outcome{
	refusal.InvalidToken: {http.StatusBadRequest, "invalid_request"},
	refusal.TurnEnded:    {http.StatusBadRequest, "invalid_request"},
	refusal.SessionEnded: {http.StatusBadRequest, "invalid_request"},
	refusal.InvalidProof: {http.StatusBadRequest, "invalid_dpop_proof"},
}

func refuse(w http.ResponseWriter, r *http.Request, refused *refusal.Error) {
	refuseWith(w, r, refused, challenge)
}

func refuseWith(w http.ResponseWriter, r *http.Request, refused *refusal.Error, challenge func(r *http.Request, code string) string) {
	o, listed := exchangeOutcomes[refused.Reason]
	if !listed || r.URL.Path != tokenPath {
		o, listed = outcomes[refused.Reason]
	}
	if r.URL.Path == MCPPath && (refused.Reason == refusal.TurnEnded || refused.Reason == refusal.SessionEnded) {
		o = outcomes[refusal.InvalidToken] // A 401 is what makes an MCP client fetch a new token.
	}
	if !listed {
		o = outcomes[refusal.InvalidRequest]
	}
	body := api.Error{Code: o.code, Description: toPrintableASCII(refused.Message),
		Reason: string(refused.Reason), Rules: refused.Rules, ApprovalID: refused.Approval, Consent: refused.Consent, ConnectURL: refused.ConnectURL}
	seconds := setRetryAfter(w, refused)
	if refused.Approval != "" {
		body.Interval = seconds
	}
	if o.status == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", challenge(r, o.code))
	}
	_ = reply(w, o.status, body) // An api.Error always encodes.
}

// setRetryAfter sets the header Retry-After if the refusal names a delay, and returns that delay in whole seconds.
func setRetryAfter(w http.ResponseWriter, refused *refusal.Error) (seconds int) {
	if refused.RetryAfter > 0 {
		seconds = int((refused.RetryAfter + time.Second - 1) / time.Second)
		w.Header().Set("Retry-After", strconv.Itoa(seconds))
	}
	return seconds
}

// challenge returns the WWW-Authenticate header of a 401, which depends on the route.
func challenge(r *http.Request, code string) string {
	switch {
	case r.URL.Path == introspectPath:
		return `Basic realm="introspection"`
	case strings.HasPrefix(r.URL.Path, "/v1/admin/"):
		return `Bearer error="` + code + `"`
	}
	dpop := `DPoP error="` + code + `", algs="` + strings.Join(tokens.ProofAlgorithms(), " ") + `"`
	if r.URL.Path == MCPPath {
		return `Bearer error="invalid_token", ` + dpop
	}
	return dpop
}

// toPrintableASCII keeps to what RFC 6749 allows in error_description: printable ASCII
// without quotation marks or backslashes.
func toPrintableASCII(message string) string {
	var out strings.Builder
	for _, r := range message {
		switch {
		case r == '"':
			out.WriteByte('\'')
		case r == '\n':
			out.WriteByte(' ')
		case r == '\\' || r < ' ' || r > '~':
			fmt.Fprintf(&out, "<U+%04X>", r)
		default:
			out.WriteRune(r)
		}
	}
	return out.String()
}

func reply(w http.ResponseWriter, status int, body any) error {
	return replyAs(w, "application/json", status, body)
}

func replyAs(w http.ResponseWriter, contentType string, status int, body any) error {
	text, err := json.Marshal(body, json.Deterministic(true), jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return err
	}
	header := w.Header()
	header.Set("Content-Type", contentType)
	header.Set("Content-Length", strconv.Itoa(len(text)+1))
	header.Set("Cache-Control", "no-store")
	header.Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	_, _ = w.Write(append(text, '\n')) //nolint:gosec // It is JSON, with nosniff. A caller who has left can repeat the request.
	return nil
}
