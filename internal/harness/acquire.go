package harness

import (
	"context"
	"fmt"
	"os"
	"sync"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/harness/broker"
	"github.com/jitissuer/jit-issuer/internal/harness/login"
	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/tokens"
)

// The variables that tell exec where and how to ask for leases.
const (
	// BrokerVar names the folder of the run that this process is inside.
	BrokerVar = "ISSUER_BROKER"
	// URLVar is the issuer's URL.
	URLVar      = "ISSUER_URL"
	turnFileVar = "ISSUER_TURN_TOKEN_FILE"
	keyFileVar  = "ISSUER_KEY_FILE"
)

// execAgent is the agent's name for an exec that opens a session of its own.
const execAgent = "exec"

// acquireFunc gets a lease for a call, and returns it with a function that releases it.
type acquireFunc func(context.Context, broker.Call) (*client.Lease, broker.Release, error)

// acquireFunc returns the way to get leases, and what to call once they have been released.
func (o ExecOptions) acquireFunc(ctx context.Context) (_ acquireFunc, complete func(), _ error) {
	if o.Login != nil {
		return acquireFuncFromLogin(ctx, o.Login, o.Command)
	}
	acquire, err := acquireFuncFromEnv(o.AllowPlainHTTP)
	return acquire, func() {}, err
}

// acquireFuncFromEnv returns the way to get leases that the environment offers: directly from the issuer if it names a
// turn token, and otherwise from the broker of the enclosing run.
func acquireFuncFromEnv(allowPlainHTTP bool) (acquireFunc, error) {
	if os.Getenv(turnFileVar) == "" && os.Getenv(BrokerVar) != "" {
		return brokerClient().Acquire, nil
	}
	turn, _, err := turnFromEnv(allowPlainHTTP)
	if err != nil {
		return nil, err
	}
	return acquireIn(turn), nil
}

// IsOfferedTurn reports whether an enclosing run or a harness has given this process a turn to ask in. If so, exec must
// not use the person's login, since a session of its own could do more than that turn.
func IsOfferedTurn() bool {
	_, namesTurn := os.LookupEnv(turnFileVar)
	return namesTurn || os.Getenv(keyFileVar) != "" || findBroker().Dir != ""
}

// acquireFuncFromLogin returns a way to get leases in a session of the person's, which is opened at the first call and
// completed by complete.
func acquireFuncFromLogin(ctx context.Context, l *login.Login, command []string) (_ acquireFunc, complete func(), _ error) {
	c, err := newClient(client.Config{URL: l.URL, OnApproval: noticeCallWaiting})
	if err != nil {
		return nil, nil, err
	}
	opts := RunOptions{Command: command, Login: l, Agent: Identity{Subject: execAgent}}
	var session *client.Session
	var turn *client.Turn
	acquire := func(ctx context.Context, call broker.Call) (*client.Lease, broker.Release, error) {
		if turn == nil {
			open, err := opts.sessionOptions(ctx)
			if err == nil {
				session, err = c.OpenSession(ctx, open)
			}
			if err == nil {
				turn, err = session.OpenTurn(ctx, client.TurnOptions{})
			}
			if err != nil {
				return nil, nil, err
			}
		}
		return acquireIn(turn)(ctx, call)
	}
	return acquire, func() {
		if session != nil {
			_, _ = session.Complete(ctx) // Its leases have been released and reported, and it ends by itself.
		}
	}, nil
}

// acquireIn returns the way to get leases straight from the issuer, with a turn's token.
func acquireIn(turn *client.Turn) acquireFunc {
	return func(ctx context.Context, call broker.Call) (*client.Lease, broker.Release, error) {
		lease, _, err := broker.Acquire(ctx, turn, call)
		return lease, func() (string, error) {
			err := lease.Release(ctx)
			return lease.Caveat(), err
		}, err
	}
}

// turnFromEnv returns the turn whose token and key a harness has put in files, and its client's settings.
func turnFromEnv(allowPlainHTTP bool) (_ *client.Turn, cfg client.Config, _ error) {
	turnFile := os.Getenv(turnFileVar)
	if turnFile == "" || os.Getenv(URLVar) == "" {
		return nil, cfg, fmt.Errorf("there is no turn to ask in; run this under `issuer run`, or set %s, %s and %s",
			URLVar, turnFileVar, keyFileVar)
	}
	token, err := setting.File(turnFile).Secret()
	if err != nil {
		return nil, cfg, fmt.Errorf("%s: %w", turnFileVar, err)
	}
	cfg = client.Config{
		URL: os.Getenv(URLVar), Bearer: os.Getenv(keyFileVar) == "", AllowPlainHTTP: allowPlainHTTP,
		OnApproval: noticeCallWaiting,
	}
	if !cfg.Bearer {
		if cfg.Key, err = tokens.LoadKey(os.Getenv(keyFileVar)); err != nil {
			return nil, cfg, fmt.Errorf("%s: %w", keyFileVar, err)
		}
	}
	c, err := newClient(cfg)
	if err != nil {
		return nil, cfg, err
	}
	turn, err := c.ResumeTurn(token)
	if err != nil {
		return nil, cfg, fmt.Errorf("%s: %w", turnFile, err)
	}
	return turn, cfg, nil
}

// newClient is client.New, except that its refusal of plain HTTP names the flag to use, not the Go field.
func newClient(cfg client.Config) (*client.Client, error) {
	if !cfg.AllowPlainHTTP && setting.IsPlainOffLoopback(cfg.URL) {
		return nil, fmt.Errorf("%s is plain HTTP off loopback; use https, or add --allow-plain-http", cfg.URL)
	}
	return client.New(cfg)
}

// releaseAll releases leases side by side, and tells the user of each whose credential may still work.
func releaseAll(releases []broker.Release) {
	var all sync.WaitGroup
	for _, release := range releases {
		all.Go(func() {
			switch caveat, err := release(); {
			case client.Reason(err) == "still_revoking":
				notice("%v", err) // It says until when the credential may work.
			case err != nil:
				notice("a lease was not released, and ends with its turn or its TTL: %v", err)
			case caveat != "":
				notice("a lease has ended, but its credential may still work: %s", caveat)
			}
		})
	}
	all.Wait()
}
