package testenv

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/moby/spdystream"
)

// Kubelet stands in for a node's kubelet, on its routes and with its protocols over SPDY. Every container logs numbered
// lines, runs commands on this machine in Dir, and echoes what is sent to any of its ports.
type Kubelet struct {
	Dir    string
	server *httptest.Server
	open   atomic.Int32
}

// Open counts the logs, commands and forwards that are being served.
func (k *Kubelet) Open() int { return int(k.open.Load()) }

func startKubelet(t testing.TB) *Kubelet {
	k, routes := &Kubelet{Dir: t.TempDir()}, http.NewServeMux()
	routes.HandleFunc("/containerLogs/{namespace}/{pod}/{container}", logs)
	routes.HandleFunc("/exec/{namespace}/{pod}/{container}", k.exec)
	routes.HandleFunc("/portForward/{namespace}/{pod}", portForward)
	k.server = httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		k.open.Add(1)
		defer k.open.Add(-1)
		routes.ServeHTTP(w, r)
	}))
	t.Cleanup(k.server.Close)
	return k
}

func logs(w http.ResponseWriter, r *http.Request) {
	for n := 1; r.Context().Err() == nil; n++ {
		fmt.Fprintf(w, "line %d\n", n)
		if r.FormValue("follow") != "true" || http.NewResponseController(w).Flush() != nil {
			return
		}
		time.Sleep(50 * time.Millisecond)
	}
}

// acceptSPDY switches to one of the kubelet's protocols, and calls accept with each stream until the connection closes.
func acceptSPDY(w http.ResponseWriter, r *http.Request, protocol string, accept func(context.Context, *spdystream.Stream)) {
	if r.Header.Get("Upgrade") != "SPDY/3.1" || !slices.Contains(r.Header.Values("X-Stream-Protocol-Version"), protocol) {
		http.Error(w, "unable to upgrade: want SPDY/3.1 and "+protocol, http.StatusForbidden)
		return
	}
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer conn.Close()
	fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: SPDY/3.1\r\nX-Stream-Protocol-Version: %s\r\n\r\n", protocol)
	session, err := spdystream.NewConnection(conn, true)
	if err != nil {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	session.Serve(func(stream *spdystream.Stream) {
		if stream.SendReply(http.Header{}, false) == nil {
			go accept(ctx, stream)
		}
	})
}

// exec kills its command when the connection closes, which a real kubelet does not promise.
func (k *Kubelet) exec(w http.ResponseWriter, r *http.Request) {
	query, arrivals, wanted := r.URL.Query(), make(chan *spdystream.Stream, 8), 0
	for _, name := range []string{"input", "output", "error"} {
		if query.Get(name) == "1" {
			wanted++
		}
	}
	acceptSPDY(w, r, "v4.channel.k8s.io", func(ctx context.Context, status *spdystream.Stream) {
		if status.Headers().Get("streamType") != "error" {
			arrivals <- status
			return
		}
		cmd := exec.CommandContext(ctx, query.Get("command"), query["command"][1:]...) //nolint:gosec // The test's own command.
		cmd.Dir, cmd.Env, cmd.WaitDelay = k.Dir, []string{"PATH=/usr/bin:/bin"}, time.Second
		for range wanted {
			var stream *spdystream.Stream
			select {
			case stream = <-arrivals:
			case <-ctx.Done():
				return
			}
			defer stream.Close()
			switch stream.Headers().Get("streamType") {
			case "stdin":
				in, _ := cmd.StdinPipe() // If it fails, so does Run.
				go echo(in, stream)
			case "stdout":
				cmd.Stdout = stream
			case "stderr":
				cmd.Stderr = stream
			}
		}
		defer status.Close()
		err := cmd.Run()
		if exit, ok := errors.AsType[*exec.ExitError](err); ok {
			fmt.Fprintf(status, `{"status":"Failure","reason":"NonZeroExitCode","details":{"causes":[{"reason":"ExitCode","message":"%d"}]}}`, exit.ExitCode())
		} else if err != nil {
			fmt.Fprintf(status, `{"status":"Failure","message":%q}`, err.Error())
		} else {
			fmt.Fprint(status, `{"status":"Success"}`)
		}
	})
}

func portForward(w http.ResponseWriter, r *http.Request) {
	acceptSPDY(w, r, "portforward.k8s.io", func(_ context.Context, stream *spdystream.Stream) { echo(stream, stream) })
}

func echo(to io.WriteCloser, from io.Reader) {
	_, _ = io.Copy(to, from) // Either side may have gone.
	_ = to.Close()
}
