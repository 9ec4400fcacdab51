package kubernetes_test

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

const catalogue = `backends:
  - {name: k8s, type: gateway, upstream: "https://k8s.example.com", ca_file: cluster-ca.pem, secret_file: cluster-token}
actions:
  - name: look
    backend: k8s
    args: [{name: ns, type: string}]
    grant: {kubernetes: [{verbs: [get, list, watch], resources: [pods, pods/log, events, configmaps], namespaces: ["{ns}"]}]}
  - name: debug
    backend: k8s
    grant:
      kubernetes:
        - {verbs: [get, list, watch], resources: [pods, pods/log], namespaces: [shop]}
        - {verbs: [create], resources: [pods/exec, pods/portforward], namespaces: [shop], names: [web]}
  - name: deploy
    backend: k8s
    grant:
      kubernetes:
        - {verbs: ["*"], groups: ["", apps], resources: [deployments, deployments/scale, configmaps, services], namespaces: [shop]}
  - name: edit
    backend: k8s
    grant: {kubernetes: [{verbs: [get, patch, update], resources: [configmaps, services], namespaces: [shop]}]}
  - name: twice
    backend: k8s
    grant: {max_uses: 2, kubernetes: [{verbs: [get], resources: [pods], namespaces: [shop]}]}
`

const deployment = `{"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "NAME"}, "spec": {"replicas": 0, "selector": {"matchLabels": {"a": "b"}},
  "template": {"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "app", "image": "app"}]}}}}`

// world is a cluster, and an issuer whose account has just what `issuer setup` gave it.
type world struct {
	*servertest.Site
	cluster *testenv.Kubernetes
	// token is that account's.
	token string
	// issuer is the binary, once a test has needed it.
	issuer string
}

// TestWithACluster shares one API server among all the tests that need one.
func TestWithACluster(t *testing.T) {
	w := &world{cluster: testenv.StartKubernetes(t)}
	w.cluster.AddNamespace(t, "shop")
	w.cluster.AddNamespace(t, "blog")
	w.cluster.API(t, http.MethodPost, "/apis/apps/v1/namespaces/shop/deployments", strings.Replace(deployment, "NAME", "web", 1))
	w.Site = servertest.New(t, w.options(t, catalogue, "not-made-yet"))
	w.cluster.API(t, http.MethodPost, "/api/v1/namespaces", `{"metadata": {"name": "issuer"}}`)
	w.applySetup(t)
	w.token = w.cluster.AccountToken(t, "issuer", "gateway-k8s")
	w.Write(t, "cluster-token", w.token)
	w.Start(t)

	for _, c := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"kubectl", w.testKubectl}, {"refusals", w.testRefusals}, {"client-go", w.testClientGo}, {"editing creates nothing", w.testEditing},
		{"what an update creates", w.testWhatAnUpdateCreates}, {"revocation", w.testRevocation}, {"shutdown", w.testShutdown},
		{"two replicas", w.testReplicas}, {"caveats", w.testCaveats}, {"the audit log", w.testAuditLog}, {"least rights", w.testLeastRights},
		{"its own secrets", w.testOwnSecrets}, {"check", w.testCheck}, {"a status creates nothing", w.testStatusCreatesNothing},
		{"admission", w.testAdmission}, {"field manager", w.testFieldManager}, {"setup keeps labels", w.testSetupKeepsLabels},
		{"RBAC", w.testAgainstRBAC}, {"the docs", w.testDocs}, {"run", w.testRun}, {"TLS", w.testTLS},
	} {
		t.Run(c.name, c.run)
	}
}

func (w *world) applySetup(t *testing.T) {
	cfg, err := w.Load()
	expect.OK(t, err)
	steps, err := cfg.Backends[0].Driver.(backends.Guide).Setup(cfg.Actions)
	expect.OK(t, err)
	w.cluster.Apply(t, steps[0].Text)
}

func (w *world) options(t testing.TB, yaml, token string) servertest.Options {
	certificate, err := os.ReadFile(w.cluster.CAFile)
	expect.OK(t, err)
	return servertest.Options{
		YAML:  strings.ReplaceAll(yaml, "https://k8s.example.com", w.cluster.URL),
		Files: map[string]string{"cluster-ca.pem": string(certificate), "cluster-token": token + "\n"},
	}
}

// holder has a lease, in a session of its own, and a shell in which kubectl uses it.
type holder struct {
	*client.Lease
	shell
	session    *client.Session
	kubeconfig string
}

func (w *world) lease(t *testing.T, action string, args client.Args) *holder {
	t.Helper()
	return w.leaseAt(t, w.Site, action, args)
}

func (w *world) leaseAt(t *testing.T, site *servertest.Site, action string, args client.Args) *holder {
	t.Helper()
	session, turn := site.Turn(t, nil)
	lease, err := turn.Acquire(t.Context(), client.Call{Action: action, Args: args})
	expect.OK(t, err)
	h := &holder{Lease: lease, session: session, shell: w.shell(t)}
	h.kubeconfig = filepath.Join(h.dir, "kubeconfig")
	expect.OK(t, os.WriteFile(h.kubeconfig, []byte(lease.Delivery.Files["KUBECONFIG"].Reveal()), 0o600))
	h.env = append(h.env, "KUBECONFIG="+h.kubeconfig)
	return h
}

