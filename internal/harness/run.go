package harness

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/harness/broker"
	"github.com/jitissuer/jit-issuer/internal/harness/confine"
	"github.com/jitissuer/jit-issuer/internal/harness/localid"
	"github.com/jitissuer/jit-issuer/internal/harness/terminal"
	"github.com/jitissuer/jit-issuer/internal/harness/toolmap"
	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/secret"
	"github.com/jitissuer/jit-issuer/tokens"
)

// keepAliveEvery is well inside the default sessions.idle_timeout.
const keepAliveEvery = 10 * time.Minute

// ScopeEntry is one action of a session's scope, with its argument values still as the command line's text.
type ScopeEntry struct {
	broker.Call
	MaxCalls *int
	// Ask allows a call only after the person's yes.
	Ask bool
}

// Identity says where a principal's or an agent's JWT comes from: TokenFile if that is set, and otherwise a local key
// that signs one for Subject, Groups and Claims.
type Identity struct {
	TokenFile, Subject string
	Groups             []string
	// Claims are written NAME=VALUE.
	Claims []string
}

// RunOptions describes one task of an agent.
type RunOptions struct {
	Command []string
	Confine ConfineOptions
	// Scope is by default what the tool map names.
	Scope            []ScopeEntry
	Task             string
	TTL              time.Duration
	Principal, Agent Identity
	// ToolsFile is by default the one beside the config file, if there is one.
	ToolsFile string
	// URL names a running issuer. Without it, Config's is used, and embedded if need be.
	URL            string
	Config         *config.Config
	AllowPlainHTTP bool
	// Reload reads Config again.
	Reload func() (*config.Config, error)
	// Wait bounds how long an embedded issuer stays to finish revocations.
	Wait time.Duration
}

// launch is what the steps of a run build up before its agent starts.
type launch struct {
	opts *RunOptions
	// dir is the run's private temporary folder.
	dir    string
	env    environment
	policy confine.Policy
	broker *broker.Broker
	cmd    *exec.Cmd
	// relay is nil unless the person can be asked.
	relay *terminal.Relay
	// cleanups run in reverse order once the session is over.
	cleanups []func()
}

func (l *launch) close() {
	for _, cleanup := range slices.Backward(l.cleanups) {
		cleanup()
	}
}

// Run runs an agent in a session of its own, and completes that however the agent ends.
func Run(ctx context.Context, opts RunOptions) (err error) {
	if err := opts.Confine.check(); err != nil {
		return err
	}
	if opts.Config == nil && opts.URL == "" {
		return errors.New("there is no issuer to use; " +
			"name a config file with --config or a running issuer with --url, or start with: issuer init")
	}
	b := &broker.Broker{KeepAlive: keepAliveEvery, AWSKeys: awsKeys}
	if opts.Config != nil {
		b.KeepAlive = min(b.KeepAlive, opts.Config.Sessions.IdleTimeout/3)
	}
	if b.Tools, err = opts.loadTools(); err != nil {
		return err
	}
	open, err := opts.sessionOptions()
	if err != nil {
		return err
	}
	caught := catchSignals()
	dir, remove, err := makeTempDir()
	if err != nil {
		return err
	}
	l := &launch{opts: &opts, dir: dir, env: scrubbedEnv(opts.Confine.Env), broker: b, cleanups: []func(){remove}}
	defer l.close()
	for _, step := range []func() error{l.hideIssuerFiles, l.setUpTools, l.findAgent, l.setUpWorkspace, l.setUpNetwork, l.setUpTerminal} {
		if err := step(); err != nil {
			return err
		}
	}
	l.cmd.Env = l.env.list()
	confined, err := opts.Confine.prepare(l.policy)
	if err != nil {
		return err
	}
	if err := opts.checkPATH(confined); err != nil {
		return err
	}
	conn, err := connect(ctx, opts, b.OnApproval)
	if err != nil {
		return err
	}
	defer conn.close()

	var session *client.Session
	stopBroker := func() {}
	defer func() {
		if session != nil {
			// If the agent failed, its status is reported rather than a failure to complete.
			err = cmp.Or(err, conn.complete(ctx, session, caught, opts.Wait))
		}
		stopBroker()
	}()
	err = caught.interruptible(ctx, func(ctx context.Context) (err error) {
		if open.Scope, err = typedScope(ctx, conn.client, open, opts.Scope); err != nil {
			return err
		}
		if session, err = conn.client.OpenSession(ctx, open); err != nil {
			return err
		}
		stop, err := b.Start(ctx, session, l.env[BrokerVar])
		if err == nil {
			stopBroker = stop
		}
		return err
	})
	if err != nil {
		return err
	}
	confined.noticeRestrictedFolders()
	err = l.runAgent(confined, caught, conn)
	l.explainFailure(err)
	return err
}

