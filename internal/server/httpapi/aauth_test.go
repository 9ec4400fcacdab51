package httpapi_test

import (
	"bytes"
	_ "embed"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/jitissuer/jit-issuer/internal/test/apitest"
	"github.com/jitissuer/jit-issuer/internal/test/docstest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
	"github.com/jitissuer/jit-issuer/tokens"
)

//go:embed testdata/aauth-agent.mjs
var aauthAgentScript string

const aauthSessions = "/v1/aauth/sessions"

// aauthExample returns the config and the policy of the manual's page.
func aauthExample(t *testing.T, replacements ...string) servertest.Options {
	block := func(language string) string { return docstest.Page("reference/aauth.md").Examples(t, language)[0] }
	return servertest.Options{YAML: strings.NewReplacer(replacements...).Replace(block("yaml")) + servertest.Mail, Policy: block("cedar")}
}

func startMockin(t *testing.T, modules string) string {
	addr := testenv.FreeAddr(t)
	host, port, _ := net.SplitHostPort(addr)
	node := exec.Command("node", "node_modules/@hellocoop/mockin/src/server.js")
	node.Dir, node.Env = modules, append(os.Environ(), "IP="+host, "PORT="+port, "ISSUER=http://"+addr)
	testenv.Start(t, node, os.Kill)
	testenv.Eventually(t, "mockin", func() error {
		conn, err := net.Dial("tcp", addr)
		if err != nil {
			return err
		}
		return conn.Close()
	})
	return "http://" + addr
}

func TestAAuthAgent(t *testing.T) {
	t.Parallel()
	modules := testenv.NPM(t, "@hellocoop/httpsig@2.2.0", "@hellocoop/mockin@2.0.0")
	personServer, provider := startMockin(t, modules), "http://"+testenv.FreeAddr(t)
	opts := aauthExample(t, "https://agents.example.com", provider, "https://people.example.com", personServer)
	// The person server is an ordinary provider too, which must not make its person tokens bearer tokens.
	opts.Providers = "  - {name: sso, for: principal, issuer: " + personServer + ", audience: THE-URL, jwks_url: " + personServer + "/aauth/jwks.json}\n"
	site := servertest.New(t, opts)
	// The issuer's url is a proxy, which holds the agent's requests to openapi.yaml.
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: site.Addr})
	proxy.Transport = rewindable{apitest.Client(t).Transport}
	front := httptest.NewServer(proxy)
	defer front.Close()
	file, err := os.ReadFile(site.ConfigPath)
	expect.OK(t, err)
	site.Write(t, "issuer.yaml", strings.NewReplacer("url: "+site.URL+"\n", "url: "+front.URL+"\n", "THE-URL", front.URL).Replace(string(file)))
	site.URL = front.URL
	site.Start(t)
	a := apitest.On(t, site)
	a.Do(a.Root(), post, "/v1/admin/revocations", object{"agent": "acme:aauth:blocked@example.com", "reason": "a test", "force": true}).Want(200)

	saveTo := filepath.Join(site.Dir, "sessions.json")
	given, err := json.Marshal(object{
		"url": a.URL, "provider": provider, "personServer": personServer, "saveTo": saveTo,
		"principal": a.JWT("corp:alice"), "keylessAgent": a.JWT("fleet:mailbot"),
	})
	expect.OK(t, err)
	node := exec.CommandContext(t.Context(), "node", "--input-type=module", "-e", aauthAgentScript) //nolint:gosec // The test's own script.
	node.Dir, node.Stdin, node.Stderr = modules, bytes.NewReader(given), t.Output()
	got, err := node.Output()
	const eachAlgorithm = `changed body: 401 invalid_signature error=invalid_signature
agent: 201
replayed: 401 invalid_signature error=invalid_signature
person: 201
no digest: 401 invalid_input error=invalid_input, required_input=("@method" "@authority" "@path" "signature-key" "content-type" "content-digest")
agent alone: 400 invalid_request
person alone: 400 invalid_request
two agents: 400 invalid_request
an agent by name: 400 invalid_request
two principals: 400 invalid_request
person with another agent: 400 invalid_token
person with a keyless agent: 400 invalid_token
stolen person token: 401 invalid_signature error=invalid_signature
stolen person token in the body: 400 invalid_token
person of another resource: 401 invalid_jwt error=invalid_jwt
blocked: 403 blocked
`
	if diff := cmp.Diff(eachAlgorithm+eachAlgorithm, string(got)); err != nil || diff != "" {
		t.Fatalf("%v; -want +got:\n%s", err, diff)
	}

	var saved []map[string]string
	file, err = os.ReadFile(saveTo) //nolint:gosec // The test's own file.
	expect.OK(t, err)
	expect.OK(t, json.Unmarshal(file, &saved))
	if len(saved) != 4 {
		t.Fatalf("the agent saved %d sessions", len(saved))
	}
	for i, opened := range saved {
		site.Write(t, "agent.jwk", opened["key"])
		key, err := tokens.LoadKey(filepath.Join(site.Dir, "agent.jwk"))
		expect.OK(t, err)
		session := holder{Token: opened["session_token"], Key: key, Session: opened["session_id"]}
		a.Do(session.With(a.NewKey()), get, session.Path(""), nil).Refused(401, "invalid_dpop_proof")
		if principal, want := a.Do(session, get, session.Path(""), nil).Text("principal"), []string{"corp:alice", "people:"}[i%2]; !strings.HasPrefix(principal, want) {
			t.Errorf("the principal is %q, want %s", principal, want)
		}
		turn := a.OpenTurn(session, nil)
		introspect(a, a.Exchange(turn, read42).Want(200)).Has("active", "true", "act.sub", "acme:aauth:mailbot@example.com")
		a.Exchange(turn, forward).Refused(400, "policy_denied")
		front := asker{API: a, t: t, session: session, turn: turn}
		front.yes(front.ask(read43, "1"), "call").Want(200)
		front.call(read43, "1").Want(200)
	}
}

