package harness

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/harness/bridge"
	"github.com/jitissuer/jit-issuer/internal/harness/broker"
	"github.com/jitissuer/jit-issuer/internal/harness/login"
)

const (
	// openTimeout is longer than a hand-over of the embedded issuer, and shorter than clients wait for a list.
	openTimeout = 15 * time.Second
	// relistEvery is how soon a client hears of a tool that an edit of the config or the policy adds or takes away.
	relistEvery = 30 * time.Second
	// mcpAgent is the agent's name by default. The name that a client gives itself is not used: it is unsigned, and
	// policy can grant rights to a name.
	mcpAgent = "mcp"
)

// ownSession is the session of an `issuer mcp` that has no harness. Until it is open, each request tries to open it, so
// the client is told what is wrong, and needs no restart once that is mended.
type ownSession struct {
	opts      RunOptions
	findLogin func() (*login.Login, error)
	// opened is closed once conn, broker and stop are set.
	opened chan struct{}
	// ended is set once the issuer has said that the session has ended for good.
	ended atomic.Bool
	// usesLogin says that the issuer is a team's, so `issuer check` is no advice for this person.
	usesLogin atomic.Bool

	// mu is held while the session is opened.
	mu sync.Mutex
	// failure is the error of the last try, or errServerEnding, after which there must be no other.
	failure error
	conn    *issuerConn
	broker  *broker.Broker
	stop    func()
}

var errServerEnding = errors.New("the MCP server is ending")

// serveOwnSession serves in a session that it completes however the client goes.
func serveOwnSession(ctx context.Context, opts RunOptions, findLogin func() (*login.Login, error), serving bridge.Options) error {
	keeperCtx, isKeeper := asKeeper(ctx)
	if !isKeeper {
		return startKeeper()
	}
	opts.Command, opts.Task = []string{mcpAgent}, cmp.Or(opts.Task, "serve an MCP client")
	s := &ownSession{opts: opts, findLogin: findLogin, opened: make(chan struct{})}
	serving.Source = s
	caught := catchSignals()
	err := caught.interruptible(keeperCtx, func(ctx context.Context) error {
		var first sync.WaitGroup
		defer first.Wait()
		first.Go(func() {
			if err := s.open(ctx); err != nil && !errors.Is(err, context.Canceled) {
				notice("%v", AsExit(err).Err)
			}
		})
		return bridge.Serve(ctx, serving)
	})
	_ = os.Stdout.Close() // Nothing more will be answered, and some clients wait for this.
	return cmp.Or(s.close(ctx, caught), err)
}

// open opens the session unless that has been done. Once begun it goes on though ctx ends: if the issuer's reply were
// lost, nobody could complete the session.
func (s *ownSession) open(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if errors.Is(s.failure, errServerEnding) || s.broker != nil {
		return s.failure
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	bounded, cancel := context.WithTimeout(context.WithoutCancel(ctx), openTimeout)
	defer cancel()
	err := s.tryOpen(bounded)
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("%w: it did not answer within %v", client.ErrUnreachable, openTimeout)
	}
	s.failure = s.withFix(err)
	return s.failure
}

func (s *ownSession) tryOpen(ctx context.Context) (err error) {
	opts := s.opts
	opts.Login, err = s.findLogin()
	if err == nil && opts.Login == nil {
		opts.Config, err = opts.Reload()
	}
	if err != nil {
		return err
	}
	s.usesLogin.Store(opts.Login != nil)
	if err := opts.loadIssuerConfig(ctx); err != nil {
		return err
	}
	file, err := opts.loadTools()
	if err != nil {
		return err
	}
	unoffered, err := opts.completeScopeWithoutAsking(file.Tools)
	if err != nil {
		return err
	}
	open, err := opts.sessionOptions(ctx)
	if err != nil {
		return err
	}
	conn, err := connect(ctx, opts, nil)
	if err != nil {
		return err
	}
	b := opts.newBroker()
	session, err := opts.openSession(ctx, conn, b, open)
	if err != nil {
		conn.close()
		return err
	}
	if s.stop, err = b.Open(ctx, session); err != nil {
		_, _ = session.Complete(ctx) // It holds no lease, and ends by itself.
		conn.close()
		return err
	}
	for _, action := range unoffered {
		notice("%s is not offered, since %s asks about it and there is no terminal; take that `ask` out, %s",
			action, opts.toolsName, approvalAdvice)
	}
	s.conn, s.broker = conn, b
	close(s.opened)
	return nil
}

// withFix adds what the person can do about an error.
func (s *ownSession) withFix(err error) error {
	switch {
	case errors.Is(err, client.ErrUnreachable) && s.opts.URL != "":
		return fmt.Errorf("%w; check --url or %s, and that the issuer is running", err, URLVar)
	case errors.Is(err, client.ErrUnreachable) && !s.usesLogin.Load():
		return fmt.Errorf("%w; if that lasts, see what is wrong with: issuer check", err)
	case client.Reason(err) == "session_ended":
		s.ended.Store(true)
		//nolint:staticcheck // The issuer's message is a whole sentence.
		return fmt.Errorf("%w The person can start another by restarting this MCP server.", err)
	}
	return err
}

// close completes the session. If there never was one, it returns the status of the last try.
func (s *ownSession) close(ctx context.Context, caught caughtSignals) error {
	s.mu.Lock()
	failure := s.failure
	s.failure = errServerEnding
	s.mu.Unlock()
	if s.broker == nil {
		if failure == nil {
			return nil
		}
		return &ExitError{Status: AsExit(failure).Status} // It has been reported.
	}
	defer s.conn.close()
	s.stop()
	return s.conn.complete(ctx, s.broker.Session(), caught, s.opts.Wait)
}

func (s *ownSession) SendMCP(ctx context.Context, req bridge.Request, notify func(bridge.Notice)) (json.RawMessage, error) {
	if err := cmp.Or(s.open(ctx), ctx.Err()); err != nil {
		return nil, err
	}
	if ref := promptIDOf(req); ref != "" {
		_ = s.broker.Prompted(ref) // The call meets the same error.
	}
	result, err := s.broker.SendMCP(ctx, req, notify)
	return result, s.withFix(err)
}

// promptIDOf returns the id that Codex or VS Code has for the prompt behind a call, or "". Like a hook's, it is
// unsigned: a new one ends the turn, and renews no budget and sheds no label.
func promptIDOf(req bridge.Request) string {
	var params struct {
		Meta struct {
			Codex struct {
				TurnID string `json:"turn_id"`
			} `json:"x-codex-turn-metadata"`
			VSCode string `json:"vscode.requestId"`
		} `json:"_meta"`
	}
	_ = json.Unmarshal(req.Params, &params) // What has another form names no turn.
	return refOf(cmp.Or(params.Meta.Codex.TurnID, params.Meta.VSCode))
}

func (s *ownSession) WatchTurns(ctx context.Context, changed func()) {
	select {
	case <-ctx.Done():
		return
	case <-s.opened:
	}
	go s.broker.WatchTurns(ctx, changed)
	for tick := time.Tick(relistEvery); !s.ended.Load(); changed() {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
	}
}
