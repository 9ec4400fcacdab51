package main

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/server"
)

func newServe() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the issuer",
		Long:  "Run the issuer until SIGINT or SIGTERM. Flags, and variables such as ISSUER_LISTEN, override the config file.",
		Example: `  issuer serve --config issuer.yaml
  issuer serve --json --log-level debug`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			cfg, err := loadConfig(cmd)
			if err != nil {
				return err
			}
			log, err := newLogger(cmd.ErrOrStderr(), cfg.LogLevel, asJSON)
			if err != nil {
				return err
			}
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
			defer stop()
			s, err := server.Open(ctx, cfg, server.Options{Log: log, Reload: func() (*config.Config, error) { return loadConfig(cmd) }})
			if err != nil {
				return err
			}
			defer func() { err = errors.Join(err, s.Close()) }()
			listener, err := net.Listen("tcp", cfg.Listen)
			if err != nil {
				return fmt.Errorf("%w; stop what uses that address, or change listen", err)
			}
			for _, warning := range cfg.Policy.Warnings() {
				log.Warn("the policy may not do what it says", "warning", warning)
			}
			log.Info("serving", "url", cfg.URL, "listen", listener.Addr().String())
			return s.Serve(ctx, listener)
		},
	}
	addConfigFlag(cmd)
	addSettingFlags(cmd)
	cmd.Flags().BoolVar(&asJSON, "json", false, "write the log as JSON lines")
	return cmd
}

func newLogger(w io.Writer, level string, asJSON bool) (*slog.Logger, error) {
	var least slog.Level
	if err := least.UnmarshalText([]byte(level)); err != nil {
		return nil, err
	}
	if asJSON {
		return slog.New(slog.NewJSONHandler(w, &slog.HandlerOptions{Level: least})), nil
	}
	return slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{Level: least})), nil
}
