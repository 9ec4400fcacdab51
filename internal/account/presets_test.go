package account_test

import (
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/endpoints"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/account"
	"github.com/jitissuer/jit-issuer/internal/store"
	"github.com/jitissuer/jit-issuer/internal/test/accounttest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/githubtest"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

// presetConfig returns what a preset fills in.
func presetConfig(t *testing.T, name string) account.Config {
	t.Helper()
	c := account.Config{Preset: name, ClientID: vendorClient, ClientSecretFile: "client-secret", Scopes: []string{"read"}}
	expect.OK(t, c.Validate())
	expect.OK(t, c.CheckURLs(false))
	return c
}

// vendorWorld is an issuer whose backend profile has a preset, with the preset's paths at a stand-in.
type vendorWorld struct {
	*world
	vendor *standIn
}

func startVendor(t *testing.T, name string) vendorWorld {
	w := vendorWorld{&world{}, startStandIn(t, vendors[name])}
	moved := func(address string) string {
		u, err := url.Parse(address)
		expect.OK(t, err)
		if address == "" {
			return ""
		}
		return w.vendor.url + u.Path
	}
	preset := presetConfig(t, name)
	section := fmt.Sprintf("{preset: %s, authorize_url: '%s', token_url: '%s', revoke_url: '%s', client_id: '%s', client_secret_file: client-secret, scopes: %s}",
		name, moved(preset.AuthorizeURL), moved(preset.TokenURL), moved(preset.RevokeURL), vendorClient, w.vendor.scopes)
	w.startSite(t, servertest.Options{
		YAML: fmt.Sprintf(siteYAML, w.vendor.url, section, w.vendor.url), Files: map[string]string{"client-secret": vendorSecret},
	})
	w.vendor.with(func() { w.vendor.callback = w.URL + account.Callback("profile") })
	return w
}

func (w vendorWorld) connect(p *person) {
	p.t.Helper()
	verifier := oauth2.GenerateVerifier()
	code := w.vendor.authorize(p.t, w.Server.Accounts().Provider("profile").AuthorizeURL("state", verifier), p.name)
	expect.OK(p.t, w.Server.Accounts().Connect(p.t.Context(), p.principal, "profile", code, verifier))
}

func (w vendorWorld) connected(t *testing.T, name string) *person {
	t.Helper()
	p := w.person(t, name)
	w.connect(p)
	return p
}

// expire ends the person's access tokens, for the vendor and the issuer.
func (w vendorWorld) expire(p *person) {
	w.vendor.with(func() { w.vendor.end(tokensOf(p.name, w.vendor.access)...) })
	p.expire()
}

func (w vendorWorld) liveTokens(p *person) (n int) {
	w.vendor.with(func() { n = len(tokensOf(p.name, w.vendor.access, w.vendor.refresh)) })
	return n
}

func (p *person) disconnect() account.Disconnection {
	p.t.Helper()
	done, err := p.Server.Accounts().Disconnect(p.t.Context(), p.principal, "profile", p.principal, "", patience)
	expect.OK(p.t, err)
	return done
}

// finishDisconnecting repeats it, since an attempt from before an outage's end may still be failing.
func (p *person) finishDisconnecting() (done account.Disconnection) {
	p.t.Helper()
	testenv.Eventually(p.t, "the end of the disconnection", func() error {
		if done = p.disconnect(); !done.Done() {
			return fmt.Errorf("got %+v", done)
		}
		return nil
	})
	return done
}

// retry returns the first answer that is not a request to try again. It skips the pauses after failures.
func (p *person) retry(lease *client.Lease) (got string) {
	p.t.Helper()
	testenv.Eventually(p.t, "an answer", func() error {
		accounttest.Edit(p.t, p.store, p.principal, "profile", func(a *store.PersonalAccount) {
			if a.Claim == "" {
				a.NotBefore = time.Time{}
			}
		})
		if got = get(lease); strings.HasPrefix(got, "503") {
			return errNotYet
		}
		return nil
	})
	return got
}

func TestPresets(t *testing.T) {
	t.Parallel()
	for name := range vendors {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := startVendor(t, name)
			bystander := w.connected(t, "bystander")
			t.Run("refreshes", w.refreshesTwice)
			t.Run("failures keep the grant", w.outlastsFailures)
			t.Run("a lost reply", w.losesReply)
			t.Run("a dead grant", w.asksToConnectAgain)
			t.Run("disconnects", w.disconnects)
			w.expire(bystander)
			bystander.isServed(bystander.lease("profile"))
			if strings.Contains(w.Log(), vendorSecret) {
				t.Error("the log has the client's secret")
			}
		})
	}
}

func (w vendorWorld) refreshesTwice(t *testing.T) {
	p := w.person(t, "alice")
	p.mustConnect("profile")
	expect.Error(t, w.Server.Accounts().Connect(t.Context(), p.principal, "profile", "a wrong code", oauth2.GenerateVerifier()), "is not connected")
	w.connect(p)
	lease := p.lease("profile")
	for refreshes := range 3 {
		p.isServed(lease)
		if a := p.stored("profile"); a.Refreshes != refreshes || a.Scope != "granted" || time.Until(a.ExpiresAt) < 30*time.Minute {
			t.Errorf("got %+v", a)
		}
		w.expire(p)
	}
}

