package kubernetes_test

import (
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

// streams is one of each kind of stream that kubectl opens, with exec and port-forward over WebSocket and over SPDY.
type streams struct {
	watch, logs     *job
	execs, forwards []*job
	forwarded       []net.Conn
}

var forwarding = regexp.MustCompile(`Forwarding from (\S+) `)

func (h *holder) openStreams() *streams {
	s := &streams{watch: h.start("kubectl get pod web --watch --show-labels"), logs: h.start("kubectl logs -f web")}
	for _, webSockets := range []string{"true", "false"} {
		s.execs = append(s.execs, h.start("KUBECTL_REMOTE_COMMAND_WEBSOCKETS="+webSockets+" kubectl exec -i web -- cat"))
		s.forwards = append(s.forwards, h.start("KUBECTL_PORT_FORWARD_WEBSOCKETS="+webSockets+" kubectl port-forward --address 127.0.0.1 web :80"))
	}
	for _, forward := range s.forwards {
		forward.await("-> 80")
		conn, err := net.Dial("tcp", forwarding.FindStringSubmatch(forward.output())[1])
		expect.OK(h.t, err)
		h.t.Cleanup(func() { _ = conn.Close() })
		s.forwarded = append(s.forwarded, conn)
	}
	s.watch.await("Running")
	return s
}

// stir puts a new word into each stream that takes one, and returns it.
func (w *world) stir(t *testing.T, s *streams) string {
	word := rand.Text()
	w.cluster.API(t, http.MethodPatch, "/api/v1/namespaces/shop/pods/web", `{"metadata": {"labels": {"word": "`+word+`"}}}`)
	for _, exec := range s.execs {
		_, _ = io.WriteString(exec.in, word+"\n") // It may have exited.
	}
	return word
}

func (w *world) expectAlive(t *testing.T, s *streams) {
	t.Helper()
	word := w.stir(t, s)
	s.watch.await(word)
	s.logs.await(fmt.Sprintf("line %d\n", strings.Count(s.logs.output(), "\n")+3))
	for i := range s.execs {
		s.execs[i].await(word)
		if !echoes(s.forwarded[i], word) {
			t.Errorf("%s forwards nothing: %s", s.forwards[i].script, s.forwards[i].output())
		}
	}
}

func (w *world) expectCut(t *testing.T, s *streams) {
	t.Helper()
	word := w.stir(t, s)
	for _, conn := range s.forwarded {
		if echoes(conn, word) {
			t.Error("a forward still works")
		}
	}
	for _, j := range append([]*job{s.watch, s.logs, s.forwards[0], s.forwards[1]}, s.execs...) {
		j.awaitExit()
		if strings.Contains(j.output(), word) {
			t.Errorf("%s went on after the end", j.script)
		}
	}
}

func (w *world) awaitOpenAtKubelet(t *testing.T, want int) {
	t.Helper()
	testenv.Eventually(t, "the kubelet's streams", func() error {
		if open := w.cluster.Kubelet.Open(); open != want {
			return fmt.Errorf("%d are open, want %d", open, want)
		}
		return nil
	})
}

func (h *holder) complete() (caveat string) {
	h.t.Helper()
	receipt, err := h.session.Complete(h.t.Context())
	if err != nil || len(receipt.Leases) != 1 || receipt.Leases[0].State != "ended" {
		h.t.Fatal(receipt, err)
	}
	return receipt.Leases[0].Caveat
}

func (w *world) testRevocation(t *testing.T) {
	revoked, sibling := w.lease(t, "debug", nil), w.lease(t, "debug", nil)
	cut, kept := revoked.openStreams(), sibling.openStreams()
	w.expectAlive(t, cut)
	w.expectAlive(t, kept)
	w.awaitOpenAtKubelet(t, 10)
	revoked.complete()
	w.expectCut(t, cut)
	w.expectAlive(t, kept)
	w.awaitOpenAtKubelet(t, 5)

	// Nothing reads this command's output, so every buffer on the way fills up.
	stuck := w.lease(t, "debug", nil)
	stuck.start("sh -c 'kubectl exec web -- yes | sleep 600'")
	w.awaitOpenAtKubelet(t, 6)
	stuck.complete()
	w.awaitOpenAtKubelet(t, 5)
}

func (w *world) testShutdown(t *testing.T) {
	site := servertest.Start(t, w.options(t, catalogue, w.token))
	debug := w.leaseAt(t, site, "debug", nil)
	open := debug.openStreams()
	w.expectAlive(t, open)
	site.Stop()
	w.expectCut(t, open)
	site.Start(t)
	debug.sh(0, "kubectl get pods", "web")
	if caveat := debug.complete(); !strings.Contains(caveat, "a process") {
		t.Errorf("after a restart, the caveat is %q", caveat)
	}
}

func (w *world) testReplicas(t *testing.T) {
	pg := testenv.StartPostgres(t)
	opts := w.options(t, "store: "+pg.URL(pg.NewDatabase(t))+"\ndata_dir: "+t.TempDir()+"/data\n"+catalogue, w.token)
	first, second := servertest.Start(t, opts), servertest.Start(t, opts)
	debug := w.leaseAt(t, first, "debug", nil)
	debug.sh(0, "sed -i s/"+first.Addr+"/"+second.Addr+"/ kubeconfig; grep "+second.Addr+" kubeconfig")
	open := debug.openStreams()
	w.expectAlive(t, open)
	if caveat := debug.complete(); !strings.Contains(caveat, "a process") {
		t.Errorf("the caveat is %q", caveat)
	}
	w.expectCut(t, open)
}

func (w *world) testCaveats(t *testing.T) {
	for _, c := range []struct{ action, script, want string }{
		{"debug", "kubectl logs web", ""},
		{"debug", "kubectl exec web -- true", "a process that it started"},
		{"deploy", "kubectl scale deployment/web --replicas 0", ""},
		{"deploy", "kubectl set image deployment/web app=other", "a workload that it wrote"},
	} {
		h := w.lease(t, c.action, nil)
		h.sh(0, c.script)
		if caveat := h.complete(); (caveat == "") != (c.want == "") || !strings.Contains(caveat, c.want) {
			t.Errorf("after %s, the caveat is %q", c.script, caveat)
		}
	}
}
