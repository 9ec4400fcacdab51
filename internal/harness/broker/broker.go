// Package broker keeps a session's key and tokens away from an agent, and answers
// its tools on a unix socket. Whoever can use the socket can open turns and ask
// for any action, so the session's scope is the boundary.
package broker

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/harness/terminal"
	"github.com/jitissuer/jit-issuer/internal/harness/toolmap"
)

const (
	maxRequestBytes = 128 << 10
	maxConnections  = 256
	requestTimeout  = 10 * time.Second
	acceptPause     = 50 * time.Millisecond
)

// Broker serves one session. Only the exported fields are the caller's to set.
type Broker struct {
	Tools toolmap.Map
	// KeepAlive, if set, is how often the issuer is told that the session is not idle.
	KeepAlive time.Duration
	// AWSKeys, if set, turns the aws tool's lease into the one line that AWSCacheScript prints.
	AWSKeys func(*client.Lease) (string, error)
	// OnLease, if set, sees each lease before its tool does.
	OnLease func(*client.Lease)
	// Ask, if set, puts a question to the person. Without it, a call that needs their yes is refused.
	Ask func(context.Context, terminal.Question) (terminal.Answer, error)

	// folder is opened before the agent starts, so that no link of the agent's can lead a write out of it.
	folder   *os.Root
	password string
	session  *client.Session
	// turnMu serialises opening and ending turns, and guards turnOwner and turnEnded.
	turnMu sync.Mutex
	// turn is the latest turn. It stays in place once it has ended, so that the issuer refuses the calls made in it.
	turn atomic.Pointer[sharedTurn]
	// turnOwner is the id of the conversation that opened the current turn, or "" if none did.
	turnOwner string
	turnEnded bool
	// waiting is the set of calls in progress. Its keys are *waiter values.
	waiting sync.Map
}

// waiter is a call in progress. send tells its caller that the call is waiting for an approval.
type waiter struct {
	action, callID string
	send           func(reply)
}

// OnApproval tells a call's caller that it waits for an approval. Set it as OnApproval of the session's client.
func (b *Broker) OnApproval(call client.Call, approvalID string) {
	for key := range b.waiting.Range {
		if w := key.(*waiter); w.action == call.Action && w.callID == call.ID {
			w.send(reply{Approval: approvalID})
		}
	}
}

// Start opens the session's first turn and listens in dir, a private folder, until stop is called.
func (b *Broker) Start(ctx context.Context, session *client.Session, dir string) (stop func(), err error) {
	if b.folder, err = os.OpenRoot(dir); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			_ = b.folder.Close() // It is only a handle.
		}
	}()
	b.session, b.password = session, rand.Text()
	if err := cmp.Or(b.openTurn(ctx, "", ""), os.WriteFile(filepath.Join(dir, passwordName), []byte(b.password), 0o600)); err != nil {
		return nil, err
	}
	listener, err := net.Listen("unix", filepath.Join(dir, socketName))
	if err != nil {
		return nil, fmt.Errorf("%w; if that path is over 100 bytes, set TMPDIR to a shorter one", err)
	}
	serving, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var work sync.WaitGroup
	work.Go(func() {
		for tick := time.Tick(b.KeepAlive); ; {
			select {
			case <-serving.Done():
				return
			case <-tick:
				b.keepAlive(serving)
			}
		}
	})
	slots := make(chan struct{}, maxConnections)
	work.Go(func() {
		for serving.Err() == nil {
			conn, err := listener.Accept()
			if err != nil {
				if !errors.Is(err, net.ErrClosed) {
					time.Sleep(acceptPause)
				}
				continue
			}
			slots <- struct{}{}
			work.Go(func() {
				defer func() { <-slots }()
				b.serve(serving, conn)
			})
		}
	})
	return func() {
		cancel()
		_ = listener.Close() // Nothing was written to it.
		work.Wait()
		_ = b.folder.Close() // It is only a handle.
	}, nil
}

