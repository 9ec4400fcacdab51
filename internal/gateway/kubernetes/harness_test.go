package kubernetes_test

import (
	"fmt"
	"io"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/test/docstest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

const page = docstest.Page("backends/gateway-kubernetes.md")

// user is someone with the real issuer on PATH, who is the cluster's admin in ~/.kube/config.
func (w *world) user(t *testing.T) shell {
	if runtime.GOOS != "linux" {
		t.Skip("confinement needs Linux")
	}
	if w.issuer == "" {
		w.issuer = testenv.Build(t, "./cmd/issuer")
	}
	s := w.shell(t)
	s.env[0] = strings.Replace(s.env[0], "=", "="+filepath.Dir(w.issuer)+":", 1)
	s.env = append(s.env, "ISSUER_ACCEPT_GAP=sockets")
	expect.OK(t, os.Mkdir(filepath.Join(s.home, ".kube"), 0o700))
	expect.OK(t, os.WriteFile(filepath.Join(s.home, ".kube", "config"), []byte(w.cluster.AdminConfig()), 0o600))
	expect.OK(t, os.WriteFile(filepath.Join(s.home, ".kube", "kuberc"), []byte("apiVersion: kubectl.config.k8s.io/v1beta1\nkind: Preference\n"), 0o600))
	return s
}

// userOf is a user for whom $RUN is `issuer run` with the site's config, and kubectl is a mapped tool.
func (w *world) userOf(t *testing.T, site *servertest.Site, entry string) shell {
	s := w.user(t)
	site.Write(t, "tools.yaml", "tools: {kubectl: "+entry+"}")
	site.Write(t, "principal", site.Token(t, "corp:alice").Reveal())
	site.Write(t, "agent", site.Token(t, "fleet:mailbot").Reveal())
	s.env = append(s.env, fmt.Sprintf("RUN=issuer run -c %s --principal-token-file %s/principal --agent-token-file %[2]s/agent --read %s",
		site.ConfigPath, site.Dir, w.cluster.Bin))
	return s
}

func (w *world) testDocs(t *testing.T) {
	u := w.user(t)
	u.sh(0, "issuer init --listen "+testenv.FreeAddr(t)+"; cp "+w.cluster.CAFile+" cluster-ca.pem")
	written, err := os.ReadFile(filepath.Join(u.dir, "issuer.yaml"))
	expect.OK(t, err)
	start, _, _ := strings.Cut(string(written), "\nbackends:")
	for name, text := range map[string]string{
		"issuer.yaml":  start + "\n" + w.options(t, page.Example(t, "backends:"), "").YAML,
		"policy.cedar": servertest.PermitAll, "tools.yaml": page.Example(t, "tools:"),
	} {
		expect.OK(t, os.WriteFile(filepath.Join(u.dir, name), []byte(text), 0o600)) //nolint:gosec // The test's own folder.
	}
	u.sh(0, page.Example(t, "issuer setup"), "serviceaccount/gateway-cluster created", "0 fatal")
	u.sh(0, page.Example(t, "issuer run"), "line 1", "deployment.apps/web restarted", "a workload that it wrote")
	u.sh(1, "issuer run -- kubectl get pods -n blog", page.Example(t, "Error from server"))
}

func (w *world) testRun(t *testing.T) {
	site := servertest.New(t, w.options(t, catalogue, w.token))
	u := w.userOf(t, site, "{action: debug, lease: command}")
	for _, flags := range []string{"", " --allow-host " + testenv.FreeAddr(t)} {
		out := u.sh(0, "$RUN"+flags+" -- sh -ec 'kubectl get pods; kubectl exec web -- echo inside'", "Running", "inside")
		if strings.Contains(out, "denied") || strings.Contains(out, "refused") {
			t.Errorf("kubectl met the confinement:\n%s", out)
		}
	}
	u.sh(1, "$RUN -- kubectl --kubeconfig ~/.kube/config get secrets", "permission denied")
	u.sh(1, "cp ~/.kube/config ~/own; KUBECONFIG=~/own $RUN -- sh -c 'kubectl get secrets; cat ~/own'", "(Forbidden)", "Permission denied")
	u.sh(1, "$RUN --unconfined -- issuer exec --action debug -- cat ~/.kube/config", "Permission denied")
	u.sh(0, "$RUN --scope debug --max-calls 0 -- kubectl version --client", "Client Version")

	// The second run's kubeconfig comes from the first one's issuer, and goes on working at its own.
	site.Write(t, "tools.yaml", "tools: {kubectl: {action: debug}}")
	first := u.start("$RUN -- sh -c 'echo serving; cat'")
	first.await("serving")
	second := u.start(`$RUN -- issuer exec --action debug -- sh -c 'kubectl logs web; read _; until kubectl get pods; do sleep 0.1; done'`)
	second.await("line 1")
	expect.OK(t, first.in.Close())
	first.awaitExit()
	_, err := io.WriteString(second.in, "\n")
	expect.OK(t, err)
	second.await("Running")
	second.awaitExit()
	if strings.Contains(second.output(), "gw_") {
		t.Errorf("the token was shown:\n%s", second.output())
	}
}

func (w *world) testTLS(t *testing.T) {
	for name, secure := range map[string]func(*testing.T, *servertest.Site) (config string){
		"of its own": func(_ *testing.T, site *servertest.Site) string {
			return fmt.Sprintf("url: https://%s\ntls: {cert_file: %q, key_file: %q}", site.Addr, w.cluster.CAFile, w.cluster.KeyFile)
		},
		"at a proxy": func(t *testing.T, site *servertest.Site) string {
			proxy := httptest.NewUnstartedServer(httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: site.Addr}))
			proxy.EnableHTTP2 = true
			proxy.StartTLS() // With the same certificate as the cluster.
			t.Cleanup(proxy.Close)
			return "url: " + proxy.URL
		},
	} {
		t.Run(name, func(t *testing.T) {
			site := servertest.New(t, w.options(t, catalogue, w.token))
			text, err := os.ReadFile(site.ConfigPath)
			expect.OK(t, err)
			site.Write(t, "issuer.yaml", strings.Replace(string(text), "url: "+site.URL, secure(t, site), 1))
			u := w.userOf(t, site, "{action: debug}")
			u.env = append(u.env, "SSL_CERT_FILE="+w.cluster.CAFile)
			u.sh(0, "$RUN -- sh -ec 'kubectl get pods; kubectl exec web -- echo by-websocket; "+
				"KUBECTL_REMOTE_COMMAND_WEBSOCKETS=false kubectl exec web -- echo by-spdy'", "Running", "by-websocket", "by-spdy")
		})
	}
}