// rewindable lets the contract's checker read a proxied body a second time.
type rewindable struct{ next http.RoundTripper }

func (r rewindable) RoundTrip(req *http.Request) (*http.Response, error) {
	var body bytes.Buffer
	if req.Body != nil {
		if _, err := body.ReadFrom(req.Body); err != nil {
			return nil, err
		}
	}
	again, err := http.NewRequestWithContext(req.Context(), req.Method, req.URL.String(), &body) //nolint:gosec // The test's own server.
	if err != nil {
		return nil, err
	}
	again.Header = req.Header
	return r.next.RoundTrip(again)
}

func TestAAuthIsOffUnlessConfigured(t *testing.T) {
	off := start(t, servertest.Options{})
	for method, path := range map[string]string{get: "/.well-known/aauth-resource.json", post: aauthSessions} {
		w := httptest.NewRecorder()
		off.Server.Handler().ServeHTTP(w, httptest.NewRequest(method, path, nil))
		if w.Code != http.StatusNotFound {
			t.Errorf("%s answered %d", path, w.Code)
		}
	}
	on := apitest.Start(t, aauthExample(t))
	on.Do(nobody, get, "/.well-known/aauth-resource.json", nil).Has(
		"issuer", on.URL, "access_mode", "person-token", "signature_window", "60", "additional_signature_components", "[content-type content-digest]")
	if got := on.Do(nobody, post, aauthSessions, "{}").Want(401).Header.Get("AAuth-Requirement"); got != "requirement=person-token" {
		t.Errorf("an unsigned request is asked for %q", got)
	}
	expect.OK(t, on.Server.Reload())
}

func TestAAuthSettings(t *testing.T) {
	t.Parallel()
	for _, test := range [][3]string{
		{"name: acme", "name: fleet", `aauth.agent_providers[0].name: "fleet" is the name of a provider`},
		{"name: people", "name: acme", `aauth.person_servers[0].name: "acme" is the name of a provider or of another server`},
		{"name: acme", "name: other", "acme is not a provider for agents"},
		{"agents.example.com", "agents.example.com/", "no port, path or final slash"},
		{"agents.example.com", "agents.example.com:8443", "no port, path or final slash"},
		{"agents.example.com", "Agents.example.com", "in lower case"},
		{"https://agents", "http://agents", "write it as https://"},
		{"  person_servers:\n    - {name: people, issuer: https://people", "    - {name: again, issuer: https://agents", "agent_providers[1].issuer: is listed twice"},
		{"  agent_providers:\n    - {name: acme, issuer: https://agents.example.com, subjects: [\"*@example.com\"]}\n", "", "a person token names no agent"},
		{`"*@example.com"`, "", "subjects: is empty"},
		{"*@example.com", "aauth:*@example.com", "subjects[0]: must be a token's sub"},
		{"*@example.com", "*@*", "subjects[0]: must be a token's sub"},
		{"name: people", "name: people, jwks_url: keys", "jwks_url: is not a URL"},
	} {
		if _, err := servertest.New(t, aauthExample(t, test[0], test[1])).Load(); !strings.Contains(fmt.Sprint(err), test[2]) {
			t.Errorf("with %q: got %v, want %s", test[1], err, test[2])
		}
	}
}
