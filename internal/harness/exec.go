package harness

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/confine"
	"github.com/jitissuer/jit-issuer/internal/harness/broker"
	"github.com/jitissuer/jit-issuer/internal/harness/login"
	"github.com/jitissuer/jit-issuer/internal/harness/signing"
	"github.com/jitissuer/jit-issuer/internal/server"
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
	if err != nil {
		return err
	}
	if err := confined.checkServerCode(opts.Config); err != nil {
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
			if lease, err = proxy.ForTool(lease); err != nil {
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
