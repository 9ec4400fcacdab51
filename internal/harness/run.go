package harness

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/internal/confine"
	"github.com/jitissuer/jit-issuer/internal/harness/broker"
	"github.com/jitissuer/jit-issuer/internal/harness/login"
	"github.com/jitissuer/jit-issuer/internal/harness/profile"
	"github.com/jitissuer/jit-issuer/internal/harness/terminal"
	"github.com/jitissuer/jit-issuer/internal/server"
)

// RunOptions describes one task of an agent.
type RunOptions struct {
	Command []string
	Confine ConfineOptions
	// Profile names the agent's profile. By default it goes by the command.
	Profile string
	// OmitCommands keeps the agent's commands out of the audit log.
	OmitCommands bool
	// Scope, if it has only entries that ask, also gets what the tool map names.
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
	// ConfigFoundHere says that nobody named Config: it lay in the working folder.
	ConfigFoundHere bool
	// Reload reads Config again.
	Reload func() (*config.Config, error)
	// Wait bounds how long an embedded issuer stays to finish revocations.
	Wait time.Duration
	// Login, if set, takes the place of Config, URL and Principal.
	Login *login.Login

	// issuer is what is known of the issuer's config, and toolsName is what messages call the tool map.
	issuer    api.Harness
	toolsName string
}

// launch is what the steps of a run build up before its agent starts.
type launch struct {
	opts *RunOptions
	// dir is the run's private temporary folder.
	dir     string
	env     environment
	policy  confine.Policy
	broker  *broker.Broker
	profile profile.Match
	cmd     *exec.Cmd
	// mcpServers are the MCP servers that the user's settings give the agent.
	mcpServers profile.Servers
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
func Run(ctx context.Context, opts RunOptions) error {
	if err := opts.Confine.check(); err != nil {
		return err
	}
	if opts.Config == nil && opts.URL == "" && opts.Login == nil {
		return errors.New("there is no issuer to use; name a config file with --config or a running issuer with --url, " +
			"or start with: issuer init; for a team's issuer: issuer login URL")
	}
	if err := opts.loadIssuerConfig(ctx); err != nil {
		return err
	}
	l := &launch{opts: &opts, env: scrubbedEnv(opts.Confine.Env), broker: opts.newBroker()}
	defer l.close()
	if err := l.applyToolMap(); err != nil {
		return err
	}
	open, err := opts.sessionOptions(ctx)
	if err != nil {
		return err
	}
	caught := catchSignals()
	confined, err := l.prepare()
	if err != nil {
		return err
	}
	return l.runInSession(ctx, open, confined, caught)
}

// applyToolMap reads the tool map, and takes from it the scope, the broker's tools and the agent's profile.
func (l *launch) applyToolMap() error {
	o := l.opts
	namedByUser := o.ToolsFile != "" || !o.ConfigFoundHere
	file, err := o.loadTools()
	if err != nil {
		return err
	}
	if err := o.completeScope(file); err != nil {
		return err
	}
	o.fitTools(file.Tools)
	l.broker.Tools = file.Tools
	if len(file.Agents) > 0 && !namedByUser {
		notice("the profiles in %s are not used, since an agent may have written it; "+
			"name the config with --config, or the map with --tools", o.ToolsFile)
		file.Agents = nil
	}
	l.profile, err = file.Agents.Find(o.Profile, o.Command)
	return err
}

// prepare builds the agent's command, variables and files, and works out how to confine it. It opens no session, so a
// failure here leaves nothing to undo at the issuer.
func (l *launch) prepare() (confinement, error) {
	dir, remove, err := makeTempDir()
	if err != nil {
		return confinement{}, err
	}
	l.dir, l.cleanups = dir, append(l.cleanups, remove)
	for _, step := range []func() error{
		l.addProfileFlags,
		l.hideIssuerFiles,
		l.setUpTools,
		l.findAgent,
		l.setUpAgent,
		l.setUpWorkspace,
		l.setUpNetwork,
		l.setUpTerminal,
		l.finishEnv,
	} {
		if err := step(); err != nil {
			return confinement{}, err
		}
	}
	confined, err := l.opts.Confine.prepare(l.policy)
	if err != nil {
		return confinement{}, err
	}
	return confined, cmp.Or(l.opts.checkPATH(confined), confined.checkServerCode(l.opts.Config))
}

// runInSession opens the session, starts the broker, runs the agent, and completes the session.
func (l *launch) runInSession(
	ctx context.Context, open client.SessionOptions, confined confinement, caught caughtSignals,
) (err error) {
	conn, err := connect(ctx, *l.opts, l.broker.OnApproval)
	if err != nil {
		return err
	}
	defer conn.close()

	stopBroker := func() {}
	defer func() {
		// Stop first, so that nothing that the agent left running can renew the session.
		stopBroker()
		if session := l.broker.Session(); session != nil {
			// If the agent failed, its status is reported rather than a failure to complete.
			err = cmp.Or(err, conn.complete(ctx, session, caught, l.opts.Wait))
		}
	}()
	err = caught.interruptible(ctx, func(ctx context.Context) error {
		session, err := l.opts.openSession(ctx, conn, l.broker, open)
		if err != nil {
			return err
		}
		stop, err := l.broker.Start(ctx, session, l.env[BrokerVar])
		if err != nil {
			return err
		}
		stopBroker = stop
		return l.addMCPServer(ctx)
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
	hide, certificates := server.ConfigFiles(o.Config)
	l.policy.Hide = append(hide, o.ToolsFile, o.Principal.TokenFile, o.Agent.TokenFile,
		os.Getenv(turnFileVar), os.Getenv(keyFileVar))
	l.env[GapsVar] = strings.Join(o.Confine.AcceptGaps, ",")
	if o.Confine.Off {
		l.env[hiddenVar] = o.Confine.listHidden(l.policy.Hide)
	}
	if o.mayEmbed() {
		l.policy.Protect = append(certificates,
			os.Getenv("SSL_CERT_FILE"), os.Getenv("SSL_CERT_DIR"), os.Getenv("AWS_CA_BUNDLE"))
	}
	return nil
}
