package kubernetes_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
)

func ruleOptions(upstream, rule string) servertest.Options {
	return servertest.Options{Files: map[string]string{"token": "the-cluster-token"}, YAML: `
backends: [{name: My_k8s, type: gateway, upstream: "` + upstream + `", secret_file: token, concurrent_requests: 2}]
actions: [{name: act, backend: My_k8s, args: [{name: ns, type: string}, {name: env, type: enum, values: [a, "*"], advisory: true}],
  grant: {kubernetes: [{` + rule + `}]}}]`}
}

// loadRule loads a config whose action, act, has one rule and the argument ns.
func loadRule(t *testing.T, rule string) (*config.Config, error) {
	return servertest.New(t, ruleOptions("https://k8s.example.com", rule)).Load()
}

func TestFaultsInAGrant(t *testing.T) {
	const get, in = "verbs: [get], ", `, namespaces: ["{ns}"]`
	for rule, want := range map[string]string{
		"resources: [pods]" + in:                                 "kubernetes[0].verbs: is missing",
		"verbs: [impersonate], resources: [users]" + in:          "not a verb that a lease can have",
		"verbs: [gett], resources: [pods]" + in:                  "get",
		get + "resources: []" + in:                               "resources: is missing",
		get + "resources: [nodes]":                               `write ["*"] for the whole cluster`,
		get + "resources: [Pods]" + in:                           "in lower case",
		get + "resources: [deployments.apps]" + in:               "put its group in groups",
		get + `resources: ["{ns}"]` + in:                         "is not a resource",
		get + `resources: ["pods/*"]` + in:                       "name each subresource",
		get + "resources: [serviceaccounts/token]" + in:          "would outlive the lease",
		get + "resources: [nodes/proxy]" + in:                    "any pod of the node",
		get + "resources: [pods], groups: [apps/v1]" + in:        "with no version",
		get + "resources: [pods], groups: []" + in:               "groups: is empty",
		get + "resources: [pods], names: []" + in:                "names: is empty",
		get + `resources: [pods], names: ["web-*"]` + in:         "whole name",
		get + `resources: [pods], names: [""]` + in:              "whole name",
		get + `resources: [pods], namespaces: ["{ns}-*"]`:        "not a namespace's name",
		get + `resources: [pods], namespaces: ["{nope}"]`:        "not an argument",
		get + `resources: [pods], namespaces: ["{ns}", "{env}"]`: `can become "*"`,
		get + "resources: [pods], namespaces: [shop]":            "does not use ns",
	} {
		_, err := loadRule(t, rule)
		expect.Error(t, err, want)
	}
}

func TestArgumentsNeverWiden(t *testing.T) {
	for _, rule := range []string{`namespaces: ["{ns}"]`, `namespaces: [shop], names: ["{ns}"]`} {
		cfg, err := loadRule(t, "verbs: [get], resources: [pods], "+rule)
		expect.OK(t, err)
		_, err = cfg.Actions[0].Grant.Render(binding.Args{"ns": "shop"})
		expect.OK(t, err)
		for _, value := range []string{"*", "a*", "", "shop/pods", "..", "a%2Fb", "a\nb"} {
			_, err := cfg.Actions[0].Grant.Render(binding.Args{"ns": value})
			expect.Error(t, err, "argument ns")
		}
	}
}

func TestSetup(t *testing.T) {
	cfg, err := loadRule(t, `verbs: ["*"], resources: [pods, pods/exec], namespaces: [shop], names: ["{ns}"]`)
	expect.OK(t, err)
	guide := cfg.Backends[0].Driver.(backends.Guide)
	steps, err := guide.Setup(cfg.Actions)
	expect.OK(t, err)
	if text := steps[0].Text; strings.Contains(text, "*") ||
		!containsAll(text, []string{"name: gateway-my-k8s-", "resources: [pods/exec]\n    verbs: [get, create]\n", "namespace: shop"}) {
		t.Errorf("got:\n%s", text)
	}
	_, err = guide.Setup(nil)
	expect.Error(t, err, "no kubernetes grant", "issuer check")
}

