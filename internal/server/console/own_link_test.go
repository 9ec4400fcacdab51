package console_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
)

const twoKeysYAML = `backends:
  - {name: tracker, type: gateway, upstream: 'http://127.0.0.1:1', account: {api_key: true}}
  - {name: wiki, type: gateway, upstream: 'http://127.0.0.1:1', account: {api_key: true}}
actions:
  - {name: tickets.list, backend: tracker, grant: {method: GET, path: /tickets}}
`

func TestALinkIsGoodForOneChangeOfOneAccount(t *testing.T) {
	t.Parallel()
	const page = "/console/accounts/tracker"
	s := start(t, servertest.Options{YAML: twoKeysYAML})
	byLink := func() *visitor {
		v := s.visitor(t)
		v.usePrincipalLink(s.principalLink(t, "corp:alice", "tracker")).wants(http.StatusOK, "Your account for tracker").lacks("Your page")
		return v
	}
	connect := func(v *visitor, page string) reply { return v.post(page, "do", "connect", "key", trackerKey) }

	v, abandoned := byLink(), byLink()
	connect(v, "/console/accounts/wiki").wants(http.StatusUnauthorized, "issuer accounts connect wiki")
	v.get("/console/me").wants(http.StatusOK, "no login provider", "issuer accounts connect BACKEND")
	v.get("/console/me/oidc").wants(http.StatusNotFound, "login.provider")
	v.get("/console/accounts/x;id").wants(http.StatusOK, "connect BACKEND")
	v.post(page, "do", "connect", "key", "a typo").wants(http.StatusBadRequest)
	connect(v, page).wants(http.StatusOK, "Connected.").lacks("Reconnect")
	for code, late := range map[string]*visitor{"1": v, "2": abandoned} {
		connect(late, page).wants(http.StatusForbidden, "can change nothing more")
		late.post(page, "do", "disconnect").wants(http.StatusForbidden)
		late.get(page+"/callback?code="+code).wants(http.StatusForbidden, "can change nothing more")
		// The refused page's address has the code, so it must be of no use in another browser.
		byLink().get(page+"/callback?code="+code).wants(http.StatusUnauthorized, "has been used")
	}
	if connected, disconnected := s.records(t, audit.AccountConnected), s.records(t, audit.AccountDisconnected); len(connected) != 1 || len(disconnected) > 0 {
		t.Errorf("the audit log has %+v and %+v", connected, disconnected)
	}

	v = byLink()
	v.post(page, "do", "disconnect").wants(http.StatusOK, "works until it is deleted")
	connect(v, page).wants(http.StatusForbidden)
	v.post("/console/me/sign-out")
	v.get(page).wants(http.StatusOK, "Sign in first")

	v = byLink()
	s.advance(14 * time.Minute)
	v.get(page).wants(http.StatusOK, "Your API key")
	s.advance(time.Minute)
	connect(v, page).wants(http.StatusUnauthorized)
}
