package kubernetes_test

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

var (
	rbacSeed   = flag.Uint64("rbac-seed", 1, "the seed of the grants and requests that are compared with RBAC")
	rbacGrants = flag.Int("rbac-grants", 20, "how many grants are compared with RBAC, each over 100 requests")
)

type object = map[string]any

// generatedRule has the keys of a grant's rule.
type generatedRule struct {
	Verbs      []string `json:"verbs"`
	Groups     []string `json:"groups,omitempty"`
	Resources  []string `json:"resources"`
	Namespaces []string `json:"namespaces"`
	Names      []string `json:"names,omitempty"`
}

type generator struct{ *rand.Rand }

func (g generator) one(items ...string) string { return items[g.IntN(len(items))] }

// some returns up to most of the items, and one at least.
func (g generator) some(most int, items ...string) (chosen []string) {
	for _, i := range g.Perm(len(items))[:1+g.IntN(most)] {
		chosen = append(chosen, items[i])
	}
	return chosen
}

func (g generator) rule() generatedRule {
	r := generatedRule{
		Verbs: g.some(4, "get", "list", "watch", "create", "update", "patch", "delete", "deletecollection", "*"),
		Resources: g.some(4, "pods", "pods/log", "pods/status", "pods/exec", "pods/proxy", "secrets", "namespaces", "namespaces/status", "nodes",
			"deployments", "deployments/scale", "*/scale", "*/status", "*"),
		Namespaces: g.some(2, "one", "two", "*"),
	}
	if g.IntN(2) == 0 {
		r.Groups = g.some(2, "", "apps", "*")
	}
	if g.IntN(3) == 0 {
		r.Names = g.some(2, "a", "one", "x:y", "a,b")
	}
	return r
}

// request returns a line that changes nothing, often about a resource of the rule. odd says that it has a form which the
// gateway refuses outright.
func (g generator) request(near generatedRule) (line string, odd bool) {
	target := g.one("pods", "pods/log", "pods/status", "pods/exec", "pods/proxy", "secrets", "namespaces", "namespaces/status", "nodes",
		"deployments", "deployments/scale", "deployments/status")
	if own := g.one(near.Resources...); g.IntN(4) > 0 && !strings.Contains(own, "*") {
		target = own
	}
	resource, subresource, _ := strings.Cut(target, "/")
	method, path := g.one("GET", "GET", "GET", "GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"), "/api/v1"
	if (resource == "deployments") != (g.IntN(12) == 0) {
		path = "/apis/apps/v1"
	}
	if g.IntN(10) == 0 {
		path, odd = path+"/watch", subresource != "" || method != "GET" && method != "HEAD"
	}
	if (resource != "namespaces" && resource != "nodes") != (g.IntN(8) == 0) {
		path += "/namespaces/" + g.one("one", "one", "%6fne", "two", "three")
	}
	path += "/" + resource
	if subresource != "" || g.IntN(2) == 0 {
		name := g.one("a", "%61", "one", "two", "x:y", "a,b", "watch")
		path += "/" + name + strings.TrimSuffix("/"+subresource, "/")
		odd = odd || resource == "namespaces" && strings.ContainsAny(name, ":,")
	}
	if g.IntN(12) == 0 {
		path, odd = path+g.one("/", "/../secrets", "%2Flog", "//log", "/log/more/still", "/%2e%2e/%2e%2e/two/pods"), true
	}
	query := "?dryRun=All&resourceVersion=0"
	if g.IntN(2) == 0 {
		query += "&" + g.one("watch=true", "watch=1", "watch", "watch=", "watch=no", "watch=false", "watch=FALSE", "watch=0", "watch=00", "Watch=true", "w%61tch=1")
	}
	if g.IntN(2) == 0 {
		query += "&fieldSelector=" + url.QueryEscape(strings.Join(g.some(2, "metadata.name=a", "metadata.name==a", "metadata.name!=a", "metadata.name=one",
			`metadata.name=a\,b`, "metadata.name=x:y", "metadata.name=", "metadata.name=..", " metadata.name=a", "metadata.namespace=one", ""), ","))
	}
	if g.IntN(20) == 0 {
		query, odd = query+g.one("&watch=0&watch=1", "&a=b;watch=1", "&fieldSelector=&fieldSelector=metadata.name%3Da", "&fieldSelector=a"), true
	}
	return method + " " + path + query, odd
}

func encode(t *testing.T, value any) string {
	text, err := json.Marshal(value)
	expect.OK(t, err)
	return string(text)
}