// serve answers the one request of a connection. After opAcquire, it releases the lease when the caller hangs up.
func (b *Broker) serve(ctx context.Context, conn net.Conn) {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	send := func(r reply) { _ = json.NewEncoder(conn).Encode(r) } // A caller that has gone needs no answer.
	var req request
	_ = conn.SetReadDeadline(time.Now().Add(requestTimeout))
	err := json.NewDecoder(io.LimitReader(conn, maxRequestBytes)).Decode(&req)
	if err != nil || subtle.ConstantTimeCompare([]byte(req.Password), []byte(b.password)) != 1 {
		send(reply{Error: fmt.Sprintf("the broker takes a request of up to %d KiB, with its password", maxRequestBytes>>10)})
		return
	}
	_ = conn.SetReadDeadline(time.Time{})
	caller, hungUp := context.WithCancel(ctx)
	defer hungUp()
	go func() {
		_, _ = io.Copy(io.Discard, conn)
		hungUp()
	}()

	lease, err := b.answer(caller, req, send)
	if lease != nil && b.OnLease != nil {
		b.OnLease(lease)
	}
	send(replyOf(lease, err))
	if req.Op == opAcquire && err == nil {
		<-caller.Done()
		released := replyOf(nil, lease.Release(ctx))
		released.Caveat = lease.Caveat()
		send(released)
	}
}

func (b *Broker) answer(ctx context.Context, req request, send func(reply)) (*client.Lease, error) {
	turn := b.turn.Load()
	acquire := func(call Call) (*client.Lease, client.Call, error) {
		w := &waiter{call.Action, call.ID, send}
		b.waiting.Store(w, nil)
		defer b.waiting.Delete(w)
		return Acquire(ctx, turn.Turn, call)
	}
	switch req.Op {
	case opAcquire:
		req.Call.ID = cmp.Or(req.Call.ID, rand.Text())
		lease, _, err := acquire(req.Call)
		return lease, err
	case opSharedLease:
		entry, ok := b.Tools[req.Tool]
		if !ok {
			return nil, fmt.Errorf("the tool map has no entry for %.80q", req.Tool)
		}
		args, err := entry.For(req.Repo)
		if err != nil {
			return nil, err
		}
		lease, err := turn.leaseFor(ctx, Call{Action: entry.Action, Args: args}, acquire)
		if err == nil && req.Tool == "aws" {
			b.cacheAWSKeys(turn, lease)
		}
		return lease, err
	case opOpenTurn:
		// Go on even if the hook is killed: the issuer may open the turn anyway, and the broker must then have its
		// token.
		return nil, b.openTurn(context.WithoutCancel(ctx), req.Opener, req.Ref)
	case opEndTurn:
		return nil, b.endTurn(ctx, req.Opener)
	}
	return nil, fmt.Errorf("the broker does not know %.80q; use the same version of issuer inside and outside the run", req.Op)
}

// mayChangeTurn reports whether a conversation may open or end a turn. While a turn has an owner, only that one may:
// otherwise the hooks of an agent that another agent has started would end the outer agent's turn.
func (b *Broker) mayChangeTurn(opener string) bool { return b.turnOwner == "" || b.turnOwner == opener }

func (b *Broker) openTurn(ctx context.Context, opener, ref string) error {
	b.turnMu.Lock()
	defer b.turnMu.Unlock()
	if !b.mayChangeTurn(opener) {
		return nil
	}
	b.forgetAWSKeys()
	turn, err := b.session.OpenTurn(ctx, client.TurnOptions{Ref: ref})
	if err == nil {
		b.turn.Store(&sharedTurn{Turn: turn})
		b.turnOwner, b.turnEnded = opener, false
	}
	return err
}

func (b *Broker) endTurn(ctx context.Context, opener string) error {
	b.turnMu.Lock()
	defer b.turnMu.Unlock()
	if !b.mayChangeTurn(opener) {
		return nil
	}
	b.forgetAWSKeys()
	b.turnOwner, b.turnEnded = "", true
	_, err := b.turn.Load().End(ctx)
	return err
}

// keepAlive makes a request that the issuer counts as activity, so that the session does not time out as idle. Between
// turns only opening a turn counts, so it opens and ends one whose intent allows nothing. Errors are ignored: the
// agent's next call will meet them too.
func (b *Broker) keepAlive(ctx context.Context) {
	b.turnMu.Lock()
	defer b.turnMu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if !b.turnEnded {
		_, _ = b.turn.Load().Actions(ctx)
	} else if turn, err := b.session.OpenTurn(ctx, client.TurnOptions{Ref: "keep-alive", Intent: client.Limits{}}); err == nil {
		_, _ = turn.End(ctx)
	}
}

// PersonWrote reports that the person has sent the agent a message.
func (b *Broker) PersonWrote() {}

// PersonInterrupted reports that the person has pressed Esc or Ctrl-C for the agent.
func (b *Broker) PersonInterrupted() {}