func (w vendorWorld) outlastsFailures(t *testing.T) {
	p := w.connected(t, "bob")
	lease := p.lease("profile")
	for _, failure := range []answer{w.vendor.outage, w.vendor.wrongClient, {status: 429}} {
		w.vendor.with(func() { w.vendor.failure = &failure })
		w.expire(p)
		has(t, get(lease), "503 backend_unavailable")
		w.vendor.with(func() { w.vendor.failure = nil })
		has(t, p.retry(lease), `200  {"sub":"bob"}`)
	}
}

func (w vendorWorld) losesReply(t *testing.T) {
	p := w.connected(t, "carol")
	lease := p.lease("profile")
	w.expire(p)
	w.vendor.with(func() { w.vendor.loseReply = true })
	if w.vendor.rotation == oldDies {
		has(t, p.retry(lease), "403 account_not_connected")
	} else {
		has(t, p.retry(lease), `200  {"sub":"carol"}`)
	}
}

func (w vendorWorld) asksToConnectAgain(t *testing.T) {
	p := w.connected(t, "dave")
	lease := p.lease("profile")
	w.vendor.with(func() { w.vendor.endGrant(p.name) })
	if w.vendor.deadToken.status == 200 {
		has(t, get(lease), "200 ", "token_revoked")
		p.expire()
	}
	has(t, get(lease), "403 account_not_connected", "connect_url")
	w.connect(p)
	p.isServed(lease)
}

func (w vendorWorld) disconnects(t *testing.T) {
	erin, frank, grace := w.connected(t, "erin"), w.connected(t, "frank"), w.connected(t, "grace")
	lease := erin.lease("profile")
	if w.vendor.revoke == nil {
		done := erin.disconnect()
		has(t, string(done.State)+" "+done.Caveat, "disconnected", "cannot revoke them at this provider")
		has(t, get(lease), "401 invalid_token")
		return
	}
	w.vendor.with(func() { w.vendor.failure = &w.vendor.outage })
	if done := erin.disconnect(); done.State != store.Disconnecting || done.Error == "" || done.Done() {
		t.Errorf("in an outage: %+v", done)
	}
	has(t, get(lease), "401 invalid_token")
	w.vendor.with(func() { w.vendor.failure = nil })
	w.expire(frank) // GitHub revokes only by a live access token.
	for _, p := range []*person{erin, frank} {
		if done := p.finishDisconnecting(); done.Caveat != "" || w.liveTokens(p) > 0 {
			t.Errorf("%s has %d tokens, after %+v", p.name, w.liveTokens(p), done)
		}
	}
	w.vendor.with(func() { w.vendor.endGrant(grace.name) })
	has(t, grace.disconnect().Caveat, "did not know the issuer's token")
}

func TestSlackIsNotDisconnectedWhileEitherTokenWorks(t *testing.T) {
	t.Parallel()
	w := startVendor(t, "slack")
	for name, tokens := range map[string]map[string]string{"alice": w.vendor.access, "bob": w.vendor.refresh} {
		p := w.connected(t, name)
		w.vendor.with(func() { w.vendor.failToken = tokensOf(name, tokens)[0] })
		has(t, string(p.disconnect().State), "disconnecting")
		w.vendor.with(func() { w.vendor.failToken = "" })
		if done := p.finishDisconnecting(); done.Caveat != "" || w.liveTokens(p) > 0 {
			t.Errorf("%s has %d tokens, after %+v", name, w.liveTokens(p), done)
		}
	}
}

// Atlassian and Linear publish their addresses only in prose.
func TestPresetsHaveThePublishedAddresses(t *testing.T) {
	t.Parallel()
	for name, want := range map[string]oauth2.Endpoint{"microsoft": endpoints.AzureAD("common"), "slack": endpoints.Slack, "github": endpoints.GitHub} {
		if c := presetConfig(t, name); c.AuthorizeURL != want.AuthURL || c.TokenURL != want.TokenURL {
			t.Errorf("%s has %s and %s, want %+v", name, c.AuthorizeURL, c.TokenURL, want)
		}
	}
	if testing.Short() {
		t.Skip("installs Google's library and GitHub's description")
	}
	library, err := os.ReadFile(filepath.Join(testenv.NPM(t, "google-auth-library@10.9.1"), "node_modules/google-auth-library/build/src/auth/oauth2client.js"))
	expect.OK(t, err)
	google := presetConfig(t, "google")
	for name, address := range map[string]string{"oauth2AuthBaseUrl": google.AuthorizeURL, "oauth2TokenUrl": google.TokenURL, "oauth2RevokeUrl": google.RevokeURL} {
		if !strings.Contains(string(library), name+": '"+address+"'") {
			t.Errorf("%s is not Google's %s", address, name)
		}
	}

	text, err := os.ReadFile(githubtest.DescriptionFile(t))
	expect.OK(t, err)
	var github struct {
		Servers []struct{ URL string }
		Paths   struct {
			Grant struct {
				Delete struct {
					RequestBody struct {
						Content map[string]struct{ Schema struct{ Required []string } }
					}
					Responses map[string]any
				}
			} `json:"/applications/{client_id}/grant"`
		}
	}
	expect.OK(t, json.Unmarshal(text, &github))
	revoke := github.Paths.Grant.Delete
	if got := presetConfig(t, "github").RevokeURL; got != github.Servers[0].URL+vendors["github"].revokePath ||
		fmt.Sprint(revoke.RequestBody.Content[jsonBody].Schema.Required) != "[access_token]" || revoke.Responses["204"] == nil {
		t.Errorf("the preset has %s, and GitHub describes %+v", got, revoke)
	}
}
