package console

import (
	"context"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/jitissuer/jit-issuer/internal/account"
	"github.com/jitissuer/jit-issuer/internal/printable"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/store"
)

// maxReasonBytes bounds the reason for a disconnection, as the issuer bounds that for a revocation.
const maxReasonBytes = 1024

func (c *console) accounts(v *visit) error {
	filter := store.AccountFilter{Search: strings.TrimSpace(v.query("q")), Limit: pageSize + 1}
	filter.AfterBackend, filter.AfterPrincipal, _ = strings.Cut(v.query("before"), " ")
	rows, err := c.Accounts.List(v.r.Context(), filter)
	if err != nil {
		return err
	}
	rows, next := cutPage(v, rows, pageSize, func(s account.Status) string { return s.Backend + " " + s.Principal })
	return c.show(v, "accounts", page{Title: "Accounts", Section: "accounts", Data: struct {
		Rows         []account.Status
		Search, Next string
	}{rows, filter.Search, next}})
}

// disconnectAddress is where an admin disconnects a principal's account, or all of them if backend is empty.
func disconnectAddress(principal, backend string) string {
	return root + "/disconnect?" + url.Values{"principal": {principal}, "backend": {backend}}.Encode()
}

// namedAccounts returns the accounts that a disconnectAddress names.
func (c *console) namedAccounts(v *visit) (accounts []account.Status, err error) {
	if principal := v.query("principal"); principal != "" {
		accounts, err = c.Accounts.List(v.r.Context(), store.AccountFilter{Principal: principal, Backend: v.query("backend")})
	}
	if err == nil && len(accounts) == 0 {
		err = refusal.New(refusal.NotFound,
			"%.200q has never connected such an account. Choose one from the list of accounts.", v.query("principal"))
	}
	return accounts, err
}

func (c *console) previewDisconnection(v *visit) error { return c.showDisconnectForm(v, nil) }

func (c *console) showDisconnectForm(v *visit, refused *refusal.Error) error {
	accounts, err := c.namedAccounts(v)
	if err != nil {
		return err
	}
	data := struct {
		Accounts                            []account.Status
		Principal, Backend, Problem, Reason string
		Revoke                              target
		Restored                            bool
	}{Accounts: accounts, Principal: v.query("principal"), Backend: v.query("backend"), Revoke: target{"principal", v.query("principal")}}
	if d, found := c.takeDraft(v); found {
		data.Reason, data.Restored = string(d.Reason), true
	}
	p := page{Title: "Disconnect", Section: "accounts"}
	if refused != nil {
		data.Problem, data.Reason = refused.Message, printable.Cut(v.reason(), maxDraftBytes)
		p.status = statusOf(refused.Reason)
	}
	p.Data = data
	return c.show(v, "disconnect", p)
}

func (c *console) disconnectForAdmin(v *visit) error {
	if _, err := c.namedAccounts(v); err != nil {
		return err
	}
	if v.reason() == "" || len(v.reason()) > maxReasonBytes {
		return c.showDisconnectForm(v, refusal.New(refusal.InvalidRequest,
			"Nothing was disconnected. Say why, for the audit log, in %d bytes at most.", maxReasonBytes))
	}
	receipt, err := c.disconnectOnce(v, v.query("principal"), v.query("backend"), v.reason())
	if err != nil {
		return err
	}
	return v.redirect(receipt)
}

// disconnected is a disconnection that has committed. It is sealed into the address of its receipt.
type disconnected struct {
	Principal, By, Reason string
	Backends              []string
	At                    time.Time
	// Leases has the ids of the first few that it ended, and Total counts them all.
	Leases []string
	Total  int
}

// disconnect disconnects a principal's account for a backend, or all of theirs if that is empty.
func (c *console) disconnect(ctx context.Context, principal, backend, by, reason string) ([]account.Disconnection, error) {
	if backend == "" {
		return c.Accounts.DisconnectAll(ctx, principal, by, reason, revocationWait)
	}
	one, err := c.Accounts.Disconnect(ctx, principal, backend, by, reason, revocationWait)
	return []account.Disconnection{one}, err
}

// disconnectOnce carries out a form's disconnection, and returns the address of its receipt.
func (c *console) disconnectOnce(v *visit, principal, backend, reason string) (string, error) {
	return c.oncePerForm(v, func(ctx context.Context) (string, error) {
		results, err := c.disconnect(ctx, principal, backend, v.who.Name, reason)
		if err != nil {
			return "", err
		}
		d := disconnected{Principal: principal, By: v.who.Name, Reason: reason, At: v.now}
		for _, r := range results {
			d.Backends = append(d.Backends, r.Backend)
			d.Total += len(r.Receipt.Leases) + r.Receipt.Omitted
			for _, l := range r.Receipt.Leases[:min(len(r.Receipt.Leases), previewRows-len(d.Leases))] {
				d.Leases = append(d.Leases, l.ID)
			}
		}
		return c.receiptAddress(v, "disconnection", d, d.At), nil
	})
}

// disconnection shows how a disconnection stands now.
func (c *console) disconnection(v *visit) error {
	var data struct {
		Order    disconnected
		Accounts []account.Status
		Leases   []*store.Lease
		// MayWork counts the leases that are not known to be dead, and the next three count accounts.
		MayWork, Unanswered, Caveats, Reconnected int
	}
	if !c.unseal(v, v.purposeForVisitor("disconnection"), v.query("of"), &data.Order) {
		return errNoReceipt()
	}
	read := c.Store.Read(v.r.Context())
	accounts, err := c.Accounts.List(v.r.Context(), store.AccountFilter{Principal: data.Order.Principal})
	if err != nil {
		return err
	}
	data.Accounts = slices.DeleteFunc(accounts, func(a account.Status) bool { return !slices.Contains(data.Order.Backends, a.Backend) })
	for _, a := range data.Accounts {
		switch {
		case a.State == store.Connected || a.State == store.Lost:
			data.Reconnected++
			continue
		case a.State == store.Disconnecting:
			data.Unanswered++
		case a.Caveat != "":
			data.Caveats++
		}
		leases, err := read.CountLeases(store.LeaseFilter{Principal: a.Principal, Backend: a.Backend, MayWorkAt: v.now})
		if err != nil {
			return err
		}
		data.MayWork += leases
	}
	if len(data.Order.Leases) > 0 {
		if data.Leases, err = read.Leases(store.LeaseFilter{IDs: data.Order.Leases}); err != nil {
			return err
		}
	}
	return c.show(v, "disconnection", page{Title: "Receipt", Section: "accounts", Live: data.MayWork+data.Unanswered > 0, Data: data})
}
