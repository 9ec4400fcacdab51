package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/printable"
	"github.com/jitissuer/jit-issuer/internal/server"
	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/internal/sleep"
)

const (
	// handOverWait is how long a process that has the store is given to listen, or to exit.
	handOverWait = 5 * time.Second
	retryEvery   = 50 * time.Millisecond
	// servesIssuer is the annotation of a command that serves the issuer itself.
	servesIssuer = "serves-issuer"
)

// onLaptop reports whether cfg is that of an issuer which lives only while a run does: one on loopback, with a SQLite
// store that this user owns. Root would otherwise leave files in a stopped service's folder that it cannot open.
func onLaptop(cfg *config.Config) bool {
	info, err := os.Stat(server.SQLitePath(cfg))
	return isLaptopConfig(cfg) && err == nil && int(info.Sys().(*syscall.Stat_t).Uid) == os.Geteuid()
}

// isLaptopConfig reports whether cfg serves on loopback from a SQLite store, which need not exist yet.
func isLaptopConfig(cfg *config.Config) bool {
	host, _, _ := net.SplitHostPort(cfg.Listen) // The config has checked it.
	return cfg.Store == "" && setting.IsLoopback(host)
}

func nobodyListens(ctx context.Context, address string) bool {
	conn, err := (&net.Dialer{Timeout: handOverWait}).DialContext(ctx, "tcp", address)
	if err == nil {
		_ = conn.Close() // Nothing was sent.
	}
	return errors.Is(err, syscall.ECONNREFUSED)
}

// serveUnlessRunning serves a laptop's issuer until the command ends. It does so at the config's own address, as a run
// does, so that a run which starts meanwhile is served too, and then takes over.
func serveUnlessRunning(cmd *cobra.Command, cfg *config.Config) error {
	ctx := cmd.Context()
	for deadline := time.Now().Add(handOverWait); onLaptop(cfg) && nobodyListens(ctx, cfg.Listen); {
		switch err := serveUntilExit(cmd, cfg); {
		case err == nil:
			return nil
		case !errors.Is(err, server.ErrStoreInUse):
			return fmt.Errorf("no answer from the issuer at %s, and it cannot be started: %w", cfg.Listen, err)
		case time.Now().After(deadline) || sleep.For(ctx, retryEvery) != nil:
			return fmt.Errorf("no answer from the issuer at %s, though it has the store open; "+
				"if it was given --listen, set ISSUER_LISTEN to the same", cfg.Listen)
		}
	}
	return nil
}

// serveUntilExit opens the issuer, and serves it in the background until the command ends.
func serveUntilExit(cmd *cobra.Command, cfg *config.Config) error {
	// Serving would migrate an older store, which a listing must not do.
	st, err := server.ReadStore(cmd.Context(), cfg)
	if err == nil {
		err = st.Close()
	}
	if err != nil {
		return err
	}
	log := slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: slog.LevelError}))
	s, err := server.Open(cmd.Context(), cfg, server.Options{Log: log, Reload: configReloader(cmd)})
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", cfg.Listen)
	if err != nil {
		return errors.Join(err, s.Close())
	}
	ctx, stop := context.WithCancel(cmd.Context())
	served := make(chan error, 1)
	go func() { served <- errors.Join(s.Serve(ctx, listener), s.Close()) }()
	cmd.Annotations = map[string]string{servesIssuer: "true"}
	cobra.OnFinalize(func() {
		stop()
		if err := <-served; err != nil {
			cmd.PrintErrln("Warning: the embedded issuer:", printable.Line(err.Error()))
		}
	})
	return nil
}
