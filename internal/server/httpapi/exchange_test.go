package httpapi_test

import (
	"encoding/base64"
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/internal/test/apitest"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
)

func tokenForm(token string) url.Values { return url.Values{"token": {token}} }

func TestAnExchangeSaysWhatItIssued(t *testing.T) {
	a := start(t, servertest.Options{})
	turn := a.OpenTurn(a.OpenSession(nil), nil)
	lease := a.Exchange(turn, read42, "actor_token", "", "requested_token_type", "", "client_id", "ignored").Want(200)
	lease.Has("token_type", "Bearer", "issued_token_type", api.TokenTypeAccessToken, "credential.token", lease.Text("access_token"),
		"backend_type", "token", "connection.url", "https://mail.example.com")
	if lease.Header.Get("Cache-Control") != "no-store" {
		t.Error("a credential may be cached")
	}
	a.Exchange(turn, read42, "requested_token_type", api.TokenTypeAction).Has(
		"token_type", "N_A", "issued_token_type", api.TokenTypeAction, "lease_id", "", "credential", "")
	a.Exchange(turn, read42, "requested_token_type", "urn:ietf:params:oauth:token-type:refresh_token").
		Refused(400, "invalid_request", "requested_token_type").Has("error", "invalid_request")
}

func TestScopeIntentAndPolicyMustAllAllow(t *testing.T) {
	a := start(t, servertest.Options{Policy: `permit (principal in Group::"corp:support", action, resource);
		@id("not-43") forbid (principal, action == Action::"thread.read", resource) when { context.args.thread == "43" };`})
	session := a.OpenSession(object{"scope": []object{{"type": "thread.read"}, {"type": "contacts.read"}}})
	turn := a.OpenTurn(session, `{"intent":[{"type":"thread.read","args":{"thread":["42","43"]}},{"type":"thread.forward"}]}`)
	a.Do(turn, get, "/v1/actions", nil).Has("actions.#", "1", "actions.0.schema.required", "[thread]")
	a.Exchange(turn, read42).Want(200)
	a.Exchange(turn, forward).Refused(400, "outside_scope")
	a.Exchange(turn, contacts).Refused(400, "outside_intent")
	a.Exchange(turn, strings.Replace(read42, "42", "44", 1)).Refused(400, "outside_intent")
	a.Exchange(turn, read43).Refused(400, "policy_denied").Has("rules", "[not-43]", "error", "invalid_request")
	a.Exchange(turn, read43, "requested_token_type", api.TokenTypeAction).Refused(400, "policy_denied")

	a.Exchange(a.OpenTurn(session, `{"intent":[]}`), read42).Refused(400, "outside_intent", "nothing")
	outsider := a.OpenSession(object{"principal_token": a.JWT("corp:bob")})
	a.Exchange(a.OpenTurn(outsider, nil), read42).Refused(400, "policy_denied", "No rule")
}

func TestOnlyLeasesAreCharged(t *testing.T) {
	a, backend := startRemote(t, "")
	session := a.OpenSession(object{"scope": []object{{"type": "thread.read", "max_calls": 2}}})
	const one = `{"intent":[{"type":"thread.read","args":{"thread":"42"},"max_calls":1}]}`
	turn := a.OpenTurn(session, one)
	a.Exchange(turn, read43).Refused(400, "outside_intent")
	backend.down.Store(true)
	a.Exchange(turn, read42).Refused(503, "backend_unavailable")
	backend.down.Store(false)
	unreserved := actionToken(a, turn, read42)

	lease := a.Exchange(turn, read42, "call_id", "c1").Want(200)
	a.Exchange(turn, read42, "call_id", "c1").Has("lease_id", lease.Text("lease_id"), "access_token", lease.Text("access_token"))
	a.Exchange(unreserved, "").Refused(400, "budget_spent", "intent")
	a.Release(lease).Want(200)
	a.Exchange(turn, read42).Refused(400, "budget_spent")

	a.Exchange(a.OpenTurn(session, `{"intent":[{"type":"thread.read","max_calls":0}]}`), read42).Refused(400, "budget_spent")
	a.Exchange(a.OpenTurn(session, one), read42).Want(200)
	a.Exchange(a.OpenTurn(session, one), read42).Refused(400, "budget_spent", "scope")
}

