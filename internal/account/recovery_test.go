package account_test

import (
	"errors"
	"net/http"
	"path/filepath"
	"testing"
	"time"

	"github.com/jitissuer/jit-issuer/internal/server"
	"github.com/jitissuer/jit-issuer/internal/store"
	"github.com/jitissuer/jit-issuer/internal/store/sqlstore"
	"github.com/jitissuer/jit-issuer/internal/test/accounttest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
	"github.com/jitissuer/jit-issuer/tokens"
)

// providerIsDown leaves only its API working.
func (w *world) providerIsDown() {
	w.provider.Intercept(func(out http.ResponseWriter, r *http.Request, provider http.Handler) {
		if r.URL.Path == "/me" {
			provider.ServeHTTP(out, r)
			return
		}
		out.WriteHeader(http.StatusBadGateway)
	})
}

// rotate makes a new key of a stopped issuer active, as if that and the old key's last use were a while ago.
func (w *world) rotate(t *testing.T) (keys *tokens.Keyring, old string) {
	t.Helper()
	cfg, err := w.Load()
	expect.OK(t, err)
	keys, err = tokens.OpenKeyring(server.KeysDir(cfg), func() time.Time { return time.Now().Add(-time.Minute) })
	expect.OK(t, err)
	old = keys.List()[0].ID
	_, err = keys.Rotate(0)
	expect.OK(t, err)
	st, err := sqlstore.OpenSQLite(t.Context(), server.SQLitePath(cfg))
	expect.OK(t, err)
	expect.OK(t, errors.Join(st.ClearLedger(t.Context(), "keys in use"), st.Close()))
	return keys, old
}

func (w *world) retire(t *testing.T, keys *tokens.Keyring, id string) error {
	t.Helper()
	cfg, err := w.Load()
	expect.OK(t, err)
	st, err := server.ReadStore(t.Context(), cfg)
	expect.OK(t, err)
	defer st.Close()
	return server.RetireKey(t.Context(), st, keys, id, st.Now())
}

func TestAccountsOutliveTheirKey(t *testing.T) {
	t.Parallel()
	w := start(t)
	for _, name := range []string{"alice", "bob", "carol"} {
		accounttest.Connect(t, w.Server.Accounts(), w.provider, "corp:"+name, "profile", name)
	}
	accounttest.ConnectKey(t, w.Server.Accounts(), "corp:alice", "tracker", "key-of-alice")
	accounttest.Edit(t, w.store, "corp:carol", "profile", func(a *store.PersonalAccount) { a.Sealed[len(a.Sealed)-1]++ })
	bob := &person{world: w, t: t, name: "bob", principal: "corp:bob"}
	carol := &person{world: w, t: t, name: "carol", principal: "corp:carol"}
	bobs := bob.token()
	w.providerIsDown()
	has(t, string(bob.disconnect().State), "disconnecting")
	w.Stop()

	keys, old := w.rotate(t)
	expect.Error(t, w.retire(t, keys, old), "seals personal accounts (there are 4)")
	w.Start(t)
	testenv.Eventually(t, "all but the damaged account to be sealed again", func() error {
		left, err := w.store.Read(t.Context()).PersonalAccounts(store.AccountFilter{KeyID: old})
		if len(left) != 1 {
			return errNotYet
		}
		return err
	})
	expect.Error(t, w.retire(t, keys, old), "(there are 1)")
	has(t, carol.disconnect().Error, "damaged")
	has(t, carol.finishDisconnecting().Caveat, "no token left to revoke")
	expect.OK(t, w.retire(t, keys, old))

	w.Stop()
	w.onRefresh(nil)
	w.Start(t)
	alice := w.person(t, "alice")
	alice.isServed(alice.lease("tracker"))
	alice.isServed(alice.lease("profile"))
	alice.expire()
	alice.isServed(alice.lease("profile"))
	if done := bob.finishDisconnecting(); done.Caveat != "" || w.atProvider(t, bobs) != http.StatusUnauthorized {
		t.Errorf("the token works, or the disconnection is %+v", done)
	}
}

func TestRestore(t *testing.T) {
	t.Parallel()
	w := start(t)
	alice, bob := w.connected(t, "alice"), w.connected(t, "bob")
	accounttest.ConnectKey(t, w.Server.Accounts(), alice.principal, "tracker", "key-of-alice")
	bobs := bob.token()
	w.providerIsDown()
	has(t, string(bob.disconnect().State), "disconnecting")
	cfg, err := w.Load()
	expect.OK(t, err)
	backup := filepath.Join(t.TempDir(), "backup.db")
	expect.OK(t, server.BackUp(t.Context(), cfg, backup))
	restore := func() {
		t.Helper()
		w.Stop()
		done, err := server.Restore(t.Context(), cfg, server.RestoreOptions{File: backup, By: "host:root"})
		if err != nil || done.Accounts != 2 {
			t.Fatalf("got %+v, %v", done, err)
		}
		w.onRefresh(nil)
		w.Start(t)
	}
	if w.atProvider(t, bobs) != http.StatusOK {
		t.Fatal("the token is dead before the restore")
	}

	restore()
	bob.awaitState(store.Disconnected) // Nobody asks for it.
	if a := bob.stored("profile"); a.Caveat != "" || w.atProvider(t, bobs) != http.StatusUnauthorized {
		t.Errorf("the token works, or the account is %+v", a)
	}
	alice = w.person(t, "alice")
	for _, backend := range []string{"profile", "tracker"} {
		alice.mustConnect(backend)
		if a := alice.stored(backend); a.State != store.Lost || a.Sealed != nil {
			t.Errorf("got %+v", a)
		}
	}
	alice.connect()
	alice.isServed(alice.lease("profile"))

	// The backup's key is retired, so that its disconnection cannot be carried out, and must not be forgotten either.
	w.Stop()
	keys, old := w.rotate(t)
	expect.OK(t, keys.Retire(old))
	restore()
	bob.awaitState(store.Disconnected)
	has(t, bob.stored("profile").Caveat, "no token left to revoke")
}
