package deploy

import (
	"context"
	"encoding/base64"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/server"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
	"github.com/jitissuer/jit-issuer/secret"
	"github.com/jitissuer/jit-issuer/tokens"
)

// cluster is a real API server with no nodes: it checks and keeps objects, and
// signs service account tokens, but runs no pod.
type cluster struct {
	url, caFile, dir string
	env              []string
}

func startCluster(t *testing.T, program string) *cluster {
	bin := testenv.Conda(t, "kubernetes-server=1.34.3", "kubernetes-client=1.34.3", "etcd=3.4.16")
	dir, etcd, peer, addr := t.TempDir(), "http://"+testenv.FreeAddr(t), "http://"+testenv.FreeAddr(t), testenv.FreeAddr(t)
	testenv.Start(t, command(bin+"/etcd", "--data-dir="+dir+"/etcd", "--listen-client-urls="+etcd, "--advertise-client-urls="+etcd,
		"--listen-peer-urls="+peer, "--initial-advertise-peer-urls="+peer, "--initial-cluster=default="+peer), syscall.SIGKILL)
	signingKey := dir + "/accounts.pem"
	run(t, command("openssl", "genrsa", "-out", signingKey, "2048"))
	host, port, _ := net.SplitHostPort(addr)
	testenv.Start(t, command(bin+"/kube-apiserver", "--etcd-servers="+etcd, "--cert-dir="+dir,
		"--bind-address="+host, "--advertise-address="+host, "--secure-port="+port, "--endpoint-reconciler-type=none",
		"--service-cluster-ip-range=10.0.0.0/24", "--authorization-mode=RBAC",
		"--token-auth-file="+write(t, dir, "users.csv", "test-token,root,root,system:masters\n"),
		"--service-account-issuer=https://kubernetes.default.svc.cluster.local",
		"--service-account-key-file="+signingKey, "--service-account-signing-key-file="+signingKey), syscall.SIGKILL)
	c := &cluster{url: "https://" + addr, caFile: dir + "/apiserver.crt", dir: dir}
	kubeconfig := write(t, dir, "kubeconfig", fmt.Sprintf(`{"apiVersion": "v1", "kind": "Config", "current-context": "test",
		"clusters": [{"name": "test", "cluster": {"server": %q, "certificate-authority": %q}}],
		"users": [{"name": "test", "user": {"token": "test-token"}}],
		"contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}]}`, c.url, c.caFile))
	c.env = []string{"KUBECONFIG=" + kubeconfig, "HOME=" + dir, "PATH=" + filepath.Dir(program) + ":" + bin + ":" + os.Getenv("PATH")}
	testenv.Eventually(t, "the API server", c.succeeds("kubectl get --raw /readyz"))
	expect.OK(t, os.Symlink(filepath.Join(testenv.Root(), "deploy"), dir+"/deploy"))
	return c
}

func (c *cluster) shell(script string) *exec.Cmd {
	cmd := command("sh", "-ec", script)
	cmd.Dir, cmd.Env = c.dir, c.env
	return cmd
}

func (c *cluster) succeeds(script string) func() error {
	return func() error { return c.shell(script).Run() }
}