func TestOrderGivesNoWayRoundALabelRule(t *testing.T) {
	a := start(t, servertest.Options{Policy: servertest.PermitAll +
		`forbid (principal, action == Action::"thread.forward", resource) when { context.seen.containsAll(["untrusted", "private"]) };`})
	session := a.OpenSession(nil)
	turn := a.OpenTurn(session, nil)
	a.Exchange(turn, read42).Want(200)
	sending := a.Exchange(turn, forward).Want(200)
	a.Exchange(turn, contacts).Refused(400, "conflicting_lease", sending.Text("lease_id"))
	a.Release(sending).Want(200)
	a.Exchange(turn, contacts).Want(200)
	a.Exchange(turn, forward).Refused(400, "policy_denied")

	next := a.OpenTurn(session, nil)
	a.Exchange(next, forward).Refused(400, "policy_denied")
	a.Exchange(a.OpenTurn(openChild(a, next, "fleet:sub").Session(next.Key), nil), forward).Refused(400, "policy_denied")

	declared := a.OpenSession(object{"seen": []string{"private"}})
	a.Exchange(a.OpenTurn(declared, nil), forward).Want(200)
	a.Exchange(a.OpenTurn(declared, `{"seen":["untrusted"]}`), forward).Refused(400, "policy_denied")
}

func TestARepeatGetsTheSameLeaseOrNone(t *testing.T) {
	a, backend := startRemote(t, "")
	turn := a.OpenTurn(a.OpenSession(nil), nil)
	other := a.NewKey()
	ofOther := actionToken(a, turn, read42, "call_id", "c1", "holder_jkt", other.Thumbprint()).With(other)
	minting := backend.hold(a, turn, "call_id", "c1")
	a.Exchange(turn, read42, "call_id", "c1").Refused(409, "in_progress")
	close(backend.proceed)
	lease := (<-minting).Want(200)

	a.Exchange(turn, read42, "call_id", "c1").Has("lease_id", lease.Text("lease_id"))
	a.Exchange(turn, read43, "call_id", "c1").Refused(400, "already_used")
	a.Exchange(ofOther, "").Refused(400, "already_used")
	a.Exchange(turn, contacts, "call_id", "c1").Want(200)
	a.Release(lease).Want(200)
	a.Exchange(turn, read42, "call_id", "c1").Refused(400, "already_used")
}

func TestSixtyFourRedemptionsMakeOneLease(t *testing.T) {
	onBothStores(t, func(t *testing.T, a *apitest.API) {
		bearer := a.Do(nobody, post, "/v1/sessions", a.SessionBody(object{"agent_token": a.JWT("open:cron")})).Session(nil)
		for wantGranted, session := range map[int]holder{64: a.OpenSession(nil), 1: bearer} {
			action := actionToken(a, a.OpenTurn(session, nil), read42)
			replies := make([]apitest.Reply, 64)
			var all sync.WaitGroup
			for i := range replies {
				all.Go(func() { replies[i] = a.Exchange(action, "") })
			}
			all.Wait()
			id, granted := a.Do(session, get, session.Path(""), nil).Has("leases.#", "1").Text("leases.0.lease_id"), 0
			for _, reply := range replies {
				if reply.Status == 200 {
					reply.Has("lease_id", id)
					granted++
				} else {
					reply.Refused(400, "already_used")
				}
			}
			if granted != wantGranted {
				t.Errorf("%d replies had the lease, want %d", granted, wantGranted)
			}
		}
	})
}

