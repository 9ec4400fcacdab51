// Package broker keeps a session's key and tokens away from an agent, and answers its tools on a unix socket.
//
// Whoever can use the socket can ask for any action in the scope, and can say anything about turns and commands. So
// the scope and the person's answers are the boundary, and what the agent reports can only end things.
package broker

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/harness/bridge"
	"github.com/jitissuer/jit-issuer/internal/harness/signing"
	"github.com/jitissuer/jit-issuer/internal/harness/terminal"
	"github.com/jitissuer/jit-issuer/internal/harness/toolmap"
)

const (
	maxRequestBytes = 128 << 10
	// maxMCPBytes bounds the params of an MCP request. It is above what the issuer takes.
	maxMCPBytes    = 4 << 20
	maxConnections = 256
	requestTimeout = 10 * time.Second
	acceptPause    = 50 * time.Millisecond
)

// Broker serves one session. Only the exported fields are the caller's to set.
type Broker struct {
	Tools toolmap.Map
	// Scope is the session's.
	Scope client.Limits
	// MCP is where tool calls go, and ServerTools are the actions that are of no use but as such.
	MCP         bridge.Endpoint
	ServerTools []string
	// OmitCommands keeps the agent's commands from the issuer.
	OmitCommands bool
	// KeepAlive, if set, is how often the issuer is told that the session is not idle.
	KeepAlive time.Duration
	// AWSKeys, if set, turns the aws tool's lease into the one line that AWSCacheScript prints.
	AWSKeys func(*client.Lease) (string, error)
	// OnLease, if set, sees each lease before its tool does.
	OnLease func(*client.Lease)
	// Ask, if set, puts a question to the person. Without it, a call that needs their yes is refused.
	Ask func(context.Context, terminal.Question) (terminal.Answer, error)
	// ShowLink, if set, tells the person where to connect an account. It must not block. It gets each link once.
	ShowLink func(link string)
	// Renew, if set, is given a session that has ended. It returns the one to go on with, or nil if the end stands.
	Renew func(context.Context, *client.Session) (*client.Session, error)

	// folder is opened before the agent starts, so that no link of the agent's can lead a write out of it.
	folder   *os.Root
	password string
	// proxy signs for the leases that need the session's key.
	proxy signing.Proxy
	// serving ends when the broker stops, which then waits for work.
	serving context.Context
	work    sync.WaitGroup

	// mu guards the next fields and the turn's, and is held while a turn is opened or ended.
	mu      sync.Mutex
	session *client.Session
	// turn is nil between turns.
	turn *turn
	// ref is the id of the latest prompt.
	ref string

	toolCalls toolCalls
	// waiting is the set of calls in progress. Its keys are *waiter values.
	waiting sync.Map
	// watchers is the set of channels that are told of each new turn.
	watchers sync.Map
	// shownLinks is the set of links that ShowLink has had.
	shownLinks sync.Map
}

// Session returns the session that the broker serves, or last served.
func (b *Broker) Session() *client.Session {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.session
}

// Open opens the session's first turn, and keeps the session alive until stop is called. It listens nowhere.
func (b *Broker) Open(ctx context.Context, session *client.Session) (stop func(), err error) {
	b.session = session
	if err := b.openTurn(ctx); err != nil {
		return nil, err
	}
	var cancel func()
	b.serving, cancel = context.WithCancel(context.WithoutCancel(ctx))
	b.work.Go(b.keepAlive)
	return func() {
		cancel()
		b.work.Wait()
		b.proxy.Close()
	}, nil
}

// Start is Open for a broker that also listens in dir, a private folder.
func (b *Broker) Start(ctx context.Context, session *client.Session, dir string) (stop func(), err error) {
	b.session, b.password = session, rand.Text()
	if b.folder, err = os.OpenRoot(dir); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			_ = b.folder.Close() // It is only a handle.
		}
	}()
	if err := b.folder.WriteFile(passwordName, []byte(b.password), 0o600); err != nil {
		return nil, err
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: filepath.Join(dir, socketName)})
	if err != nil {
		return nil, fmt.Errorf("%w; if that path is over 100 bytes, set TMPDIR to a shorter one", err)
	}
	stopServing, err := b.Open(ctx, session)
	if err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	b.work.Go(func() { b.accept(listener) })
	return func() {
		_ = listener.Close() // Nothing was written to it.
		stopServing()
		_ = b.folder.Close() // It is only a handle.
	}, nil
}

// keepAlive makes requests that the issuer counts as activity, so that the session does not time out as idle. Between
// turns only opening a turn counts, so it opens and ends one whose intent allows nothing. Errors are ignored: the
// agent's next call will meet them too.
func (b *Broker) keepAlive() {
	for tick := time.Tick(b.KeepAlive); ; {
		select {
		case <-b.serving.Done():
			return
		case <-tick:
		}
		b.mu.Lock()
		ctx, cancel := b.requestContext()
		if b.turn != nil {
			_, _ = b.turn.Actions(ctx)
		} else if empty, err := b.session.OpenTurn(ctx, client.TurnOptions{Ref: "keep-alive", Intent: client.Limits{}}); err == nil {
			_, _ = empty.End(ctx)
		}
		cancel()
		b.mu.Unlock()
	}
}
