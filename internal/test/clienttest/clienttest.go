// Package clienttest runs the real server with what the tests of every client need: token backends, a login whose
// password needs escaping, a rule that needs approval, a gateway that has dpop set, and one that acts with each person's
// key. There people:bob has a key that works, people:carol one that has been revoked, and nobody else has any.
package clienttest

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/internal/server"
	"github.com/jitissuer/jit-issuer/internal/test/accounttest"
	"github.com/jitissuer/jit-issuer/internal/test/docstest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/secret"
	"github.com/jitissuer/jit-issuer/tokens"
)

const (
	catalogue = `backends:
  - {name: mail, type: token, audience: https://mail.example.com, introspection_secret_file: mail-secret}
  - {name: db, type: token, audience: https://db.example.com}
  - {name: wiki, type: token, audience: https://wiki.example.com}
  - {name: api, type: gateway, upstream: %[1]s, secret_file: api-secret}
  - {name: tracker, type: gateway, upstream: %[1]s, account: {api_key: true}}
actions:
  - {name: thread.read, backend: mail, args: [{name: thread, type: string}]}
  - {name: thread.forward, backend: mail, args: [{name: thread, type: string}]}
  - {name: contacts.read, backend: mail}
  - {name: orders.read, backend: db}
  - {name: wiki.read, backend: wiki}
  - {name: api.read, backend: api, grant: {method: GET, path: /v1, free: [path, query.to], dpop: true}}
  - {name: api.write, backend: api, grant: {method: POST, path: /v1, free: [path, query.to, body], dpop: true}}
  - {name: api.browse, backend: api, grant: {method: GET, path: /v1, free: [path, query.to]}}
  - {name: tracker.read, backend: tracker, grant: {method: GET, path: /v1/models/small}}
`
	policy = `permit (principal in Group::"people:support", action, resource) unless { action == Action::"thread.forward" };
permit (principal == Principal::"corp:alice", action, resource) unless { action == Action::"thread.forward" };
@approval
permit (principal in Group::"people:support", action == Action::"thread.forward", resource);
forbid (principal, action, resource) when { context.seen.contains("embargoed") };
`
	providers = `  - {name: people, for: principal, issuer: https://people.example.com, audience: issuer, jwks_file: key.json}
  - {name: desk, for: admin, issuer: https://desk.example.com, audience: issuer, jwks_file: key.json}
  - {name: bots, for: agent, allow_bearer: true, issuer: https://bots.example.com, audience: issuer, jwks_file: key.json}
`
)

// Site is a running issuer. Tests in other languages learn of it from its Dir, which has urls.json, the providers'
// key.pem, and stranger.pem, the certificate of a server that is no issuer.
type Site struct {
	*servertest.Site
	// Bystander is a server that no credential is for. Its /count says how many other requests it has had.
	Bystander string
}

// Start also copies the named pages of docs/reference into the site's folder.
func Start(t testing.TB, pages ...string) Site {
	t.Helper()
	key, err := tokens.NewKey()
	expect.OK(t, err)
	files := map[string]string{"key.json": string(key.JWKS()), "api-secret": apiSecret}
	for _, page := range pages {
		files[page] = docstest.Page("reference/" + page).Text(t)
	}
	site := Site{Bystander: startBystander(t), Site: servertest.Start(t, servertest.Options{
		YAML: fmt.Sprintf(catalogue, startAPI(t)), Policy: policy, Providers: providers, Files: files,
		Server: server.Options{
			WrapBackend: func(name string, b backends.Backend) backends.Backend {
				if name == "db" {
					return logins{b}
				}
				return b
			},
		},
	})}
	accounttest.ConnectKey(t, site.Server.Accounts(), "people:bob", "tracker", apiSecret)
	accounttest.ConnectKey(t, site.Server.Accounts(), "people:carol", "tracker", "a-key-that-was-revoked")
	stranger := httptest.NewTLSServer(http.NotFoundHandler())
	t.Cleanup(stranger.Close)
	site.Write(t, "stranger.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: stranger.Certificate().Raw})))
	expect.OK(t, key.Save(filepath.Join(site.Dir, "key.pem")))
	urls, err := json.Marshal(map[string]string{"issuer": site.URL, "stranger": stranger.URL, "bystander": site.Bystander})
	expect.OK(t, err)
	site.Write(t, "urls.json", string(urls))
	return site
}

// logins mints passwords that URLs and JSON must escape. Nothing accepts them.
type logins struct{ backends.Backend }

func (logins) Issue(_ context.Context, req backends.Request) (backends.Credential, error) {
	fields := map[string]secret.Value{"username": secret.New("reader"), "password": secret.New(`é/+ "` + rand.Text()), "client_key": secret.New(rand.Text())}
	return backends.Credential{Fields: fields, Handle: []byte(req.Lease), ValidUntil: req.ExpiresAt}, nil
}

func (logins) Revoke(context.Context, backends.Revocation) (backends.How, error) {
	return backends.Accepted, nil
}

// Run requires a program to succeed in dir, with env added to the test's own variables, and returns its output.
func Run(t testing.TB, dir string, env []string, program string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program, args...) //nolint:gosec // The test's own tools.
	inherited := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return strings.HasPrefix(entry, "FORCE_COLOR=") || strings.HasPrefix(entry, "ISSUER_")
	})
	cmd.Dir, cmd.Env = dir, slices.Concat(inherited, env)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, out)
	}
	return string(out)
}
