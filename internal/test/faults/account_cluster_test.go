package faults_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/account"
	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/internal/store"
	"github.com/jitissuer/jit-issuer/internal/store/sqlstore"
	"github.com/jitissuer/jit-issuer/internal/test/accounttest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/oidctest"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/tokens"
)

// The backend profile is the provider's own /me, which names the owner of a token and refuses a revoked one.
const (
	profile     = "profile"
	profileYAML = `backends: [{name: profile, type: gateway, upstream: '%s', account: %s}]
actions: [{name: profile, backend: profile, ttl: 15m, grant: {method: GET, path: /me}}]
`
)

// What a provider does with a refresh token that it has seen before.
const (
	// strict ends the whole grant, as oidc-provider itself does.
	strict = false
	// withGrace repeats its first reply, as Linear does. A stand-in before oidc-provider does that.
	withGrace = true
)

// accountCluster is three replicas on PostgreSQL whose gateway acts with people's own accounts at a real provider.
type accountCluster struct {
	*cluster
	provider *oidctest.Provider
	state    *sqlstore.Store
	// connector only connects accounts. The replicas do all else.
	connector *account.Keeper

	grace atomic.Bool
	// refreshes counts the refresh requests that have come to the provider's address.
	refreshes atomic.Int32
	// beforeReply, if set, runs once the provider has carried out a refresh or a revocation. False loses the reply.
	beforeReply atomic.Pointer[func() bool]
	// replies has the reply to each refresh token, and newest the last access token that the provider made.
	replies sync.Map
	newest  atomic.Pointer[string]
}

func newAccountCluster(t *testing.T, l layout) *accountCluster {
	c := &accountCluster{cluster: emptyCluster(t, l), provider: oidctest.New(t)}
	c.makeSite(servertest.Options{
		YAML:  fmt.Sprintf(profileYAML, c.provider.URL, accounttest.Section(c.provider)),
		Files: map[string]string{"client-secret": accounttest.ClientSecret},
	})
	c.provider.Start(t, oidctest.Options{Clients: []oidctest.Client{accounttest.Client(c.site.URL, profile)}})
	c.provider.Intercept(c.standBefore)
	c.replicas[0].start()

	var err error
	c.state, err = sqlstore.OpenPostgres(c.ctx, c.postgres.URL(c.database))
	expect.OK(t, err)
	t.Cleanup(func() { _ = c.state.Close() })
	keys, err := tokens.OpenKeyring(filepath.Join(c.site.Dir, "data", "keys"), time.Now)
	expect.OK(t, err)
	provider, err := account.Open(account.Config{
		AuthorizeURL: c.provider.URL + "/auth", TokenURL: c.provider.URL + "/token", ClientID: "gateway", ClientAuth: "basic",
		ClientSecretFile: setting.File(filepath.Join(c.site.Dir, "client-secret")),
		Scopes:           []string{"openid", "offline_access"}, Params: map[string]string{"prompt": "consent"},
	}, c.site.URL, profile, c.provider.URL, "")
	expect.OK(t, err)
	c.connector = account.New(account.Options{
		Store: c.state, Sealer: keys, Providers: map[string]*account.Provider{profile: provider}, Log: slog.New(slog.NewTextHandler(t.Output(), nil)),
	})
	return c
}

func startAccountCluster(t *testing.T, l layout) *accountCluster {
	c := newAccountCluster(t, l)
	for _, r := range c.replicas[1:] {
		r.start()
	}
	return c
}

// standBefore passes requests to the provider. One that has arrived is carried out, even if its sender dies.
func (c *accountCluster) standBefore(w http.ResponseWriter, r *http.Request, provider http.Handler) {
	if r.Method != http.MethodPost {
		provider.ServeHTTP(w, r)
		return
	}
	body, _ := io.ReadAll(r.Body)
	form, _ := url.ParseQuery(string(body))
	spent, reply := form.Get("refresh_token"), httptest.NewRecorder()
	if spent != "" {
		c.refreshes.Add(1)
	}
	if first, seen := c.replies.Load(spent); seen && c.grace.Load() {
		reply = first.(*httptest.ResponseRecorder)
	} else {
		r.Body = io.NopCloser(bytes.NewReader(body))
		provider.ServeHTTP(reply, r.WithContext(c.ctx))
	}
	var granted struct {
		Access  string `json:"access_token"`
		Refresh string `json:"refresh_token"`
	}
	if json.Unmarshal(reply.Body.Bytes(), &granted) == nil && granted.Access != "" {
		c.keepSecret(granted.Access)
		c.keepSecret(granted.Refresh)
		c.newest.Store(&granted.Access)
		if spent != "" {
			c.replies.Store(spent, reply)
		}
	}
	if hook := c.beforeReply.Load(); hook != nil && !(*hook)() {
		panic(http.ErrAbortHandler)
	}
	w.WriteHeader(reply.Code)
	_, _ = w.Write(reply.Body.Bytes())
}

// holdReply holds the provider's next reply back until release says whether to deliver it.
func (c *accountCluster) holdReply() (awaitHeld func(), release func(deliver bool)) {
	var held atomic.Bool
	verdict := make(chan bool, 1)
	c.beforeReply.Store(new(func() bool {
		if held.Swap(true) {
			return true
		}
		select {
		case deliver := <-verdict:
			return deliver
		case <-c.ctx.Done():
			return false
		}
	}))
	return func() { c.await("a request to the provider", held.Load) }, func(deliver bool) { verdict <- deliver }
}

