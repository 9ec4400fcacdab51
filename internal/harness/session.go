package harness

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/harness/broker"
	"github.com/jitissuer/jit-issuer/internal/harness/localid"
	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/secret"
	"github.com/jitissuer/jit-issuer/tokens"
)

// keepAliveEvery is well inside the default sessions.idle_timeout.
const keepAliveEvery = 10 * time.Minute

// Identity says where a principal's or an agent's JWT comes from: TokenFile if that is set, and otherwise a local key
// that signs one for Subject, Groups and Claims.
type Identity struct {
	TokenFile, Subject string
	Groups             []string
	// Claims are written NAME=VALUE.
	Claims []string
}

func (o *RunOptions) newBroker() *broker.Broker {
	b := &broker.Broker{
		KeepAlive: keepAliveEvery, AWSKeys: awsKeys, ShowLink: noticeLink,
		OmitCommands: o.OmitCommands, ServerTools: o.serverTools(),
	}
	if o.issuer.IdleTimeout > 0 {
		b.KeepAlive = min(b.KeepAlive, time.Duration(o.issuer.IdleTimeout)/3)
	}
	return b
}

// openSession opens the session with its scope, and readies b to serve and renew it.
func (o *RunOptions) openSession(
	ctx context.Context, conn *issuerConn, b *broker.Broker, open client.SessionOptions,
) (_ *client.Session, err error) {
	if len(o.Scope) > 0 {
		if open.Scope, err = typedScope(ctx, conn.client, open, o.Scope); err != nil {
			return nil, err
		}
	}
	b.Scope, b.MCP = open.Scope, conn.mcp
	b.Renew = func(ctx context.Context, ended *client.Session) (*client.Session, error) {
		return o.renewSession(ctx, conn.client, ended)
	}
	return conn.client.OpenSession(ctx, open)
}

// renewSession returns the successor of a session that timed out as idle, as it does while a laptop sleeps. It returns
// nil after any other end. The new session gains nothing: it has the old one's labels, its end, and what is left of
// its budgets.
func (o *RunOptions) renewSession(ctx context.Context, c *client.Client, ended *client.Session) (*client.Session, error) {
	status, err := ended.Status(ctx)
	left := time.Until(ended.ExpiresAt).Truncate(time.Second)
	if err != nil || status.EndReason != "idle_timeout" || left <= 0 {
		return nil, nil //nolint:nilerr // The caller reports the error that told it of the end.
	}
	open, err := o.sessionOptions(ctx)
	if err != nil {
		return nil, err
	}
	open.TTL, open.Seen, open.Scope = left, status.Seen, slices.Clone(status.Scope)
	for i, limit := range open.Scope {
		if limit.MaxCalls == nil {
			continue
		}
		// A status does not say which entry a lease was charged to, so charge every one that it may have been.
		calls := *limit.MaxCalls - status.LeasesOmitted
		for _, lease := range status.Leases {
			if lease.Action == limit.Type {
				calls--
			}
		}
		open.Scope[i].MaxCalls = new(max(calls, 0))
	}
	return c.OpenSession(ctx, open)
}

// sessionOptions returns the task and both identity tokens. The task and the agent are named after the program by
// default, and the principal after the current user. With a login, the agent needs only its name.
func (o *RunOptions) sessionOptions(ctx context.Context) (open client.SessionOptions, err error) {
	program := filepath.Base(o.Command[0])
	o.Principal.Subject = cmp.Or(o.Principal.Subject, localid.User())
	o.Agent.Subject = cmp.Or(o.Agent.Subject, program)
	open = client.SessionOptions{Task: cmp.Or(o.Task, "run "+program), TTL: o.TTL}
	if o.Login != nil {
		open.PrincipalToken, err = o.Login.Token(ctx)
	} else {
		open.PrincipalToken, err = o.Principal.token(o.Config, tokens.Principal)
	}
	switch {
	case err != nil:
	case o.Login != nil && o.Agent.TokenFile == "":
		open.AgentName = o.Agent.Subject
		if err := binding.CheckName(open.AgentName); err != nil {
			return open, fmt.Errorf("name the agent with --agent, since %w", err)
		}
	default:
		open.AgentToken, err = o.Agent.token(o.Config, tokens.Agent)
	}
	return open, err
}

func (i Identity) token(cfg *config.Config, role tokens.Role) (secret.Value, error) {
	if i.TokenFile != "" {
		return setting.File(i.TokenFile).Secret()
	}
	if cfg == nil {
		return secret.Value{}, fmt.Errorf("without a config file there are no local identities; "+
			"give --%s-token-file, or use issuer login", role)
	}
	token, err := localid.Token(cfg, role, "", i.Subject, i.Groups, i.Claims)
	if err != nil {
		return secret.Value{}, fmt.Errorf("%w; or give --%s-token-file", err, role)
	}
	return token, nil
}