// bind gives an account a rule, as Roles and as a ClusterRole.
func (w *world) bind(t *testing.T, account, name string, r generatedRule) {
	if r.Groups == nil {
		r.Groups = []string{""}
	}
	for _, namespace := range r.Namespaces {
		kind, path := "Role", "/apis/rbac.authorization.k8s.io/v1/namespaces/"+namespace+"/role"
		if namespace == "*" {
			kind, path = "ClusterRole", "/apis/rbac.authorization.k8s.io/v1/clusterrole"
		}
		w.cluster.API(t, http.MethodPost, path+"s", encode(t, object{"metadata": object{"name": name},
			"rules": []object{{"verbs": r.Verbs, "apiGroups": r.Groups, "resources": r.Resources, "resourceNames": r.Names}}}))
		w.cluster.API(t, http.MethodPost, path+"bindings", encode(t, object{"metadata": object{"name": name},
			"roleRef": object{"kind": kind, "name": name}, "subjects": []object{{"kind": "ServiceAccount", "name": account, "namespace": "issuer"}}}))
	}
}

func (w *world) newAccount(t *testing.T, name string) (token string) {
	w.cluster.API(t, http.MethodPost, "/api/v1/namespaces/issuer/serviceaccounts", `{"metadata": {"name": "`+name+`"}}`)
	return w.cluster.AccountToken(t, "issuer", name)
}

func (a answer) forbiddenByRBAC() bool { return a.status == http.StatusForbidden && a.reason == "" }

// Each grant has an account with the same rules as roles. That account also is its gateway's, so the server judges both
// the request as it was written and the one that the gateway built from it.
func (w *world) testAgainstRBAC(t *testing.T) {
	g := generator{rand.New(rand.NewPCG(*rbacSeed, 0))} //nolint:gosec // It is seeded on purpose.
	for _, namespace := range []string{"one", "two"} {
		w.cluster.API(t, http.MethodPost, "/api/v1/namespaces", `{"metadata": {"name": "`+namespace+`"}}`)
	}
	grants, tokens := make([][]generatedRule, *rbacGrants), map[string]string{}
	backends, actions := "limits: {requests_per_second: 100000}\nbackends:\n", "actions:\n"
	for i := range grants {
		name := fmt.Sprint("g", i)
		tokens[name] = w.newAccount(t, name)
		for j := range 1 + g.IntN(3) {
			grants[i] = append(grants[i], g.rule())
			w.bind(t, name, fmt.Sprint(name, "-", j), grants[i][j])
		}
		backends += fmt.Sprintf("  - {name: %s, type: gateway, upstream: %q, ca_file: %q, secret_file: %[1]s}\n", name, w.cluster.URL, w.cluster.CAFile)
		actions += fmt.Sprintf("  - {name: %s, backend: %[1]s, grant: {kubernetes: %s}}\n", name, encode(t, grants[i]))
	}
	// The server learns of each kind of object in order, so it knows all once it knows these.
	last := w.newAccount(t, "last")
	w.bind(t, "last", "last-role", generatedRule{Verbs: []string{"list"}, Resources: []string{"pods"}, Namespaces: []string{"one"}})
	w.bind(t, "last", "last-cluster-role", generatedRule{Verbs: []string{"list"}, Resources: []string{"nodes"}, Namespaces: []string{"*"}})
	testenv.Eventually(t, "the roles", func() error {
		for _, line := range []string{"GET /api/v1/namespaces/one/pods", "GET /api/v1/nodes"} {
			if a := send(t, w.cluster.Client, w.cluster.URL, last, line, ""); a.status != http.StatusOK {
				return errors.New(a.body)
			}
		}
		return nil
	})
	site := servertest.Start(t, servertest.Options{YAML: backends + actions, Files: tokens})

	counts := map[string]int{}
	for i, grant := range grants {
		name := fmt.Sprint("g", i)
		lease := w.leaseAt(t, site, name, nil)
		namesProxy := !slices.ContainsFunc(grant, func(r generatedRule) bool { return slices.Contains(r.Resources, "*") })
		for range 100 {
			line, odd := g.request(grant[g.IntN(len(grant))])
			ours := lease.send(line, "")
			asked, isExec := line, strings.Contains(line, "/exec?") && !strings.Contains(line, "/apps/")
			if _, target, _ := strings.Cut(line, " "); isExec {
				asked = "POST " + target
			}
			allowed, want := ours.reason == "", !send(t, w.cluster.Client, w.cluster.URL, tokens[name], asked, "").forbiddenByRBAC()
			switch {
			case !allowed && ours.reason != "outside_grant":
				t.Errorf("%s: %+v", line, ours)
			case allowed && ours.forbiddenByRBAC() && !isExec:
				t.Errorf("%s under %s: RBAC forbids what the gateway sent: %s", line, encode(t, grant), ours.body)
			case allowed == want:
				counts[fmt.Sprint("both say ", want)]++
			case !allowed && (odd || strings.Contains(line, "/proxy") && !namesProxy):
				counts["only RBAC allows, as documented"]++
			default:
				t.Errorf("%s under %s: the gateway says %v, and RBAC %v: %s", line, encode(t, grant), allowed, want, ours.body)
			}
		}
	}
	t.Log(counts)
	if least := 10 * len(grants); counts["both say true"] < least || counts["both say false"] < least {
		t.Error("the requests are too one-sided to show anything")
	}
}
