package kubernetes_test

import (
	"encoding/json"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

type auditEvent struct {
	User             struct{ Username string }
	ImpersonatedUser struct{ Extra map[string][]string }
	UserAgent        string
}

// eventOf returns what the cluster logged of the request that got an answer.
func (w *world) eventOf(t *testing.T, a answer) (event auditEvent) {
	t.Helper()
	testenv.Eventually(t, "the audit event", func() error {
		log, err := os.ReadFile(w.cluster.AuditLog)
		expect.OK(t, err)
		for line := range strings.Lines(string(log)) {
			if strings.Contains(line, `"auditID":"`+a.header.Get("Audit-Id")+`"`) {
				return json.Unmarshal([]byte(line), &event)
			}
		}
		return errors.New("there is none")
	})
	return event
}

// viewer returns the token of an account that may read pods in shop, and impersonate nobody.
func (w *world) viewer(t *testing.T) string {
	w.cluster.Apply(t, `---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: viewer, namespace: shop}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: viewer, namespace: shop}, rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: viewer, namespace: shop},
  roleRef: {kind: Role, name: viewer}, subjects: [{kind: ServiceAccount, name: viewer}]}`)
	return w.cluster.AccountToken(t, "shop", "viewer")
}

func (w *world) testAuditLog(t *testing.T) {
	const getWeb = "GET /api/v1/namespaces/shop/pods/web"
	look := w.lease(t, "look", inShop)
	var want auditEvent
	expect.OK(t, json.Unmarshal([]byte(strings.NewReplacer("LEASE", look.ID, "gateway-cluster", "gateway-k8s").Replace(page.Example(t, "userAgent"))), &want))
	if got := w.eventOf(t, look.send(getWeb, "", "User-Agent", "forged", "Audit-Id", "forged").is(t, 200, "")); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}

	for user, token := range map[string]string{"admin": w.cluster.Token, "system:serviceaccount:shop:viewer": w.viewer(t)} {
		site := servertest.Start(t, w.options(t, catalogue, token))
		session := site.Session(t, client.SessionOptions{PrincipalToken: site.Token(t, "corp:zoë lease=forged")})
		turn, err := session.OpenTurn(t.Context(), client.TurnOptions{})
		expect.OK(t, err)
		lease, err := turn.Acquire(t.Context(), client.Call{Action: "look", Args: inShop})
		expect.OK(t, err)
		got := w.eventOf(t, send(t, plain, lease.Connection["url"], lease.Token.Reveal(), getWeb, "").is(t, 200, ""))
		if got.User.Username != user || got.UserAgent != "jit-issuer/gateway lease="+lease.ID+" principal=corp:zo%C3%AB%20lease=forged agent=fleet:mailbot" ||
			(got.ImpersonatedUser.Extra != nil) != (user == "admin") {
			t.Errorf("as %s, got %+v", user, got)
		}
	}
}

func (w *world) testLeastRights(t *testing.T) {
	const self, pods = "system:serviceaccount:issuer:gateway-k8s", "GET /api/v1/namespaces/shop/pods"
	direct := func(line string, headers ...string) answer {
		return send(t, w.cluster.Client, w.cluster.URL, w.token, line, "", headers...)
	}
	direct(pods, "Impersonate-User", self, "Impersonate-Extra-Jit-Issuer-Lease", "a").is(t, 200, "")
	direct(pods, "Impersonate-User", "admin").is(t, 403, "", "cannot impersonate")
	direct(pods, "Impersonate-User", "system:serviceaccount:issuer:other").is(t, 403, "", "cannot impersonate")
	direct(pods, "Impersonate-User", self, "Impersonate-Group", "system:masters").is(t, 403, "", "cannot impersonate")
	direct(pods, "Impersonate-User", self, "Impersonate-Extra-Scopes", "all").is(t, 403, "", "cannot impersonate")
	for _, line := range []string{
		"GET /api/v1/namespaces/shop/secrets/db", "GET /apis/apps/v1/namespaces/blog/deployments", "POST /api/v1/namespaces/shop/pods/other/exec",
		"DELETE /api/v1/namespaces/shop/pods/web", "POST /api/v1/namespaces/issuer/serviceaccounts/gateway-k8s/token",
	} {
		direct(line).is(t, 403, "")
	}
}

func (w *world) testOwnSecrets(t *testing.T) {
	w.cluster.API(t, http.MethodPost, "/api/v1/namespaces/issuer/secrets", `{"metadata": {"name": "db"}}`)
	const action = `  - {name: all, backend: k8s, grant: {kubernetes: [{verbs: [get, list], resources: [secrets], namespaces: ["*"]}]}}`
	for section, hidden := range map[string]string{"": "issuer", ", kubernetes: {account_namespace: blog}": "blog"} {
		yaml := strings.Replace(catalogue, "cluster-token", "cluster-token"+section, 1) + action
		all := w.leaseAt(t, servertest.Start(t, w.options(t, yaml, w.cluster.Token)), "all", nil)
		all.sh(1, "kubectl get secret db -n "+hidden, "the gateway's own account")
		if out := all.sh(0, "kubectl get secrets -A; kubectl get secrets -A --field-selector metadata.name=db", "shop"); strings.Contains(out, hidden) {
			t.Errorf("the list shows %s:\n%s", hidden, out)
		}
	}
}