// hideIssuerFiles keeps the issuer's files and the run's identities from the agent, and from any exec inside the run.
func (l *launch) hideIssuerFiles() error {
	o := l.opts
	hide, certificates := configFiles(o.Config)
	l.policy.Hide = append(hide, o.ToolsFile, o.Principal.TokenFile, o.Agent.TokenFile, os.Getenv(turnFileVar), os.Getenv(keyFileVar))
	l.env[GapsVar] = strings.Join(o.Confine.AcceptGaps, ",")
	if o.Confine.Off {
		l.env[hiddenVar] = o.Confine.listHidden(l.policy.Hide)
	}
	if o.mayEmbed() {
		l.policy.Protect = append(certificates, os.Getenv("SSL_CERT_FILE"), os.Getenv("SSL_CERT_DIR"), os.Getenv("AWS_CA_BUNDLE"))
	}
	return nil
}

func (l *launch) findAgent() (err error) {
	// If the agent is itself a tool with a shim, name the shim by its path: their folder is not on this process's PATH.
	args := slices.Clone(l.opts.Command)
	if _, mapped := l.broker.Tools[args[0]]; mapped && args[0] != "git" || args[0] == "issuer" {
		args[0] = filepath.Join(l.dir, shimDir, args[0])
	}
	if l.cmd, err = findCommand(args); err == nil {
		l.policy.Read = append(l.policy.Read, l.cmd.Path)
	}
	return err
}

// mayAsk reports whether some call of the session needs the person's yes.
func (o *RunOptions) mayAsk() bool {
	return slices.ContainsFunc(o.Scope, func(entry ScopeEntry) bool { return entry.Ask })
}

// loadTools reads the tool map, if there is one. If no scope was given, it sets the scope to the map's actions.
func (o *RunOptions) loadTools() (toolmap.Map, error) {
	optional := o.ToolsFile == ""
	if optional && o.Config != nil {
		o.ToolsFile = filepath.Join(filepath.Dir(o.Config.Path), toolmap.FileName)
	}
	var tools toolmap.Map
	if _, err := os.Stat(o.ToolsFile); !optional || !errors.Is(err, fs.ErrNotExist) {
		if tools, err = toolmap.Load(o.ToolsFile); err != nil {
			return nil, err
		}
	}
	if len(o.Scope) > 0 {
		return tools, nil
	}
	for _, tool := range slices.Sorted(maps.Keys(tools)) {
		o.Scope = append(o.Scope, ScopeEntry{Call: broker.Call{Action: tools[tool].Action, Args: tools[tool].Fixed()}})
	}
	if len(o.Scope) == 0 {
		return nil, errors.New("say what the agent may ask for, with --scope ACTION or a tool map")
	}
	return tools, nil
}

// sessionOptions returns the task and both identity tokens. The task and the agent are named after the program by
// default, and the principal after the current user.
func (o *RunOptions) sessionOptions() (open client.SessionOptions, err error) {
	program := filepath.Base(o.Command[0])
	o.Principal.Subject = cmp.Or(o.Principal.Subject, localid.User())
	o.Agent.Subject = cmp.Or(o.Agent.Subject, program)
	open = client.SessionOptions{Task: cmp.Or(o.Task, "run "+program), TTL: o.TTL}
	open.PrincipalToken, err = o.Principal.token(o.Config, tokens.Principal)
	if err == nil {
		open.AgentToken, err = o.Agent.token(o.Config, tokens.Agent)
	}
	return open, err
}

func (i Identity) token(cfg *config.Config, role tokens.Role) (secret.Value, error) {
	if i.TokenFile != "" {
		return setting.File(i.TokenFile).Secret()
	}
	if cfg == nil {
		return secret.Value{}, fmt.Errorf("without a config file there are no local identities; give --%s-token-file", role)
	}
	token, err := localid.Token(cfg, role, "", i.Subject, i.Groups, i.Claims)
	if err != nil {
		return secret.Value{}, fmt.Errorf("%w; or give --%s-token-file", err, role)
	}
	return token, nil
}

// typedScope converts the scope's values from text to the types that their actions declare. Only a turn can list those
// types, so if a value could be a number or a boolean, it opens a short extra session, which asks for no lease.
func typedScope(ctx context.Context, c *client.Client, open client.SessionOptions, scope []ScopeEntry) (client.Limits, error) {
	var actions []client.Action
	if slices.ContainsFunc(scope, ScopeEntry.Ambiguous) {
		open.Task, open.TTL = "read the types of a scope", time.Minute
		session, err := c.OpenSession(ctx, open)
		if err != nil {
			return nil, err
		}
		defer session.Complete(ctx) //nolint:errcheck // It holds no lease, and ends by itself.
		turn, err := session.OpenTurn(ctx, client.TurnOptions{})
		if err == nil {
			actions, err = turn.Actions(ctx)
		}
		if err != nil {
			return nil, err
		}
	}
	limits := make(client.Limits, len(scope))
	for i, limit := range scope {
		limits[i].Type, limits[i].Args, limits[i].MaxCalls = limit.Action, limit.Typed(actions).Args, limit.MaxCalls
	}
	return limits, nil
}
