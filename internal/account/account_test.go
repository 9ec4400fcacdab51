package account_test

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/store"
	"github.com/jitissuer/jit-issuer/internal/test/accounttest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
	"github.com/jitissuer/jit-issuer/secret"
)

const patience = time.Minute

// atProvider returns the status with which the provider itself answers a token.
func (w *world) atProvider(t *testing.T, token secret.Value) int {
	t.Helper()
	req, _ := http.NewRequest(http.MethodGet, w.provider.URL+"/me", nil)
	req.Header.Set("Authorization", "Bearer "+token.Reveal())
	resp, err := http.DefaultClient.Do(req) //nolint:gosec // The test's own server.
	expect.OK(t, err)
	expect.OK(t, resp.Body.Close())
	return resp.StatusCode
}

func (p *person) token() secret.Value {
	p.t.Helper()
	token, err := p.Server.Accounts().Token(p.t.Context(), p.principal, "profile")
	expect.OK(p.t, err)
	return token
}

func (p *person) awaitState(state store.AccountState) {
	p.t.Helper()
	testenv.Eventually(p.t, "the account's state", func() error {
		if a := p.stored("profile"); a.State != state {
			return fmt.Errorf("it is %s: %s", a.State, a.Error)
		}
		return nil
	})
}

func TestAccounts(t *testing.T) {
	t.Parallel()
	w := start(t)
	accounts := w.Server.Accounts()

	t.Run("each person's call uses their own, and nobody else's", func(t *testing.T) {
		alice, bob := w.connected(t, "alice"), w.person(t, "bob")
		bob.mustConnect("profile")
		alice.mustConnect("tracker")
		bob.connect()
		alice.isServed(alice.lease("profile"))
		bob.isServed(bob.lease("profile"))
		if status := w.atProvider(t, alice.lease("profile").Token); status != http.StatusUnauthorized {
			t.Errorf("the provider answers the agent's token with %d", status)
		}
	})

	t.Run("a pasted key", func(t *testing.T) {
		carol, dave := w.person(t, "carol"), w.person(t, "dave")
		for _, key := range []string{"", "short", "Bearer key-of-carol", "key-of-carol\nX-Other: 1", "key-of-cärol", strings.Repeat("k", 20<<10)} {
			expect.Error(t, accounts.ConnectKey(t.Context(), carol.principal, "tracker", secret.New(key)), "Paste it whole")
		}
		expect.Error(t, accounts.ConnectKey(t.Context(), carol.principal, "profile", secret.New("key-of-carol")), "takes no API key")
		accounttest.ConnectKey(t, accounts, carol.principal, "tracker", "\ufeff key-of-carol\r\n")
		accounttest.ConnectKey(t, accounts, dave.principal, "tracker", "key-of-dave")
		lease := carol.lease("tracker")
		has(t, get(lease), `200  {"sub":"carol","echo":"************"}`)

		setRevoked := func(key string) { w.mu.Lock(); defer w.mu.Unlock(); w.revokedKey = key }
		setRevoked("key-of-carol")
		has(t, get(lease), "403 account_not_connected", `"connect_url":"`+accounts.ConnectURL(carol.principal, "tracker"))
		setRevoked("")
		carol.isServed(lease) // A 401 has erased nothing.

		done, err := accounts.Disconnect(t.Context(), carol.principal, "tracker", carol.principal, "", patience)
		expect.OK(t, err)
		has(t, string(done.State)+" "+done.Caveat, "disconnected The issuer has erased its copy of the key, which works until")
		has(t, get(lease), "401 invalid_token")
		dave.isServed(dave.lease("tracker"))
	})

	t.Run("disconnecting ends the leases and the grant", func(t *testing.T) {
		erin, frank := w.connected(t, "erin"), w.connected(t, "frank")
		accounttest.ConnectKey(t, accounts, erin.principal, "tracker", "key-of-erin")
		lease, other, sibling, token := erin.lease("profile"), erin.lease("tracker"), frank.lease("profile"), erin.token()
		erin.isServed(lease)
		done, err := accounts.Disconnect(t.Context(), erin.principal, "profile", "ops:root", "left", patience)
		expect.OK(t, err)
		if done.State != store.Disconnected || done.Caveat != "" || !done.Receipt.AllDead() || len(done.Receipt.Leases) != 1 || erin.stored("profile").Sealed != nil {
			t.Errorf("got %+v", done)
		}
		if status := w.atProvider(t, token); status != http.StatusUnauthorized {
			t.Errorf("the provider answers the revoked token with %d", status)
		}
		erin.mustConnect("profile")
		erin.isServed(other)
		frank.isServed(sibling)

		_, err = accounts.Disconnect(t.Context(), erin.principal, "profile", "ops:root", "again", 0)
		expect.OK(t, err)
		erin.connect()
		has(t, get(lease), "401 invalid_token")
		erin.isServed(erin.lease("profile"))

		entries, err := w.store.Read(t.Context()).Audit(store.AuditFilter{Principal: erin.principal})
		expect.OK(t, err)
		var story []string
		for _, e := range slices.Backward(entries) {
			if e.Backend == "profile" && strings.HasPrefix(string(e.Event), "account.") {
				story = append(story, string(e.Event)+" "+e.By)
			}
		}
		want := "account.connected corp:erin, account.disconnected ops:root, account.erased , account.connected corp:erin"
		if got := strings.Join(story, ", "); got != want {
			t.Errorf("the audit log has %s", got)
		}
		_, err = accounts.Disconnect(t.Context(), "corp:erni", "profile", "ops:root", "a typo", 0)
		expect.Error(t, err, "has never connected")
	})

	t.Run("a revocation outlasts the provider's outage", func(t *testing.T) {
		grace := w.connected(t, "grace")
		lease, token := grace.lease("profile"), grace.token()
		w.providerIsDown()
		done, err := accounts.Disconnect(t.Context(), grace.principal, "profile", grace.principal, "", patience)
		expect.OK(t, err)
		has(t, string(done.State)+" "+done.Error, "disconnecting the provider answered 502")
		has(t, get(lease), "401 invalid_token")
		grace.mustConnect("profile")
		w.onRefresh(nil)
		grace.awaitState(store.Disconnected)
		if status := w.atProvider(t, token); status != http.StatusUnauthorized {
			t.Errorf("the provider answers the revoked token with %d", status)
		}
	})

	t.Run("secrets that are moved in the store do not open", func(t *testing.T) {
		heidi, mallory := w.connected(t, "heidi"), w.connected(t, "mallory")
		accounttest.Edit(t, w.store, mallory.principal, "profile", func(a *store.PersonalAccount) {
			stolen := heidi.stored("profile")
			a.ID, a.Sealed = stolen.ID, stolen.Sealed
		})
		has(t, get(mallory.lease("profile")), "503 backend_unavailable")
		heidi.isServed(heidi.lease("profile"))
	})

	t.Run("no token is in the store's files or the log", func(t *testing.T) {
		token := w.connected(t, "ivan").token().Reveal()
		files, err := filepath.Glob(filepath.Join(w.Dir, "data", "issuer.db*"))
		expect.OK(t, err)
		all := []byte(w.Log())
		for _, file := range files {
			text, err := os.ReadFile(file) //nolint:gosec // The test's own file.
			expect.OK(t, err)
			all = append(all, text...)
		}
		if !bytes.Contains(all, []byte(audit.AccountConnected)) || bytes.Contains(all, []byte(token)) || bytes.Contains(all, []byte("key-of-")) {
			t.Error("the files were not read, or hold a secret")
		}
	})
}

func TestNoTokenGoesToAnotherUpstream(t *testing.T) {
	t.Parallel()
	w := start(t)
	alice := w.connected(t, "alice")
	config, err := os.ReadFile(w.ConfigPath)
	expect.OK(t, err)
	restart := func(yaml string) {
		w.Stop()
		w.Write(t, "issuer.yaml", yaml)
		w.Start(t)
	}
	restart(strings.Replace(string(config), "upstream: '"+w.provider.URL, "upstream: 'http://"+testenv.FreeAddr(t), 1))
	alice.mustConnect("profile")
	restart(string(config))
	alice.isServed(alice.lease("profile"))
}

var errNotYet = errors.New("not yet")
