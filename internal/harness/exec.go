// Package harness runs other programs with just-in-time credentials: one tool call ([Exec]) or a whole agent ([Run]).
// It also holds the credential helpers, shims and hooks that the agent's tools call, and its MCP server ([ServeMCP]).
//
// A program gets only the variables that are known to hold no secret, those that the user names, and its credentials.
// Unless the user turns confinement off or accepts a gap in it, the program cannot read the issuer's files or the
// user's own credentials in their usual places. Its leases are released however it ends, or else the user is told.
package harness

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/confine"
	"github.com/jitissuer/jit-issuer/internal/harness/broker"
	"github.com/jitissuer/jit-issuer/internal/harness/login"
	"github.com/jitissuer/jit-issuer/internal/harness/signing"
	"github.com/jitissuer/jit-issuer/internal/server"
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

// hiddenVar is set by a run that does not confine its agent. It lists, in JSON, the paths that an exec inside must hide.
const hiddenVar = "ISSUER_HIDDEN"

// LeaseRequest is a call to get a lease for, and says how its credential is handed to the command.
type LeaseRequest struct {
	broker.Call
	// FD, if not zero, is the descriptor from which the child reads the secret.
	FD int
}

// ExecOptions describes one tool call.
type ExecOptions struct {
	Requests []LeaseRequest
	Command  []string
	Confine  ConfineOptions
	// Ports are TCP ports that the command may connect to, besides those of the leases' backends.
	Ports []uint16
	// Config may be nil. The files that it names are hidden from the command.
	Config         *config.Config
	AllowPlainHTTP bool
	// Login, if set, opens a session for this one command.
	Login *login.Login
}

// acquireFunc gets a lease for a call, and returns it with a function that releases it.
type acquireFunc func(context.Context, broker.Call) (*client.Lease, broker.Release, error)

// Exec runs a command with a lease for each request, and releases the leases however the command ends. If any request
// is refused, the command does not start.
func Exec(ctx context.Context, opts ExecOptions) error {
	if err := cmp.Or(opts.Confine.check(), checkDescriptors(opts.Requests)); err != nil {
		return err
	}
	acquire, complete, err := opts.acquireFunc(ctx)
	if err != nil {
		return err
	}
	defer complete()
	var hiddenByRun []string
	if err := json.Unmarshal([]byte(cmp.Or(os.Getenv(hiddenVar), "[]")), &hiddenByRun); err != nil {
		return fmt.Errorf("%s is not as `issuer run` set it: %w", hiddenVar, err)
	}
	removeShimsFromPATH()
	cmd, err := findCommand(opts.Command)
	if err != nil {
		return err
	}
	caught := catchSignals()
	home, remove, err := makeTempDir()
	if err != nil {
		return err
	}
	defer remove()
	hide, _ := server.ConfigFiles(opts.Config)
	policy := confine.Policy{
		Read: []string{cmd.Path}, Write: []string{home}, LimitPorts: true,
		Hide: slices.Concat(hide, hiddenByRun, []string{os.Getenv(turnFileVar), os.Getenv(keyFileVar), brokerFolder()}),
	}
	env := scrubbedEnv(opts.Confine.Env)
	network, err := opts.Confine.openNetwork(env, &policy)
	if err != nil {
		return err
	}
	defer network.close()
	// Prepare confinement before asking for a lease, so that a failure here spends no budget.
	confined, err := opts.Confine.prepare(policy)
	if err = cmp.Or(err, confined.checkServersCode(opts.Config)); err != nil {
		return err
	}

	var deliveries []delivery
	var releases []broker.Release
	defer func() { releaseAll(releases) }()
	var proxy signing.Proxy // A broker's leases need none: it has the key, and signs for them itself.
	defer proxy.Close()
	err = caught.interruptible(ctx, func(ctx context.Context) error {
		for _, request := range opts.Requests {
			request.Command = opts.Command
			lease, release, err := acquire(ctx, request.Call)
			if err != nil {
				return err
			}
			releases = append(releases, release)
			if lease, err = proxy.Front(lease); err != nil {
				return fmt.Errorf("%s: %w", request.Action, err)
			}
			d, err := deliveryOf(lease)
			if err != nil {
				return err
			}
			deliveries = append(deliveries, d)
			network.allowBackend(d)
			d.bypassProxies(env)
		}
		return nil
	})
	if err != nil {
		return err
	}

	env["TMPDIR"] = home
	if !slices.Contains(opts.Confine.Env, "HOME") {
		env["HOME"] = home
	}
	if err := handOver(cmd, env, home, opts.Requests, deliveries); err != nil {
		return err
	}
	if confined.plan != nil {
		confined.plan.AllowPorts(slices.Concat(opts.Ports, network.ports)...)
		for _, d := range deliveries {
			confined.plan.AllowPorts(d.ports()...)
		}
	}
	if err := confined.start(cmd); err != nil {
		return err
	}
	err = caught.wait(cmd)
	if err != nil {
		confined.noticeRestrictedFolders()
		for i, d := range deliveries {
			if time.Now().After(d.expiresAt) {
				notice("the lease for %s ended while the command ran; ask for a longer one with --ttl", opts.Requests[i].Action)
			}
		}
	}
	return err
}

func checkDescriptors(requests []LeaseRequest) error {
	for i, request := range requests {
		if request.FD != 0 && slices.ContainsFunc(requests[:i], func(earlier LeaseRequest) bool { return earlier.FD == request.FD }) {
			return fmt.Errorf("two actions have --fd %d; give each a descriptor of its own", request.FD)
		}
	}
	return nil
}

// newClient is client.New, except that its refusal of plain HTTP names the flag to use, not the Go field.
func newClient(cfg client.Config) (*client.Client, error) {
	if !cfg.AllowPlainHTTP && setting.IsPlainOffLoopback(cfg.URL) {
		return nil, fmt.Errorf("%s is plain HTTP off loopback; use https, or add --allow-plain-http", cfg.URL)
	}
	return client.New(cfg)
}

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
		return nil, cfg, fmt.Errorf("there is no turn to ask in; run this under `issuer run`, or set %s, %s and %s", URLVar, turnFileVar, keyFileVar)
	}
	token, err := setting.File(turnFile).Secret()
	if err != nil {
		return nil, cfg, fmt.Errorf("%s: %w", turnFileVar, err)
	}
	cfg = client.Config{
		URL: os.Getenv(URLVar), Bearer: os.Getenv(keyFileVar) == "", AllowPlainHTTP: allowPlainHTTP,
		OnApproval: func(call client.Call, id string) { noticeWaiting(call.String(), id) },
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
