package server_test

import (
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/gateway"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/tokens"
)

func TestTheOwnCertificateLastsAsLongAsItsKey(t *testing.T) {
	t.Parallel()
	site := servertest.Start(t, servertest.Options{YAML: `
backends: [{name: k8s, type: gateway, upstream: https://k8s.example.com, secret_file: mail-secret}]
actions:
  - {name: pods, backend: k8s, grant: {kubernetes: [{verbs: [get], resources: [pods], namespaces: [shop]}]}}
  - {name: other, backend: k8s, grant: {method: GET, path: /a}}`})
	authority := func(action string) string {
		_, turn := site.Turn(t, nil)
		lease, err := turn.Acquire(t.Context(), client.Call{Action: action})
		expect.OK(t, err)
		return lease.Connection["certificate_authority"]
	}
	handshake := func(authority string) error {
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM([]byte(authority))
		conn, err := tls.Dial("tcp", site.Addr, &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12})
		if err != nil {
			return err
		}
		return conn.Close()
	}
	first := authority("pods")
	if authority("other") != "" {
		t.Error("a lease of another protocol got the certificate")
	}
	site.Stop()
	stored, err := os.ReadFile(filepath.Join(site.Dir, "data", "issuer.db"))
	if expect.OK(t, err); strings.Contains(string(stored)+first, "PRIVATE KEY") {
		t.Error("the certificate's key is in the clear")
	}
	site.Start(t)
	expect.OK(t, handshake(first))

	site.Stop()
	keys, err := tokens.OpenKeyring(filepath.Join(site.Dir, "data", "keys"), time.Now)
	expect.OK(t, err)
	old := keys.ActiveID()
	_, err = keys.Rotate(0)
	expect.OK(t, err)
	expect.OK(t, keys.Retire(old))
	site.Start(t)
	expect.Error(t, handshake(first), "unknown authority")
	expect.OK(t, handshake(authority("pods")))
}

func TestOnlyAKubernetesClientIsTurnedAwayWithAStatus(t *testing.T) {
	for token, want := range map[string]bool{"gw_k8s_A": true, "gw_A": false} {
		reply, request := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/gateway/k8s/api", nil)
		request.Header.Set("Authorization", "Bearer "+token)
		wrote := gateway.RefuseForKubernetes(reply, request, http.StatusServiceUnavailable, refusal.New(refusal.Overloaded, "Busy."))
		if wrote != want || strings.Contains(reply.Body.String(), `"reason":"ServiceUnavailable"`) != want {
			t.Errorf("for %s, got %v and %s", token, wrote, reply.Body)
		}
	}
}
