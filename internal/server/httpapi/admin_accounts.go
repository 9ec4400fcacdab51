package httpapi

import (
	"cmp"
	"encoding/base64"
	"net/http"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/jitissuer/jit-issuer/internal/account"
	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/store"
)

func (a *API) listAccounts(w http.ResponseWriter, r *http.Request, _ string) error {
	query, page, err := readPage(r, "principal", "backend", "state")
	if err != nil {
		return err
	}
	state := store.AccountState(query.Get("state"))
	if !slices.Contains([]store.AccountState{"", store.Connected, store.Lost, store.Disconnecting, store.Disconnected}, state) {
		return refusal.New(refusal.InvalidRequest, "state must be connected, lost, disconnecting or disconnected.")
	}
	filter := store.AccountFilter{Principal: query.Get("principal"), Backend: query.Get("backend"), Limit: page.Limit}
	if page.Before != "" {
		last, err := base64.RawURLEncoding.DecodeString(page.Before)
		filter.AfterBackend, filter.AfterPrincipal, _ = strings.Cut(string(last), " ")
		if err != nil || filter.AfterPrincipal == "" || checkParameter("cursor", string(last)) != nil {
			return refusal.New(refusal.InvalidRequest, "cursor must be the next of an earlier page.")
		}
	}
	accounts, err := a.Accounts.ListIn(r.Context(), state, filter)
	if err != nil {
		return err
	}
	var body api.Accounts
	accounts, body.Next = cutPage(accounts, page, func(s account.Status) string {
		return base64.RawURLEncoding.EncodeToString([]byte(s.Backend + " " + s.Principal))
	})
	for _, s := range accounts {
		body.Accounts = append(body.Accounts, accountView(s))
	}
	body.Warning = a.listWarning(r, len(accounts))
	return reply(w, http.StatusOK, body)
}

func accountView(s account.Status) api.Account {
	return api.Account{
		Principal: s.Principal, Backend: s.Backend, State: string(s.State),
		Since: s.Since, Scope: s.Scope, Error: s.Error, Caveat: s.Caveat,
	}
}

func (a *API) disconnect(w http.ResponseWriter, r *http.Request, admin string) error {
	var order api.Disconnect
	if err := readJSON(w, r, &order); err != nil {
		return err
	}
	wait, err := parseWait(r.URL.Query().Get("wait"), defaultWait)
	if err := cmp.Or(checkDisconnect(order), err); err != nil {
		return err
	}
	all, err := a.disconnectNamed(r, order, admin, wait)
	if err != nil {
		return err
	}
	status, body := http.StatusOK, api.Disconnections{}
	for _, d := range all {
		if !d.Done() {
			status = http.StatusAccepted
		}
		_, receipt := receiptOf(d.Receipt, a.now())
		body.Disconnections = append(body.Disconnections, api.Disconnection{
			Account: accountView(d.Status), Done: d.Done(), Receipt: receipt,
		})
	}
	return reply(w, status, body)
}

func checkDisconnect(order api.Disconnect) error {
	isControl := func(r rune) bool { return unicode.IsControl(r) && !strings.ContainsRune("\t\r\n", r) }
	switch {
	case order.Principal == "":
		return refusal.New(refusal.InvalidRequest, "principal is missing; write it as provider:subject.")
	case strings.TrimSpace(order.Reason) == "":
		return refusal.New(refusal.InvalidRequest, "reason is missing; say why, for the audit log.")
	case strings.ContainsFunc(order.Reason, isControl):
		return refusal.New(refusal.InvalidRequest, "reason must be text without control characters.")
	case order.Backend != nil && (*order.Backend == "" || checkParameter("backend", *order.Backend) != nil):
		return refusal.New(refusal.InvalidRequest, "backend must be a backend's name; leave it out to disconnect every account.")
	}
	return cmp.Or(checkParameter("principal", order.Principal), checkParameter("reason", order.Reason))
}

// disconnectNamed refuses a principal who has had neither an account nor a session: a typo must not look like success.
func (a *API) disconnectNamed(r *http.Request, order api.Disconnect, admin string, wait time.Duration) ([]account.Disconnection, error) {
	ctx := store.WithAccount(r.Context(), store.Account{Purpose: store.ForAdmin})
	if order.Backend != nil {
		one, err := a.Accounts.Disconnect(ctx, order.Principal, *order.Backend, admin, order.Reason, wait)
		return []account.Disconnection{one}, err
	}
	all, err := a.Accounts.DisconnectAll(ctx, order.Principal, admin, order.Reason, wait)
	if err != nil || len(all) > 0 {
		return all, err
	}
	unknown, err := store.FindUnknownName(a.Store.Read(ctx), order.Principal, "")
	if err == nil && unknown != nil {
		err = refusal.New(refusal.NotFound, "%.200q has no account and no session on record. %s", order.Principal, unknown.Advice())
	}
	return nil, err
}
