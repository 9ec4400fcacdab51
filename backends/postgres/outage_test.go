package postgres

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/backends/backendtest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/silentproxy"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

func TestUnwantedLoginsAreEnded(t *testing.T) {
	t.Parallel()
	s := newSite(t, testenv.StartPostgres(t), shop, allOrders(t))
	var ended sync.Map
	env := backendtest.Env(t, time.Now)
	env.Unwanted = func(_ context.Context, leases []string) ([]string, error) {
		return slices.DeleteFunc(slices.Clone(leases), func(lease string) bool {
			_, isEnded := ended.Load(lease)
			return !isEnded
		}), nil
	}
	minter, call := open(t, s.config), subject(allOrders(t), nil)
	revokedReq, revoked := call.Issue(t, minter)
	lostReq, lost := call.Issue(t, minter)
	_, live := call.Issue(t, minter)

	// The copy stands for a standby that never receives the revocation.
	data := ask[string](t, s, "SHOW data_directory")
	s.Stop()
	expect.OK(t, exec.Command("cp", "-a", data, data+".lagging").Run()) //nolint:gosec // The test's own server.
	s.Start()
	expect.OK(t, revoke(t, open(t, s.config), revoked))
	ended.Store(revokedReq.Lease, true)
	expect.Error(t, try(revoked, readOrders), invalidPassword)
	s.Stop()
	expect.OK(t, errors.Join(os.RemoveAll(data), os.Rename(data+".lagging", data)))
	s.Start()
	revokedConn, lostConn, liveConn := connect(t, revoked), connect(t, lost), connect(t, live)
	expect.OK(t, run(revokedConn, readOrders))

	unsure := open(t, s.config)
	unsure.unwanted = func(_ context.Context, leases []string) ([]string, error) {
		return leases, errors.New("the store is down")
	}
	expect.Error(t, unsure.endUnwanted(t.Context()), "the store is down")
	expect.OK(t, run(liveConn, readOrders))

	wantEnd := func(cred backends.Credential, conn *pgx.Conn) {
		t.Helper()
		await(t, s, "SELECT to_regrole($1) IS NULL", cred.Name)
		if run(conn, "SELECT 1") == nil || try(cred, "SELECT 1") == nil {
			t.Errorf("%s works", cred.Name)
		}
		expect.OK(t, run(liveConn, readOrders))
	}
	b, err := s.config.Open(t.Context(), env)
	expect.OK(t, err)
	defer b.Close()
	wantEnd(revoked, revokedConn)
	expect.OK(t, run(lostConn, readOrders))
	ended.Store(lostReq.Lease, true)
	wantEnd(lost, lostConn)
}

func TestSilence(t *testing.T) {
	t.Parallel()
	s := newSite(t, testenv.StartPostgres(t), shop, allOrders(t))
	direct := open(t, s.config)
	openBehindProxy := func(t *testing.T) (*backend, *silentproxy.Proxy) {
		proxy := silentproxy.Start(t, s.Addr)
		config := configFor(t, strings.Replace(s.config.URL, s.Addr, proxy.Addr, 1))
		config.MaxConnections = 3
		b := open(t, config)
		b.stop()
		b.background.Wait()
		var held sync.WaitGroup
		held.Add(3)
		together(t, 3, 3, func(int) error {
			return b.withConn(t.Context(), time.Minute, func(context.Context, *pgx.Conn) error {
				held.Done()
				held.Wait()
				return nil
			})
		})
		return b, proxy
	}

	for name, lostAttempts := range map[string]int{"idle connections are dead": 1, "every connection is in use": 3} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cred, sibling := issue(t, direct, allOrders(t), nil), connect(t, issue(t, direct, allOrders(t), nil))
			conn := connect(t, cred)
			b, proxy := openBehindProxy(t)
			proxy.Silence()
			patience := silentproxy.Patience(t)
			together(t, lostAttempts, lostAttempts, func(int) error {
				if _, err := b.Revoke(patience, backends.Revocation{Handle: cred.Handle}); !errors.Is(err, context.DeadlineExceeded) {
					return errors.Join(errors.New("Revoke did not time out"), err)
				}
				return patience.Err()
			})
			proxy.Restore()
			expect.OK(t, revoke(t, b, cred))
			if run(conn, "SELECT 1") == nil {
				t.Error("the connection survived")
			}
			expect.OK(t, run(sibling, readOrders))
		})
	}

	t.Run("Close does not wait for an answer", func(t *testing.T) {
		t.Parallel()
		cred := issue(t, direct, allOrders(t), nil)
		b, proxy := openBehindProxy(t)
		proxy.Silence()
		ctx, cancel := context.WithCancel(t.Context())
		go func() { _, _ = b.Revoke(ctx, backends.Revocation{Handle: cred.Handle}) }()
		testenv.Eventually(t, "the call to be lost", func() error {
			if proxy.Dropped() == 0 {
				return errors.New("not yet")
			}
			return nil
		})
		cancel()
		patience := silentproxy.Patience(t)
		expect.OK(t, errors.Join(b.Close(), patience.Err()))
	})
}

func TestCheckWarnsOfReplicas(t *testing.T) {
	t.Parallel()
	s := newSite(t, testenv.StartPostgres(t), shop, allOrders(t))
	b := open(t, s.config)
	warned := func() bool {
		return slices.ContainsFunc(b.Check(t.Context(), nil), func(f backends.Finding) bool { return strings.Contains(f.Message, "standby") })
	}
	if warned() {
		t.Error("a server with no replica was warned of")
	}
	replica, err := pgconn.Connect(t.Context(), s.URL("postgres")+"&replication=true")
	expect.OK(t, err)
	defer replica.Close(t.Context())
	if !warned() {
		t.Error("a replica was not warned of")
	}
}
