package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/server"
)

// ballastBytes is heap that is never touched. The garbage collector runs whenever the heap has doubled, and a server's
// own is so small that a burst would start it every few hundred exchanges. Unlike a higher GOGC, a ballast costs no
// more memory as the heap grows.
const ballastBytes = 8 << 20

func newServe() *cobra.Command {
	var asJSON bool
	var drain time.Duration
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the issuer",
		Long: `Run the issuer. Flags, and variables such as ISSUER_LISTEN, override the config file.

SIGHUP, or a change to either file, reloads the config and the policy. SIGINT or
SIGTERM finishes the work in progress and exits; a second one exits at once.`,
		Example: `  issuer serve --config issuer.yaml
  issuer serve --json --log-level debug
  issuer serve --drain 5s`,
		Args: cobra.NoArgs,
		RunE: withConfig(func(cmd *cobra.Command, _ []string, cfg *config.Config) (err error) {
			log, err := newLogger(cmd.ErrOrStderr(), cfg.LogLevel, asJSON)
			if err != nil {
				return err
			}
			hangups := make(chan os.Signal, 1)
			signal.Notify(hangups, syscall.SIGHUP)
			defer signal.Stop(hangups)
			stopping, release := watchStopSignals(cmd.Context(), log)
			defer release()
			s, err := server.Open(stopping, cfg, server.Options{Log: log, Reload: configReloader(cmd)})
			if err != nil {
				return err
			}
			defer func() { err = errors.Join(err, s.Close()) }()
			listener, err := net.Listen("tcp", cfg.Listen)
			if err != nil {
				return fmt.Errorf("%w; stop what uses that address, or change listen and url in %s", err, cfg.Path)
			}
			defer runtime.KeepAlive(make([]byte, ballastBytes))
			log.Info("serving", "url", cfg.URL, "listen", listener.Addr().String())
			serving, stop := context.WithCancel(context.WithoutCancel(stopping))
			defer stop()
			context.AfterFunc(stopping, func() {
				s.Drain()
				time.AfterFunc(drain, stop)
			})
			go reloadOn(serving, hangups, s)
			return s.Serve(serving, listener)
		}),
	}
	addConfigFlag(cmd)
	addSettingFlags(cmd)
	cmd.Flags().BoolVar(&asJSON, "json", false, "write the log as JSON lines")
	cmd.Flags().DurationVar(&drain, "drain", 0, "after a signal to stop, fail /readyz and go on serving for this long")
	return cmd
}

// watchStopSignals returns a context that is cancelled by the first SIGINT or SIGTERM. A second signal exits the
// process at once, which is safe because all unfinished work is recorded in the store.
func watchStopSignals(ctx context.Context, log *slog.Logger) (_ context.Context, release func()) {
	ctx, cancel := context.WithCancel(ctx)
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		for range signals {
			if ctx.Err() != nil {
				log.Warn("exiting at once")
				os.Exit(1)
			}
			log.Info("shutting down; a second signal exits at once")
			cancel()
		}
	}()
	return ctx, func() {
		signal.Stop(signals)
		close(signals)
		cancel()
	}
}

func reloadOn(ctx context.Context, hangups <-chan os.Signal, s *server.Server) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-hangups:
			_ = s.Reload() // It logs the outcome.
		}
	}
}

func newLogger(w io.Writer, level string, asJSON bool) (*slog.Logger, error) {
	var minLevel slog.Level
	if err := minLevel.UnmarshalText([]byte(level)); err != nil {
		return nil, err
	}
	if asJSON {
		return slog.New(slog.NewJSONHandler(w, &slog.HandlerOptions{Level: minLevel})), nil
	}
	return slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{Level: minLevel})), nil
}