func (w *world) testCheck(t *testing.T) {
	viewer := w.viewer(t)
	for _, c := range []struct {
		token, rule string
		// want has each finding's start: ! for a fault and ? for a warning, and then a phrase.
		want []string
	}{
		{w.token, `verbs: [get], resources: [pods, pods/log], namespaces: ["{ns}"]`, nil},
		{w.token, `verbs: [get, delete], resources: [pods], namespaces: [shop], names: ["{ns}"]`, []string{"!may not delete pods in namespace shop; apply"}},
		{w.token, `verbs: [get], groups: [apps], resources: [deployments], namespaces: ["{ns}"]`, []string{"!may name any namespace"}},
		{w.cluster.Token, `verbs: [get], resources: [deployments], namespaces: ["{ns}"]`, []string{"!no resource deployments in the group core"}},
		{w.cluster.Token, `verbs: [get], resources: [nodes, pods/exec], namespaces: [shop], names: ["{ns}"]`, []string{"!in no namespace", "?takes the verb create"}},
		{w.cluster.Token, `verbs: [create], resources: [pods, secrets], namespaces: ["{ns}"]`, []string{"?a workload", "?reach secrets"}},
		{viewer, `verbs: [get], resources: [pods], namespaces: [shop], names: ["{ns}"]`, []string{"?only in userAgent"}},
		{viewer, `verbs: [get], resources: [secrets], namespaces: ["{ns}"]`, []string{"!may not get", "?userAgent", "?reach secrets", "?own account"}},
		{"an-expired-token", `verbs: [get], resources: [pods], namespaces: ["{ns}"]`, []string{"!refused the gateway's own token"}},
	} {
		opts := w.options(t, ruleOptions("https://k8s.example.com", c.rule).YAML, c.token)
		opts.YAML = strings.Replace(opts.YAML, "secret_file: token", "secret_file: cluster-token, ca_file: cluster-ca.pem", 1)
		w.expectCheck(t, opts, c.want...)
	}
	opts := w.options(t, strings.Replace(catalogue, "ca_file: cluster-ca.pem, ", "", 1), w.token)
	w.user(t).sh(1, "issuer check -c "+servertest.New(t, opts).ConfigPath, "check upstream, ca_file", "certificate")
}

// expectCheck runs `issuer check`, and compares its status and its findings of the action act.
func (w *world) expectCheck(t *testing.T, opts servertest.Options, want ...string) {
	t.Helper()
	status, verdict := 0, "minted and revoked"
	if len(want) > 0 && want[0][0] == '!' {
		status, verdict = 1, "no trial credential"
	}
	out := w.user(t).sh(status, "issuer check -c "+servertest.New(t, opts).ConfigPath, verdict)
	findings := slices.DeleteFunc(strings.Split(out, "\n"), func(line string) bool { return !strings.Contains(line, " act: ") })
	matches := len(findings) == len(want)
	for i, line := range findings {
		matches = matches && strings.Contains(strings.ToLower(line), "fatal") == (want[i][0] == '!') && strings.Contains(line, want[i][1:])
	}
	if !matches {
		t.Errorf("want %q, got:\n%s", want, out)
	}
}

// A policy's message can quote any secret as its parameter, that of the gateway's account too. An API service gets the
// requests for its group.
func (w *world) testAdmission(t *testing.T) {
	const actions = `  - {name: all, backend: k8s, grant: {kubernetes: [{verbs: [create], groups: ["*"], resources: ["*"], namespaces: ["*"]}]}}
  - {name: named, backend: k8s, grant: {kubernetes: [{verbs: [create], groups: ["*"], namespaces: ["*"],
      resources: [validatingadmissionpolicies, validatingadmissionpolicybindings, apiservices]}]}}`
	const admission = "admissionregistration.k8s.io/v1/validatingadmissionpolic"
	site := servertest.Start(t, w.options(t, catalogue+actions, w.cluster.Token))
	all := w.leaseAt(t, site, "all", nil)
	for path, body := range map[string]string{
		admission + "ies": `{"metadata": {"name": "a"}, "spec": {"paramKind": {"apiVersion": "v1", "kind": "Secret"},
			"matchConstraints": {"resourceRules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"]}]},
			"validations": [{"expression": "false", "messageExpression": "string(params.data.token)"}]}}`,
		admission + "ybindings": `{"metadata": {"name": "a"}, "spec": {"policyName": "a", "validationActions": ["Deny"],
			"paramRef": {"namespace": "issuer", "name": "db", "parameterNotFoundAction": "Deny"}}}`,
		"apiregistration.k8s.io/v1/apiservices": `{"metadata": {"name": "v1.example.com"},
			"spec": {"group": "example.com", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1}}`,
	} {
		line, named := "POST /apis/"+path+"?dryRun=All", w.leaseAt(t, site, "named", nil)
		all.send(line, body).is(t, 403, "outside_grant", "takes a rule that names")
		named.send(line, body).is(t, 201, "")
		if caveat := named.complete(); !strings.Contains(caveat, "others' requests") {
			t.Errorf("after %s, the caveat is %q", line, caveat)
		}
	}
}

// kubectl apply removes the labels that an earlier apply set, if the new manifest has the object without them.
func (w *world) testSetupKeepsLabels(t *testing.T) {
	namespace, err := os.ReadFile(filepath.Join(testenv.Root(), "deploy", "kubernetes", "namespace.yaml"))
	expect.OK(t, err)
	w.cluster.Apply(t, string(namespace))
	w.applySetup(t)
	if got := w.cluster.API(t, http.MethodGet, "/api/v1/namespaces/issuer", ""); !strings.Contains(string(got), `"pod-security.kubernetes.io/enforce":"restricted"`) {
		t.Errorf("the namespace has lost Pod Security: %s", got)
	}
}