// These requests go to an upstream that takes anything, and says what it got.
func TestWhatGoesUpstream(t *testing.T) {
	waiting := make(chan struct{})
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case strings.HasSuffix(r.URL.Path, "selfsubjectreviews"):
			w.WriteHeader(http.StatusNotFound)
		case strings.HasSuffix(r.URL.Path, "/away"):
			http.Redirect(w, r, "https://elsewhere.example.com/", http.StatusFound)
		case strings.HasSuffix(r.URL.Path, "/slow"):
			waiting <- struct{}{}
			<-waiting
		default:
			_, _ = io.WriteString(w, r.Method+" "+r.RequestURI+"\n") //nolint:gosec // No browser reads it.
			_ = r.Header.Write(w)
		}
	}))
	defer upstream.Close()
	site := servertest.Start(t, ruleOptions(upstream.URL, `verbs: ["*"], groups: ["*"], resources: ["*", services/proxy], namespaces: ["*", "{ns}"]`))
	_, turn := site.Turn(t, nil)
	lease, err := turn.Acquire(t.Context(), client.Call{Action: "act", Args: client.Args{"ns": "shop", "env": "a"}})
	expect.OK(t, err)
	h := &holder{Lease: lease, shell: shell{t: t}}

	const in = "/api/v1/namespaces/shop"
	for line, want := range map[string]string{
		"GET " + in + "/%70ods/a%3Ab?z=%41&a=b+c":        "GET " + in + "/pods/a:b?a=b+c&z=A\n",
		"GET " + in + "/pods/a%3Fb%23c":                  "GET " + in + "/pods/a%3Fb%23c\n",
		"GET " + in + "/pods?w%61%74ch=FALSE":            "GET " + in + "/pods\n",
		"GET " + in + "/pods?w%61%74ch=no":               "GET " + in + "/pods?watch=true\n",
		"GET " + in + "/services/https:a:80/proxy/b/c/":  "GET " + in + "/services/https:a:80/proxy/b/c/\n",
		"GET /api/v1/namespaces/issuer/pods/issuer/log":  "GET /api/v1/namespaces/issuer/pods/issuer/log\n",
		"GET /apis/rbac.authorization.k8s.io/v1/roles/a": "GET /apis/rbac",
	} {
		h.send(line, "").is(t, 200, "", want)
	}
	for line, want := range map[string]string{
		"POST " + in + "/serviceaccounts/default/token":                           "would outlive the lease",
		"PUT /apis/certificates.k8s.io/v1/certificatesigningrequests/a/approval":  "cannot be revoked",
		"POST /apis/certificates.k8s.io/v1/certificatesigningrequests":            "takes a rule that names",
		"POST /apis/rbac.authorization.k8s.io/v1/namespaces/shop/rolebindings":    "takes a rule that names rolebindings",
		"GET /api/v1/nodes/node/proxy/pods":                                       "any pod of the node",
		"GET " + in + "/pods/web/proxy/":                                          "takes a rule that names pods/proxy",
		"GET " + in + "/services/a/proxy/%2e%2e/%2e%2e/%2e%2e/secrets":            "dot segment",
		"GET " + in + "/services/a/proxy/%252e%252e/b":                            "percent sign",
		"GET /api/v1/proxy/namespaces/shop/pods/web":                              "no longer served",
		"POST /api/v1/namespaces/issuer/pods":                                     "the gateway's own account",
		"GET /api/v1/namespaces/issuer/pods/issuer/exec":                          "the gateway's own account",
		"GET /api/v1/namespaces/issuer/secrets":                                   "the gateway's own account",
		"POST /api/v1":                                                            "neither",
		"GET /openapi/v3/%2e%2e/%2e%2e/metrics":                                   "dot segment",
		"GET /logs/kube-apiserver.log":                                            "neither",
		"OPTIONS " + in + "/pods":                                                 "no such method",
		"GET " + in + "/pods?fieldSelector=metadata.name%3Da&fieldSelector=a%3Db": "repeats",
	} {
		h.send(line, "").is(t, 403, "outside_grant", want)
	}

	got := h.send("GET "+in+"/pods/web/exec", "", "Connection", "Upgrade", "Upgrade", "WebSocket", "Cookie", "smuggled", "X-Remote-User", "smuggled",
		"Accept", "application/cbor;smuggled, application/json", "Sec-WebSocket-Protocol", "base64url.bearer.authorization.k8s.io.smuggled, v5.channel.k8s.io")
	if got.is(t, 200, "", "Sec-Websocket-Protocol: v5.channel.k8s.io\r\n", "Upgrade: websocket", "Bearer *****"); strings.Contains(got.body, "smuggled") {
		t.Errorf("the upstream got:\n%s", got.body)
	}
	h.send("GET "+in+"/pods/web/exec", "", "Connection", "Upgrade", "Upgrade", "h2c").is(t, 403, "outside_grant", "only to WebSocket")
	h.send("GET "+in+"/secrets?watch=1", "", "Connection", "Upgrade", "Upgrade", "websocket").is(t, 403, "outside_grant", "use plain HTTP")
	if got := h.send("GET /api", "", "Impersonate-User", "smuggled").is(t, 200, ""); strings.Contains(got.body, "smuggled") {
		t.Errorf("the upstream got:\n%s", got.body)
	}
	h.send("GET "+in+"/pods", "", "Impersonate-Extra-Jit-Issuer-Principal", "corp:bob").is(t, 403, "outside_grant", "another user")
	if to := h.send("GET "+in+"/services/a/proxy/away", "").is(t, 302, "").header.Get("Location"); to != "" {
		t.Errorf("a redirect leads to %s", to)
	}

	done := make(chan answer)
	go func() { done <- h.send("GET "+in+"/pods/slow", "") }()
	<-waiting
	h.send("GET /api", "").is(t, 429, "rate_limited", `"reason":"TooManyRequests"`, `"retryAfterSeconds":1`)
	close(waiting)
	(<-done).is(t, 200, "")
}