// answer is a reply, with the reason if it is the gateway's refusal.
type answer struct {
	status       int
	reason, body string
	header       http.Header
}

// send sends a line such as "GET /api", with headers as names and values in turn. It reads no stream.
func send(t testing.TB, c *http.Client, base, token, line, body string, headers ...string) answer {
	t.Helper()
	method, target, _ := strings.Cut(line, " ")
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute) // A bound on a hang.
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, method, base+target, strings.NewReader(body))
	expect.OK(t, err)
	req.Header = http.Header{"Authorization": {"Bearer " + token}, "Content-Type": {"application/json"}}
	for i := 0; i+1 < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	resp, err := c.Transport.RoundTrip(req)
	expect.OK(t, err)
	defer resp.Body.Close()
	a := answer{status: resp.StatusCode, reason: resp.Header.Get("Gateway-Refusal"), header: resp.Header}
	if mayStream := resp.StatusCode == http.StatusOK && strings.Contains(target, "resourceVersion="); !mayStream {
		text, err := io.ReadAll(resp.Body)
		expect.OK(t, err)
		a.body = string(text)
	}
	return a
}

var plain = &http.Client{Transport: http.DefaultTransport}

func (h *holder) send(line, body string, headers ...string) answer {
	h.t.Helper()
	return send(h.t, plain, h.Connection["url"], h.Token.Reveal(), line, body, headers...)
}

func (a answer) is(t testing.TB, status int, reason string, phrases ...string) answer {
	t.Helper()
	if a.status != status || a.reason != reason || !containsAll(a.body, phrases) {
		t.Errorf("got %d %q %.600s, want %d %q %q", a.status, a.reason, a.body, status, reason, phrases)
	}
	return a
}

func containsAll(text string, phrases []string) bool {
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			return false
		}
	}
	return true
}

// shell runs scripts with the real kubectl on PATH, in a folder and a home of their own.
type shell struct {
	t         *testing.T
	dir, home string
	env       []string
}

func (w *world) shell(t *testing.T) shell {
	s := shell{t: t, dir: t.TempDir(), home: t.TempDir()}
	s.env = []string{"PATH=" + w.cluster.Bin + ":/usr/bin:/bin", "HOME=" + s.home}
	return s
}

func (s shell) command(script string) *exec.Cmd {
	cmd := exec.Command("sh", "-ec", script) //nolint:gosec // The scripts are the tests' and the manual's.
	cmd.Dir, cmd.Env, cmd.SysProcAttr = s.dir, s.env, &syscall.SysProcAttr{Setsid: true}
	return cmd
}

// sh requires a script to end with status, having printed each of want.
func (s shell) sh(status int, script string, want ...string) string {
	s.t.Helper()
	cmd := s.command(script)
	out, _ := cmd.CombinedOutput()
	if got := cmd.ProcessState.ExitCode(); got != status || !containsAll(string(out), want) {
		s.t.Errorf("%s\nwant status %d and %q, got status %d:\n%.3000s", script, status, want, got, out)
	}
	return string(out)
}

// job is a command that runs beside the test.
type job struct {
	t      *testing.T
	script string
	in     io.WriteCloser
	exited chan struct{}
	mu     sync.Mutex
	out    bytes.Buffer
}

func (s shell) start(script string) *job {
	j, cmd := &job{t: s.t, script: script, exited: make(chan struct{})}, s.command("exec env "+script)
	var err error
	j.in, err = cmd.StdinPipe()
	expect.OK(s.t, err)
	cmd.Stdout, cmd.Stderr = j, j
	expect.OK(s.t, cmd.Start())
	go func() {
		_ = cmd.Wait() // A stream that is cut may end with any status.
		close(j.exited)
	}()
	s.t.Cleanup(func() {
		if j.runs() == nil {
			_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		}
		<-j.exited
	})
	return j
}

func (j *job) Write(p []byte) (int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.out.Write(p)
}

func (j *job) output() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.out.String()
}

func (j *job) runs() error {
	select {
	case <-j.exited:
		return errors.New(j.script + " has exited: " + j.output())
	default:
		return nil
	}
}

// await waits until the job has printed a phrase.
func (j *job) await(phrase string) {
	j.t.Helper()
	testenv.Eventually(j.t, j.script+" to print "+phrase, func() error {
		running := j.runs()
		if strings.Contains(j.output(), phrase) {
			return nil
		}
		expect.OK(j.t, running)
		return errors.New(j.output())
	})
}

func (j *job) awaitExit() {
	j.t.Helper()
	testenv.Eventually(j.t, j.script+" to exit", func() error {
		if j.runs() == nil {
			return errors.New("it runs")
		}
		return nil
	})
}

// echoes reports whether a line comes back on a connection.
func echoes(conn io.ReadWriter, line string) bool {
	_, _ = io.WriteString(conn, line+"\n") // If it fails, so does the read.
	got, _ := bufio.NewReader(conn).ReadString('\n')
	return got == line+"\n"
}
