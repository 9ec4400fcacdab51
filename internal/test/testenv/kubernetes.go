package testenv

import (
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/test/expect"
)

const auditPolicy = `---
{apiVersion: audit.k8s.io/v1, kind: Policy, omitStages: [RequestReceived],
  rules: [{level: None, users: ["system:apiserver"]}, {level: Metadata}]}`

// Kubernetes is a real API server with RBAC and an audit log. It has no controller, and its one node, "node", is a
// stand-in for a kubelet.
type Kubernetes struct {
	URL string
	// CAFile holds its certificate, and KeyFile that one's key.
	CAFile, KeyFile string
	// Token is that of admin, who is in system:masters.
	Token string
	// Bin is the folder of kubectl.
	Bin string
	// AuditLog is a file with an event on each line.
	AuditLog string
	// Client trusts the server.
	Client  *http.Client
	Kubelet *Kubelet
	dir     string
}

// StartKubernetes starts etcd and an API server. A watch must give a resourceVersion, or this etcd has it end early.
func StartKubernetes(t testing.TB) *Kubernetes {
	t.Helper()
	bin, dir := Conda(t, "kubernetes-server=1.34.3", "kubernetes-client=1.34.3", "etcd=3.4.16"), t.TempDir()
	write := func(name string, text []byte) string {
		expect.OK(t, os.WriteFile(filepath.Join(dir, name), text, 0o600))
		return filepath.Join(dir, name)
	}
	kubelet, addr := startKubelet(t), FreeAddr(t)
	// The API server borrows the stand-in's certificate, which is for 127.0.0.1, and signs tokens with its key.
	key, err := x509.MarshalPKCS8PrivateKey(kubelet.server.TLS.Certificates[0].PrivateKey)
	expect.OK(t, err)
	k := &Kubernetes{
		URL: "https://" + addr, Token: rand.Text(), Bin: bin, AuditLog: filepath.Join(dir, "audit.log"), Client: kubelet.server.Client(),
		CAFile:  write("tls.crt", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: kubelet.server.Certificate().Raw})),
		KeyFile: write("tls.key", pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})), Kubelet: kubelet, dir: dir,
	}

	clients, peers := "http://"+FreeAddr(t), "http://"+FreeAddr(t)
	Start(t, command(filepath.Join(bin, "etcd"), "--data-dir", filepath.Join(dir, "etcd"), "--unsafe-no-fsync",
		"--listen-client-urls", clients, "--advertise-client-urls", clients,
		"--listen-peer-urls", peers, "--initial-advertise-peer-urls", peers, "--initial-cluster", "default="+peers), syscall.SIGKILL)
	host, port, _ := net.SplitHostPort(addr)
	server := Start(t, command(filepath.Join(bin, "kube-apiserver"), "--etcd-servers", clients, "--authorization-mode", "RBAC",
		"--bind-address", host, "--advertise-address", host, "--secure-port", port, "--endpoint-reconciler-type", "none",
		"--tls-cert-file", k.CAFile, "--tls-private-key-file", k.KeyFile,
		"--token-auth-file", write("tokens.csv", []byte(k.Token+",admin,1,system:masters\n")),
		"--service-account-key-file", k.KeyFile, "--service-account-signing-key-file", k.KeyFile,
		"--service-account-issuer", k.URL, "--service-cluster-ip-range", "10.96.0.0/24",
		"--kubelet-preferred-address-types", "InternalIP", "--disable-admission-plugins", "ServiceAccount",
		"--audit-policy-file", write("audit.yaml", []byte(auditPolicy)), "--audit-log-path", k.AuditLog), syscall.SIGKILL)
	Eventually(t, "the API server", func() error {
		select {
		case <-server.exited:
			t.Fatal("the API server has exited")
		default:
		}
		_, err := k.call(http.MethodGet, "/readyz", "")
		return err
	})
	_, kubeletPort, _ := net.SplitHostPort(kubelet.server.Listener.Addr().String())
	k.API(t, http.MethodPost, "/api/v1/nodes", `{"metadata": {"name": "node"}, "status": {
		"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}], "daemonEndpoints": {"kubeletEndpoint": {"Port": `+kubeletPort+`}}}}`)
	return k
}

// API sends JSON as admin, and fails the test unless that succeeds. A PATCH is a merge patch.
func (k *Kubernetes) API(t testing.TB, method, path, body string) []byte {
	t.Helper()
	reply, err := k.call(method, path, body)
	expect.OK(t, err)
	return reply
}

func (k *Kubernetes) call(method, path, body string) ([]byte, error) {
	req, err := http.NewRequest(method, k.URL+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header = http.Header{"Authorization": {"Bearer " + k.Token}, "Content-Type": {"application/json"}}
	if method == http.MethodPatch {
		req.Header.Set("Content-Type", "application/merge-patch+json")
	}
	resp, err := k.Client.Do(req) //nolint:gosec // The test's own server.
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	if resp.StatusCode >= http.StatusMultipleChoices {
		return nil, fmt.Errorf("%s %s: %s: %s", method, path, resp.Status, text)
	}
	return text, err
}

// AddNamespace makes a namespace with a running pod, web, and a secret, db, whose password is "password-of-" and the
// namespace's name.
func (k *Kubernetes) AddNamespace(t testing.TB, name string) {
	t.Helper()
	in := "/api/v1/namespaces/" + name
	k.API(t, http.MethodPost, "/api/v1/namespaces", `{"metadata": {"name": "`+name+`"}}`)
	k.API(t, http.MethodPost, in+"/secrets", `{"metadata": {"name": "db"}, "stringData": {"password": "password-of-`+name+`"}}`)
	k.API(t, http.MethodPost, in+"/pods", `{"metadata": {"name": "web"}, "spec": {"nodeName": "node", "containers": [{"name": "app", "image": "app"}]}}`)
	k.API(t, http.MethodPatch, in+"/pods/web/status", `{"status": {"phase": "Running"}}`)
}

// AccountToken returns a token of a service account.
func (k *Kubernetes) AccountToken(t testing.TB, namespace, name string) string {
	t.Helper()
	var reply struct{ Status struct{ Token string } }
	expect.OK(t, json.Unmarshal(k.API(t, http.MethodPost, "/api/v1/namespaces/"+namespace+"/serviceaccounts/"+name+"/token", "{}"), &reply))
	return reply.Status.Token
}

// AdminConfig returns the text of admin's kubeconfig.
func (k *Kubernetes) AdminConfig() string {
	return fmt.Sprintf(`---
{apiVersion: v1, kind: Config, current-context: c, contexts: [{name: c, context: {cluster: c, user: c}}],
  clusters: [{name: c, cluster: {server: %q, certificate-authority: %q}}], users: [{name: c, user: {token: %q}}]}`, k.URL, k.CAFile, k.Token)
}

// Apply has kubectl apply a manifest as admin.
func (k *Kubernetes) Apply(t testing.TB, manifest string) {
	t.Helper()
	config := filepath.Join(t.TempDir(), "config")
	expect.OK(t, os.WriteFile(config, []byte(k.AdminConfig()), 0o600))
	cmd := command(filepath.Join(k.Bin, "kubectl"), "apply", "-f", "-")
	cmd.Env, cmd.Stdin = []string{"HOME=" + k.dir, "KUBECONFIG=" + config}, strings.NewReader(manifest)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("kubectl apply: %v\n%s", err, out)
	}
}
