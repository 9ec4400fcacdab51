package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/harness"
	"github.com/jitissuer/jit-issuer/internal/harness/localid"
	"github.com/jitissuer/jit-issuer/internal/printable"
	"github.com/jitissuer/jit-issuer/internal/server"
	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/tokens"
)

// statusDamaged is the exit status for a log that was altered. A log that could not be checked gives 1.
const statusDamaged = 2

func newAuditLog() *cobra.Command {
	return commandGroup("audit", "Verify, sign and export the audit log",
		newAuditVerify(), newAuditCheckpoint(), newAuditExport(), newAuditAccept())
}

func newAuditVerify() *cobra.Command {
	var checkpoints, jwks string
	cmd := &cobra.Command{
		Use:   "verify",
		Short: "Check that the audit log has not been altered",
		Long: "Check every record against its chain and the signed checkpoints. " +
			"The status is 0 if the log is intact, 2 if it was altered, and 1 if it could not be checked.",
		Example: "  issuer audit verify\n  issuer audit verify --checkpoint kept.jwt --jwks keys.json",
		Args:    cobra.NoArgs,
		RunE: withStore(func(cmd *cobra.Command, _ []string, cfg *config.Config, st *server.Store) error {
			keys, err := auditVerifier(cfg, jwks)
			if err != nil {
				return err
			}
			var given iter.Seq2[string, error]
			if cmd.Flags().Changed("checkpoint") {
				file, err := os.Open(filepath.Clean(checkpoints))
				if err != nil {
					return err
				}
				defer file.Close()
				given = audit.ReadCheckpoints(file)
			}
			report, err := audit.Verify(cmd.Context(), st, keys, given)
			if err != nil {
				return err
			}
			if wantsJSON(cmd) {
				err = printJSON(cmd.OutOrStdout(), report)
			} else {
				printAuditReport(cmd.OutOrStdout(), report)
			}
			if err == nil && len(report.Faults) > 0 {
				return &harness.ExitError{Status: statusDamaged, Err: errors.New("the audit log was altered")}
			}
			return err
		}),
	}
	cmd.Flags().StringVar(&checkpoints, "checkpoint", "",
		"a file of checkpoints that were kept elsewhere, or a copy of the stream")
	cmd.Flags().StringVar(&jwks, "jwks", "", "the public keys from issuer keys list --jwks, in place of the key files")
	addJSONFlag(cmd)
	return cmd
}

func auditVerifier(cfg *config.Config, jwks string) (audit.Verifier, error) {
	if jwks == "" {
		keys, err := tokens.OpenKeyring(server.KeysDir(cfg), time.Now)
		if err != nil {
			return nil, fmt.Errorf("%w; or give the public keys with --jwks", err)
		}
		return keys, nil
	}
	text, err := setting.File(jwks).Read()
	if err != nil {
		return nil, err
	}
	keys, err := audit.ParsePublicKeys(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", jwks, err)
	}
	return keys, nil
}

func printAuditReport(w io.Writer, r audit.Report) {
	for _, fault := range r.Faults {
		fmt.Fprintln(w, printable.Line(fault.Error()))
	}
	if r.MoreFaults > 0 {
		fmt.Fprintf(w, "And %d more.\n", r.MoreFaults)
	}
	if !r.ResetAt.IsZero() {
		fmt.Fprintf(w, "The store was restored, or its damage accepted, at %s.\n", timestamp(r.ResetAt))
	}
	if len(r.Faults) > 0 {
		return
	}
	fmt.Fprintf(w, "Intact: %s and %s. Not yet signed: %d.\n",
		count(int(r.Records), "record"), count(int(r.Checkpoints), "checkpoint"), r.Unsigned)
	if !r.PrunedAt.IsZero() {
		fmt.Fprintf(w, "Retention last deleted records at %s.\n", timestamp(r.PrunedAt))
	}
	if r.Given == 0 {
		fmt.Fprintln(w, "Only --checkpoint can show that the end was not cut off.")
	} else {
		fmt.Fprintf(w, "It agrees with %s from elsewhere. Too old to prove anything: %d.\n",
			count(int(r.Given), "checkpoint"), r.Outdated)
	}
}

func newAuditCheckpoint() *cobra.Command {
	return &cobra.Command{
		Use:     "checkpoint",
		Short:   "Print a signed checkpoint of the log as it is now, to keep elsewhere",
		Example: "  issuer audit checkpoint >> kept.jwt",
		Args:    cobra.NoArgs,
		RunE: withStore(func(cmd *cobra.Command, _ []string, cfg *config.Config, st *server.Store) error {
			keys, err := server.KeysOf(cmd.Context(), cfg, st)
			if err != nil {
				return err
			}
			signer := &audit.Signer{Store: st, Keys: keys}
			signer.Recall(string(cfg.Audit.CheckpointFile))
			token, err := signer.Sign(cmd.Context())
			if err != nil {
				return err
			}
			return printf(cmd, "%s\n", token)
		}),
	}
}

func newAuditAccept() *cobra.Command {
	return &cobra.Command{
		Use:   "accept REASON",
		Short: "Let signing and retention go on over damage that has been looked into",
		Long: "Record that the log's damage has been looked into, and sign the log as it is. " +
			"Verify reports the damage until retention has passed it. On SQLite, stop the server first.",
		Example: `  issuer audit accept "incident 2041: a row was edited by hand"`,
		Args:    cobra.ExactArgs(1),
		RunE: withConfig(func(cmd *cobra.Command, args []string, cfg *config.Config) error {
			if strings.TrimSpace(args[0]) == "" {
				return errors.New("the reason is empty; say why, for the audit log")
			}
			token, err := server.AcceptDamage(cmd.Context(), cfg, localid.HostAdmin(), args[0])
			if err != nil {
				return err
			}
			return printf(cmd, "%s\n", token)
		}),
	}
}

func newAuditExport() *cobra.Command {
	var follow bool
	cmd := &cobra.Command{
		Use:     "export",
		Short:   "Print the audit log as JSON lines",
		Example: "  issuer audit export > audit.jsonl\n  issuer audit export --follow",
		Args:    cobra.NoArgs,
		RunE: withStore(func(cmd *cobra.Command, _ []string, _ *config.Config, st *server.Store) error {
			ctx, out := cmd.Context(), cmd.OutOrStdout()
			if file, ok := out.(*os.File); ok && term.IsTerminal(int(file.Fd())) { //nolint:gosec // A descriptor fits an int.
				out = escapedJSONLines{out}
			}
			var position audit.Position
			if !follow {
				return audit.Export(ctx, st, out, &position)
			}
			ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
			defer stop()
			context.AfterFunc(ctx, stop) // A second signal ends a write that is blocked.
			for ctx.Err() == nil {
				if err := audit.Export(ctx, st, out, &position); err != nil && ctx.Err() == nil {
					return err
				}
				time.Sleep(250 * time.Millisecond)
			}
			return nil
		}),
	}
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on printing new records until interrupted")
	return cmd
}

// escapedJSONLines escapes the characters in JSON that a terminal would hide or act on. Never use it for an export to a
// file or a pipe: it changes the bytes that the audit log's hashes cover.
type escapedJSONLines struct{ io.Writer }

func (w escapedJSONLines) Write(lines []byte) (int, error) {
	_, err := io.WriteString(w.Writer, printable.JSON(string(lines)))
	return len(lines), err
}
