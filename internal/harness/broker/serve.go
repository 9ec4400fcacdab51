package broker

import (
	"context"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/jitissuer/jit-issuer/internal/harness/bridge"
	"github.com/jitissuer/jit-issuer/internal/harness/process"
)

func (b *Broker) accept(listener *net.UnixListener) {
	slots := make(chan struct{}, maxConnections)
	for b.serving.Err() == nil {
		conn, err := listener.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(acceptPause)
			continue
		}
		slots <- struct{}{}
		b.work.Go(func() {
			defer func() { <-slots }()
			b.serve(conn)
		})
	}
}

// caller is the far end of a connection.
type caller struct {
	request
	// pid is zero if the system does not say.
	pid int
	// gone ends when the caller hangs up or dies.
	gone context.Context
	send func(reply)
}

// serve answers the one request of a connection.
func (b *Broker) serve(conn *net.UnixConn) {
	defer conn.Close()
	defer context.AfterFunc(b.serving, func() { _ = conn.Close() })()
	c := &caller{pid: process.Peer(conn)}
	c.send = func(r reply) { _ = json.NewEncoder(conn).Encode(r) } // A caller that has gone needs no answer.
	_ = conn.SetReadDeadline(time.Now().Add(requestTimeout))
	limited := &io.LimitedReader{R: conn, N: maxRequestBytes}
	values := json.NewDecoder(limited)
	err := values.Decode(&c.request)
	if err != nil || subtle.ConstantTimeCompare([]byte(c.Password), []byte(b.password)) != 1 {
		c.send(reply{Error: fmt.Sprintf("the broker takes a request of up to %d KiB, with its password", maxRequestBytes>>10)})
		return
	}
	limited.N += maxMCPBytes
	if c.Op == opMCP && values.Decode(&c.mcp) != nil {
		c.send(reply{Error: fmt.Sprintf("the broker takes an MCP request of up to %d MiB", maxMCPBytes>>20)})
		return
	}
	_ = conn.SetReadDeadline(time.Time{})
	var hungUp func()
	c.gone, hungUp = context.WithCancel(b.serving)
	defer hungUp()
	go func() {
		_, _ = io.Copy(io.Discard, conn)
		hungUp()
	}()

	switch c.Op {
	case opAcquire, opToolLease:
		b.serveLease(c)
	case opActions:
		offers, err := b.offers(c.gone)
		r := replyOf(err)
		r.Offers = offers
		c.send(r)
	case opMCP:
		b.serveMCP(c)
	case opWatch:
		b.WatchTurns(c.gone, func() { c.send(reply{Notice: &bridge.Notice{}}) })
	case opToolCall:
		b.toolCalls.add(c.Ref, c.Text)
		c.send(reply{})
	case opPrompt:
		c.send(replyOf(b.Prompted(c.Ref)))
	case opStop, opInterrupt:
		c.send(replyOf(b.agentStopped(c.Op == opInterrupt)))
	default:
		c.send(reply{Error: fmt.Sprintf("the broker does not know %.80q; "+
			"use the same version of issuer inside and outside the run", c.Op)})
	}
}
