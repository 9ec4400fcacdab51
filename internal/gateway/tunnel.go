package gateway

import (
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/jitissuer/jit-issuer/internal/gateway/protocol"
	"github.com/jitissuer/jit-issuer/internal/refusal"
)

// halfCloseWait is how long one side of a tunnel has to finish after the other has. Closing a connection with unread
// bytes resets it, which can cost its peer the last of what was sent.
const halfCloseWait = 5 * time.Second

// Upgrade implements protocol.Core.
func (c *call) Upgrade(out protocol.Request) (*http.Response, error) {
	if c.Request.ProtoMajor != 1 {
		return nil, refusal.New(refusal.InvalidRequest, "Only HTTP/1.1 can switch protocols.")
	}
	out.Header.Set("Connection", "Upgrade")
	reply, err := c.roundTrip(onlyHTTP1(c.backend.transport), out)
	if err != nil || reply.StatusCode == http.StatusSwitchingProtocols {
		return reply, err
	}
	return withPlainBody(reply)
}

// onlyHTTP1 returns a transport like shared, for one request. net/http avoids HTTP/2 by itself only for WebSocket.
func onlyHTTP1(shared *http.Transport) *http.Transport {
	single := shared.Clone()
	single.Protocols = new(http.Protocols)
	single.Protocols.SetHTTP1(true)
	single.TLSNextProto, single.TLSClientConfig.NextProtos, single.DisableKeepAlives = nil, nil, true
	return single
}

// Tunnel implements protocol.Core. It returns only when nothing is being copied, so the request keeps its slot and its
// serving lock for as long as the tunnel is open.
func (c *call) Tunnel(reply *http.Response, adjust func(to, from http.Header)) error {
	upstream, switched := reply.Body.(io.ReadWriteCloser)
	asked := reply.Request.Header.Get("Upgrade")
	if !switched || !strings.EqualFold(reply.Header.Get("Upgrade"), asked) {
		return refusal.New(protocol.UpstreamFailed, "The upstream switched to another protocol than the one that was asked for.")
	}
	c.backend.redactor(c.sent).maskHeader(reply.Header)
	header := http.Header{"Connection": {"Upgrade"}, "Upgrade": {asked}}
	if adjust != nil {
		adjust(header, reply.Header)
	}
	agent, buffered, err := http.NewResponseController(c.Writer).Hijack()
	if err != nil {
		return err
	}
	_ = agent.SetDeadline(time.Time{}) // The lease bounds the tunnel. If this fails, so does the copy.
	closeBoth := func() { _, _ = agent.Close(), upstream.Close() }
	defer closeBoth()
	defer whenDone(c.lock.ctx, closeBoth)()

	var head strings.Builder
	head.WriteString("HTTP/1.1 101 Switching Protocols\r\n")
	_ = header.Write(&head) // Writing to a strings.Builder cannot fail.
	head.WriteString("\r\n")
	early := io.LimitReader(buffered, int64(buffered.Reader.Buffered()))

	finished := make(chan struct{}, 2)
	var copies sync.WaitGroup
	copies.Go(func() { c.copyOneWay(agent, io.MultiReader(strings.NewReader(head.String()), upstream), finished) })
	copies.Go(func() { c.copyOneWay(upstream, io.MultiReader(early, agent), finished) })
	<-finished
	defer time.AfterFunc(halfCloseWait, closeBoth).Stop()
	copies.Wait()
	return nil
}

// copyOneWay copies one way, and then tells the receiver that no more will come.
func (c *call) copyOneWay(to io.WriteCloser, from io.Reader, finished chan<- struct{}) {
	_, _ = io.Copy(lockedWriter{to, c.lock}, from) // An error ends the tunnel just as EOF does.
	finished <- struct{}{}
	if half, ok := to.(interface{ CloseWrite() error }); !ok || half.CloseWrite() != nil {
		_ = to.Close()
	}
}

// lockedWriter writes only while a serving lock is valid.
type lockedWriter struct {
	to   io.Writer
	lock *servingLock
}

func (w lockedWriter) Write(p []byte) (int, error) {
	if !w.lock.valid() {
		return 0, errLockLost
	}
	return w.to.Write(p)
}
