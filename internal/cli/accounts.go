package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/harness/localid"
	"github.com/jitissuer/jit-issuer/internal/printable"
	"github.com/jitissuer/jit-issuer/internal/server"
	"github.com/jitissuer/jit-issuer/internal/server/console"
	"github.com/jitissuer/jit-issuer/internal/sleep"
	"github.com/jitissuer/jit-issuer/internal/store"
	"github.com/jitissuer/jit-issuer/tokens"
)

const (
	// connectWait is the life of the link, and then the time that a person may take at the provider.
	connectWait = 20 * time.Minute
	connectPoll = 250 * time.Millisecond
	// lastPageWait lets the browser fetch the page that says how it has ended.
	lastPageWait = 2 * time.Second
)

func newAccounts() *cobra.Command {
	var subject string
	connect := &cobra.Command{
		Use:   "connect BACKEND",
		Short: "Print a one-time link at which a local principal connects their account",
		Long: `Print a one-time link at which a local principal connects their account.

The link shows that one account, and lets one browser connect or disconnect it,
once. Open it within five minutes. It is made with the issuer's keys, so run this
on the issuer's host. People of a login provider open /console/me instead.

On a laptop the command waits until that is done, and meanwhile serves the
issuer whenever no run does.`,
		Example: `  issuer accounts connect mail
  issuer accounts connect mail --principal alice`,
		Args: cobra.ExactArgs(1),
		RunE: withConfig(func(cmd *cobra.Command, args []string, cfg *config.Config) error {
			return connectAccount(cmd, cfg, cmp.Or(subject, localid.User()), args[0])
		}),
	}
	connect.Flags().StringVar(&subject, "principal", "",
		"the local principal's `name`, as for run; your user name by default")
	addJSONFlag(connect)
	cmd := commandGroup("accounts", "Connect your own account for a gateway", connect)
	addConfigFlag(cmd)
	return cmd
}

func connectAccount(cmd *cobra.Command, cfg *config.Config, subject, backend string) error {
	if err := checkTakesAccounts(cfg, backend); err != nil {
		return err
	}
	principal, err := localid.Name(cfg, tokens.Principal, subject)
	if err != nil && cfg.Login != nil {
		return fmt.Errorf("people of %s need no link; open %s/console/me and sign in there", cfg.Login.Provider, cfg.URL)
	}
	if err != nil {
		return err
	}
	if err := createLaptopStore(cmd.Context(), cfg); err != nil {
		return err
	}
	if err := serveUnlessRunning(cmd, cfg); err != nil {
		return err
	}
	keys, err := keysForLink(cfg)
	if err != nil {
		return err
	}
	now := time.Now()
	cmd.PrintErrf("This link is for the account of %s for %s.\n", printable.Line(principal), backend)
	link := console.PrincipalLink(cfg.URL, keys, principal, backend, now)
	if err := printLink(cmd, link, now); err != nil || !onLaptop(cfg) {
		return err
	}
	return awaitAccountChange(cmd, cfg, principal, backend, now)
}

func checkTakesAccounts(cfg *config.Config, backend string) error {
	switch backends := server.BackendsWithAccounts(cfg); {
	case len(backends) == 0:
		return fmt.Errorf("no backend in %s uses people's own accounts; give a gateway an account section", cfg.Path)
	case !slices.Contains(backends, backend):
		return fmt.Errorf("%q is not a backend that takes an account; name one of: %s",
			backend, strings.Join(backends, ", "))
	}
	return nil
}

// createLaptopStore makes the store and the keys as a first run would, since connecting may come before any.
func createLaptopStore(ctx context.Context, cfg *config.Config) error {
	if !isLaptopConfig(cfg) || exists(server.SQLitePath(cfg)) {
		return nil
	}
	s, err := server.Open(ctx, cfg, server.Options{Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		return err
	}
	return s.Close()
}

// awaitAccountChange keeps an issuer at the link's address until the account has been connected or disconnected, later
// than since. The run that serves now may end while the person is at the provider.
func awaitAccountChange(cmd *cobra.Command, cfg *config.Config, principal, backend string, since time.Time) (err error) {
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, connectWait)
	defer cancel()
	st, err := server.ReadStore(cmd.Context(), cfg)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, st.Close()) }()
	cmd.PrintErrln("Waiting for the browser; Ctrl-C gives up.")
	for sleep.For(ctx, connectPoll) == nil {
		if err := serveUnlessRunning(cmd, cfg); err != nil {
			return err
		}
		a, err := st.Read(cmd.Context()).PersonalAccount(principal, backend)
		if err != nil && !errors.Is(err, store.ErrNotFound) {
			return err
		}
		switch {
		case err != nil || !a.ChangedAt.After(since):
			continue
		case a.State == store.Connected:
			cmd.PrintErrf("Connected: the agents of %s can now use %s.\n", printable.Line(principal), backend)
		case a.State == store.Disconnected:
			cmd.PrintErrln(printable.Line("Disconnected. " + cmp.Or(a.Caveat, "The provider took the revocation.")))
		default:
			continue
		}
		_ = sleep.For(ctx, lastPageWait) // A signal only cuts it short.
		return nil
	}
	return errors.New("no connection or disconnection was finished meanwhile; run this again for a new link")
}