func TestKubernetes(t *testing.T) {
	if testing.Short() {
		t.Skip("starts a Kubernetes API server")
	}
	program := testenv.Build(t, "./cmd/issuer")
	c := startCluster(t, program)
	sh := func(script string) string { t.Helper(); return run(t, c.shell(script)) }
	postgres := testenv.StartPostgres(t)
	write(t, c.dir, "store-url", postgres.URL(postgres.NewDatabase(t)))
	sh("openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=issuer -keyout tls.key -out tls.crt")
	sh(operations.Example(t, "secret generic issuer-keys"))

	// A field that the server does not know, or a pod that is not "restricted", fails here.
	const strictly = "kubectl apply --validate=strict --warnings-as-errors "
	sh(strictly + "-k deploy/kubernetes")
	sh("kubectl kustomize deploy/kubernetes | " + strictly + "--dry-run=server -f -")
	for _, fault := range []string{"s/replicas:/replica:/", "s/runAsNonRoot: true/runAsNonRoot: false/"} {
		if c.succeeds("kubectl kustomize deploy/kubernetes | sed '"+fault+"' | "+strictly+"--dry-run=server -f -")() == nil {
			t.Errorf("the check misses %s", fault)
		}
	}
	write(t, c.dir, "mailbot.yaml", guide.Example(t, "serviceAccountToken"))
	sh(strings.Join(guide.Examples(t, "sh"), ""))
	sh(strictly + "--dry-run=server -f mailbot.yaml")

	// Do the kubelet's work: put the ConfigMap, the Secrets and the token where a replica reads them.
	pod := t.TempDir()
	get := func(object, key string) string {
		return sh("kubectl -n issuer get " + object + ` -o go-template='{{index .data "` + key + `"}}'`)
	}
	getSecret := func(name, key string) string {
		text, err := base64.StdEncoding.DecodeString(get("secret/"+name, key))
		expect.OK(t, err)
		return string(text)
	}
	write(t, pod, "policy.cedar", get("configmap/issuer", "policy.cedar"))
	shipped := get("configmap/issuer", "issuer.yaml")
	_, err := config.Load(write(t, pod, "issuer.yaml", shipped), config.Options{Drivers: server.Drivers()})
	expect.OK(t, err)
	expect.OK(t, os.Mkdir(pod+"/keys", 0o700))
	write(t, pod+"/keys", "key-0001.json", getSecret("issuer-keys", "key-0001.json"))
	write(t, pod, "ca.crt", read(t, c.caFile))
	write(t, pod, "token", sh("kubectl -n issuer create token issuer"))
	key, err := tokens.NewKey()
	expect.OK(t, err)
	write(t, pod, "corp.json", string(key.JWKS()))
	write(t, pod, "mail-secret", introspectionSecret)
	path := write(t, pod, "issuer.yaml", strings.NewReplacer(
		"token_review:", "token_review:\n      interval: 1s", "type: token,", "type: token, introspection_secret_file: mail-secret,",
		"tls: {", "# {", "/var/lib/issuer", pod, "/var/run/secrets/kubernetes.io/serviceaccount", pod,
		"https://kubernetes.default.svc/", c.url+"/", "audience: issuer}", "audience: issuer, jwks_file: corp.json}",
		"audience: issuer-admin,", "audience: issuer-admin, jwks_file: corp.json,",
	).Replace(shipped))
	addr := testenv.FreeAddr(t)
	c.env = append(c.env, "ISSUER_STORE="+getSecret("issuer-store", "url"), "ISSUER_LISTEN="+addr, "ISSUER_URL=http://"+addr)
	serving := testenv.Start(t, c.shell("exec issuer serve -c "+path), syscall.SIGTERM)
	testenv.Eventually(t, "the replica", func() error {
		conn, err := net.Dial("tcp", addr)
		if err != nil {
			return err
		}
		return conn.Close()
	})

	user, err := client.Signer{Key: key, Issuer: "https://idp.example.com", Audience: "issuer"}.Token("alice", "support")
	expect.OK(t, err)
	frontEnd, err := client.New(client.Config{URL: "http://" + addr})
	expect.OK(t, err)
	loop, err := client.New(client.Config{URL: "http://" + addr})
	expect.OK(t, err)
	sh("kubectl -n agents create serviceaccount other")
	for _, token := range []struct{ flags, reason string }{
		{"mailbot --audience issuer", ""},
		{"other --audience issuer", "policy_denied"},
		{"mailbot", "invalid_token"},
	} {
		tokenFile, calls := write(t, pod, "projected", sh("kubectl -n agents create token "+token.flags)), 0
		err := handleMessage(t.Context(), frontEnd, tokenFile, user, loop.Thumbprint(), func(turnToken secret.Value) error {
			stolen, err := frontEnd.ResumeTurn(turnToken)
			expect.OK(t, err)
			if _, err := stolen.Actions(t.Context()); client.Reason(err) != "invalid_dpop_proof" {
				t.Errorf("without the loop's key, the turn token got %v", err)
			}
			return runLoop(t.Context(), loop, turnToken, func(context.Context, *client.Lease) error { calls++; return nil })
		})
		if allowed := token.reason == ""; client.Reason(err) != token.reason || (err == nil) != allowed || (calls == 1) != allowed {
			t.Errorf("%s: %d calls, and %v", token.flags, calls, err)
		}
	}
	replica{cluster: c, process: serving, address: "http://" + addr, configPath: path, user: user}.testDeletedPods(t)
}

func TestTheGuideShowsTheCodeThatIsRun(t *testing.T) {
	for _, name := range []string{"func handleMessage", "func runLoop"} {
		if !strings.Contains(read(t, "guide_test.go"), guide.Example(t, name)) {
			t.Errorf("the guide and guide_test.go differ in %s", name)
		}
	}
}
