package harness

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/internal/harness/broker"
	"github.com/jitissuer/jit-issuer/internal/harness/login"
	"github.com/jitissuer/jit-issuer/internal/harness/toolmap"
	"github.com/jitissuer/jit-issuer/internal/server"
)

const (
	// execAgent is the agent's name for an exec that opens a session of its own.
	execAgent = "exec"
	// issuersToolMap is what messages call the tool map that comes with a login.
	issuersToolMap = "the issuer's tool map"
)

// learnOfIssuer sets o.issuer: from the issuer itself if there is a login, and otherwise from any config.
func (o *RunOptions) learnOfIssuer(ctx context.Context) (err error) {
	if o.Login == nil {
		o.issuer = server.ForHarness(o.Config)
		for name, action := range o.issuer.Actions {
			if o.URL != "" { // That issuer may have other backends than the config.
				action.GitOrigin, action.GitForge = "", ""
				o.issuer.Actions[name] = action
			}
		}
		return nil
	}
	o.URL = o.Login.URL
	if o.issuer, err = o.Login.Harness(ctx); err != nil {
		return err
	}
	return checkIssuersWord(o.issuer)
}

// checkIssuersWord refuses what no config could hold. The addresses go into git's settings.
func checkIssuersWord(issuer api.Harness) error {
	if time.Duration(issuer.IdleTimeout) < time.Second {
		return fmt.Errorf("the issuer says that sessions are idle after %v, which is too short", time.Duration(issuer.IdleTimeout))
	}
	for name, action := range issuer.Actions {
		if action.GitOrigin != "" && !gitOriginPattern.MatchString(action.GitOrigin) || action.GitForge != "" && !toolmap.IsForge(action.GitForge) {
			return fmt.Errorf("the issuer gives git, for the action %.80q, something that is not an address such as https://github.com", name)
		}
	}
	return nil
}

// addIssuersTools gives a tool map that has no tools those of the login's issuer. Profiles name paths and arguments, so
// none is ever taken from an issuer.
func (o *RunOptions) addIssuersTools(file *toolmap.File) error {
	if len(file.Tools)+len(file.Scope) > 0 || o.issuer.ToolMap == "" {
		return nil
	}
	o.toolsName = issuersToolMap
	sent, err := toolmap.Parse(issuersToolMap, []byte(o.issuer.ToolMap))
	file.Tools, file.Scope = sent.Tools, sent.Scope
	return err
}

// IsOfferedTurn reports whether a run or a harness means exec to ask in its turn. A session of its own could do more.
func IsOfferedTurn() bool {
	_, namesTurn := os.LookupEnv(turnFileVar)
	return namesTurn || os.Getenv(keyFileVar) != "" || findBroker().Dir != ""
}

// acquireFuncFromLogin returns a way to get leases in a session of the person's, which is opened at the first call and
// completed by complete.
func acquireFuncFromLogin(ctx context.Context, l *login.Login, command []string) (_ acquireFunc, complete func(), _ error) {
	c, err := newClient(client.Config{URL: l.URL, OnApproval: func(call client.Call, id string) { noticeWaiting(call.String(), id) }})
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