func TestHoldingACredentialIsEnoughToReleaseIt(t *testing.T) {
	a := start(t, servertest.Options{})
	turn := a.OpenTurn(a.OpenSession(nil), nil)
	lease, sibling := a.Exchange(turn, read42), a.Exchange(turn, read42)
	for _, token := range []string{"unknown", sibling.Text("lease_id"), lease.Text("access_token"), lease.Text("access_token")} {
		a.Do(nobody, post, "/oauth/revoke", url.Values{"token": {token}, "token_type_hint": {"refresh_token"}}).Want(200)
	}
	wantAlive(t, a, sibling, lease)
	a.Do(nobody, post, "/oauth/revoke", tokenForm(turn.Token)).Refused(400, "unsupported_token_type")
	a.Do(nobody, post, "/oauth/revoke", tokenForm("")).Refused(400, "invalid_request", "token is missing")
}

func TestAServiceIntrospectsOnlyItsOwnTokens(t *testing.T) {
	const odd = "a+b %2F:c"
	a := start(t, servertest.Options{Files: map[string]string{"wiki-secret": odd}, YAML: strings.Replace(servertest.Mail, "actions:\n", `
  - {name: wiki, type: token, audience: https://wiki.example.com, introspection_secret_file: wiki-secret}
  - {name: mute, type: token, audience: https://mute.example.com}
actions:
`, 1)})
	turn := a.OpenTurn(a.OpenSession(nil), nil)
	lease := a.Exchange(turn, read42)
	introspect(a, lease).Has("active", "true", "aud", "https://mail.example.com", "sub", "corp:alice", "act.sub", "fleet:mailbot",
		"sid", turn.Session, "jti", lease.Text("lease_id"), "authorization_details.0.args.thread", "42")
	ask := func(name, password, token string) apitest.Reply {
		return a.Do(nobody, post, "/oauth/introspect", tokenForm(token), basic(name, password))
	}
	token := lease.Text("access_token")
	for _, reply := range []apitest.Reply{ask("wiki", odd, token), ask("wiki", url.QueryEscape(odd), token), ask("mail", servertest.MailSecret, turn.Token)} {
		if string(reply.Body) != `{"active":false}`+"\n" {
			t.Errorf("got %d %s", reply.Status, reply.Body)
		}
	}
	ask("mail", odd, token).Refused(401, "invalid_client")
	ask("mail", "", token).Refused(401, "invalid_client")
	ask("mute", "", token).Refused(401, "invalid_client")
	a.Do(nobody, post, "/oauth/introspect", tokenForm(token)).Refused(401, "invalid_client")
}

func TestAnOpaqueTokenIsKnownOnlyByIntrospection(t *testing.T) {
	a := start(t, servertest.Options{YAML: strings.Replace(servertest.Mail, "type: token,", "type: token, opaque: true,", 1)})
	turn := a.OpenTurn(a.OpenSession(nil), nil)
	lease, sibling := a.Exchange(turn, read42).Want(200), a.Exchange(turn, read42).Want(200)
	token := lease.Text("access_token")
	if strings.Count(token, ".") != 1 {
		t.Fatalf("a service could take it for a JWT: %s", token)
	}
	introspect(a, lease).Has("active", "true", "sub", "corp:alice", "jti", lease.Text("lease_id"), "authorization_details.0.args.thread", "42")

	// A lease's id is no secret, so a token that is made from one must be worth nothing.
	forged := "jit." + base64.RawURLEncoding.EncodeToString([]byte(`{"jti":"`+lease.Text("lease_id")+`","secret":"guess"}`))
	a.Do(nobody, post, "/oauth/introspect", tokenForm(forged), basic("mail", servertest.MailSecret)).Has("active", "false")
	a.Do(nobody, post, "/oauth/revoke", tokenForm(forged)).Want(200)
	introspect(a, lease).Has("active", "true")

	a.Release(lease).Want(200)
	introspect(a, lease).Has("active", "false")
	introspect(a, sibling).Has("active", "true")
}