// worksAtProvider asks the provider itself about an access token.
func (c *accountCluster) worksAtProvider(token string) bool {
	c.t.Helper()
	req, err := http.NewRequestWithContext(c.ctx, http.MethodGet, c.provider.URL+"/me", nil)
	expect.OK(c.t, err)
	bearing(token)(req)
	resp, err := c.transport.RoundTrip(req)
	expect.OK(c.t, err)
	expect.OK(c.t, resp.Body.Close())
	if resp.StatusCode != http.StatusOK && resp.StatusCode != http.StatusUnauthorized {
		c.t.Fatalf("the provider answered %s", resp.Status)
	}
	return resp.StatusCode == http.StatusOK
}

func (c *accountCluster) conclude() {
	c.findSecrets("the store", []byte(scalar[string](c.cluster, `SELECT string_agg(concat(doc, encode(sealed, 'escape')), '') FROM accounts`)))
	c.cluster.conclude()
}

// person has a connected account, an open turn and a lease.
type person struct {
	*accountCluster
	// name is theirs at the provider, and about says what their case is.
	name, principal, about string
	turn                   *client.Turn
	lease                  *client.Lease
}

func (c *accountCluster) person(about any) *person {
	name := fmt.Sprint("person-", c.count("people"))
	p := &person{accountCluster: c, name: name, principal: "corp:" + name, about: fmt.Sprint(about)}
	p.connect()
	harness, err := client.New(client.Config{URL: c.site.URL, HTTPClient: c.http})
	expect.OK(c.t, err)
	session, err := harness.OpenSession(c.ctx, client.SessionOptions{
		PrincipalToken: c.site.Token(c.t, p.principal), AgentToken: c.site.Token(c.t, "fleet:"+name), Task: p.about,
	})
	expect.OK(c.t, err)
	p.turn, err = session.OpenTurn(c.ctx, client.TurnOptions{})
	expect.OK(c.t, err)
	p.lease, err = p.turn.Acquire(c.ctx, client.Call{Action: profile})
	expect.OK(c.t, err)
	return p
}

func (p *person) connect() {
	accounttest.Connect(p.t, p.connector, p.provider, p.principal, profile, p.name)
}

func (p *person) expire() { accounttest.Expire(p.t, p.state, p.principal, profile) }

func (p *person) stored() *store.PersonalAccount {
	a, err := p.state.Read(p.ctx).PersonalAccount(p.principal, profile)
	expect.OK(p.t, err)
	return a
}

// The reasons of refusals.
const (
	connectAgain = "account_not_connected"
	unavailable  = "backend_unavailable"
	leaseIsDead  = "invalid_token"
)

// call makes one request with the person's lease, and returns its reasonOf. It must never be served as someone else.
func (p *person) call(ctx context.Context) string {
	var me struct{ Sub string }
	err := p.send(ctx, http.MethodGet, "/gateway/profile/me", nil, bearing(p.lease.Token.Reveal()), &me)
	if err == nil && me.Sub != p.name {
		p.t.Errorf("%s: a call of %s used the account of %q", p.about, p.name, me.Sub)
	}
	return reasonOf(err)
}

// gets requires an answer to a call. A slow machine may first be told to try again.
func (p *person) gets(ctx context.Context, want string) {
	p.t.Helper()
	var got string
	p.await("an answer "+p.about, func() bool { got = p.call(ctx); return got != unavailable })
	if got != want {
		p.t.Errorf("%s: a call got %s, want %s; the account is %+v", p.about, got, want, p.stored())
	}
}

// keepsGrant requires that the stored refresh token is the provider's latest, since it ends the grant otherwise.
func (p *person) keepsGrant() {
	p.t.Helper()
	defer p.grace.Store(p.grace.Swap(strict))
	p.gets(p.ctx, success)
	before := p.stored().Refreshes
	p.expire()
	p.gets(p.ctx, success)
	if a := p.stored(); a.Refreshes != before+1 || a.Claim != "" {
		p.t.Errorf("%s: after one more refresh the account is %+v", p.about, a)
	}
}

// mustConnectAgain requires a clean refusal, and that a new connection mends it.
func (p *person) mustConnectAgain() {
	p.t.Helper()
	p.gets(p.ctx, connectAgain)
	if a := p.stored(); a.State != store.Lost || a.Sealed != nil || !a.DueAt.IsZero() {
		p.t.Errorf("%s: the account is %+v", p.about, a)
	}
	p.connect()
	p.keepsGrant()
}

// awaitRefresh makes no call.
func (p *person) awaitRefresh() {
	p.t.Helper()
	p.await("a refresh "+p.about, func() bool { a := p.stored(); return a.Refreshes > 0 || a.State != store.Connected })
}

// disconnect asks once, as an admin.
func (p *person) disconnect(wait time.Duration) error {
	body := fmt.Appendf(nil, `{"principal":%q,"reason":"left"}`, p.principal)
	return p.send(p.ctx, http.MethodPost, "/v1/admin/disconnections?wait="+wait.String(), body, p.asAdmin, nil)
}
