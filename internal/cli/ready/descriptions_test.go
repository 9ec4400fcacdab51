package ready_test

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/gateway"
	"github.com/jitissuer/jit-issuer/internal/gateway/rest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/githubtest"
	"github.com/jitissuer/jit-issuer/internal/test/gmailtest"
)

var placeholder = regexp.MustCompile(`\{\w+\}`)

// shape is a request's method and path, without the names of its placeholders.
func shape(method, path string) string {
	return method + " " + placeholder.ReplaceAllString(path, "{}")
}

// written returns the backend that init writes for the flags, and the requests of all its actions.
func written(t *testing.T, flags, backend string) (_ *gateway.Config, requests []*rest.Request) {
	t.Helper()
	cfg, err := initSite(t, flags).Load()
	expect.OK(t, err)
	for _, action := range cfg.Actions {
		if action.Backend == backend {
			requests = append(requests, action.Grant.(*gateway.Grant).HTTP.All()...)
		}
	}
	if requests == nil {
		t.Fatalf("init %s wrote no action", flags)
	}
	at := slices.IndexFunc(cfg.Backends, func(b config.Backend) bool { return b.Name == backend })
	return cfg.Backends[at].Driver.(*gateway.Config), requests
}

// named returns the names that a request binds or frees in its query or its body.
func named(r *rest.Request, kind string) (names []string) {
	for _, part := range r.Free {
		if name, ok := strings.CutPrefix(part, kind+"."); ok {
			names = append(names, name)
		}
	}
	if kind == "query" {
		return slices.AppendSeq(names, maps.Keys(r.Query))
	}
	if r.Mail != nil {
		names = append(names, "raw")
	}
	body, _ := r.Body.(map[string]any)
	return slices.AppendSeq(names, maps.Keys(body))
}

func TestGmailsActionsAreInItsDiscoveryDocument(t *testing.T) {
	t.Parallel()
	d, methods := gmailtest.ReadDiscovery(t), map[string]*gmailtest.Method{}
	for _, m := range d.All() {
		methods[shape(m.HTTPMethod, d.RootURL+strings.Replace(m.Path, "{userId}", "me", 1))] = m
	}
	for _, flags := range []string{"--gmail client.json", "--gmail client.json --write"} {
		backend, requests := written(t, flags, "gmail")
		needed := map[string]bool{}
		for _, r := range requests {
			m := methods[shape(r.Method, backend.Upstream+r.Path)]
			if m == nil {
				t.Fatalf("Gmail has no %s %s", r.Method, r.Path)
			}
			for _, name := range named(r, "query") {
				if p := d.QueryParameter(m, name); p == nil || p.Repeated != slices.Contains(r.Repeat, "query."+name) {
					t.Errorf("%s has the parameter %s as %+v", m.ID, name, p)
				}
			}
			for _, name := range named(r, "body") {
				if d.Schemas[m.Request.Ref].Properties[name] == nil {
					t.Errorf("%s has no member %s", m.ID, name)
				}
			}
			at := slices.IndexFunc(backend.Account.Scopes, func(scope string) bool { return slices.Contains(m.Scopes, scope) })
			if at < 0 {
				t.Fatalf("%s needs one of %s", m.ID, m.Scopes)
			}
			needed[backend.Account.Scopes[at]] = true
		}
		if len(needed) != len(backend.Account.Scopes) {
			t.Errorf("init %s asks for %s, and needs only %v", flags, backend.Account.Scopes, needed)
		}
	}
}

func TestTheIssueActionsAreInGitHubsDescription(t *testing.T) {
	t.Parallel()
	d := githubtest.Description(t)
	backend, requests := written(t, "--issues acme/api --write", "github-issues")
	for _, r := range requests {
		item := d.Paths.Find(strings.Replace(r.Path, "{repo}", "{owner}/{repo}", 1))
		if backend.Upstream != d.Servers[0].URL || item == nil || item.GetOperation(r.Method) == nil {
			t.Fatalf("GitHub has no %s %s%s", r.Method, backend.Upstream, r.Path)
		}
		op := item.GetOperation(r.Method)
		for _, name := range named(r, "query") {
			if op.Parameters.GetByInAndName("query", name) == nil {
				t.Errorf("%s has no parameter %s", op.OperationID, name)
			}
		}
		for _, name := range named(r, "body") {
			if op.RequestBody.Value.Content.Get("application/json").Schema.Value.Properties[name] == nil {
				t.Errorf("%s has no member %s", op.OperationID, name)
			}
		}
	}
}
