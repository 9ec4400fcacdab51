package cli

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/spf13/cobra"

	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/cli/trace"
	"github.com/jitissuer/jit-issuer/internal/printable"
	"github.com/jitissuer/jit-issuer/internal/server"
)

func newTrace() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "trace TEXT",
		Short: "Find the person, agent, task and action behind a line of a backend's log",
		Long: `TEXT is a CloudTrail event, a PostgreSQL log line, a GitHub hashed_token, a token's SHA-256, or a lease or session id.
With - it is read from standard input, which is the way to give a token itself. TEXT is never printed.`,
		Example: "  issuer trace - < cloudtrail-event.json\n  grep 'DROP TABLE' postgresql.log | issuer trace -",
		Args:    cobra.MinimumNArgs(1),
		RunE: withStore(func(cmd *cobra.Command, args []string, _ *config.Config, st *server.Store) error {
			text := strings.Join(args, " ")
			if text == "-" {
				data, err := io.ReadAll(io.LimitReader(cmd.InOrStdin(), trace.MaxBytes+1))
				if err != nil {
					return err
				}
				text = string(data)
			}
			results, err := trace.Find(cmd.Context(), st, driversOf(cmd), text)
			if err != nil {
				return err
			}
			if wantsJSON(cmd) {
				return printJSON(cmd.OutOrStdout(), results)
			}
			for i, result := range results {
				if i > 0 {
					fmt.Fprintln(cmd.OutOrStdout())
				}
				printTraceResult(cmd.OutOrStdout(), result)
			}
			return nil
		}),
	}
	// The usual error would quote a pasted secret that starts with a dash.
	cmd.SetFlagErrorFunc(func(*cobra.Command, error) error {
		return errors.New("trace takes only --config FILE and --json; put -- before a text that starts with a dash")
	})
	addJSONFlag(cmd)
	return cmd
}

func printTraceResult(w io.Writer, s trace.Result) {
	var args []byte
	if len(s.Args) > 0 {
		args, _ = json.Marshal(s.Args, json.Deterministic(true)) // They were read from JSON.
	}
	var turn string
	if s.Turn > 0 {
		turn = fmt.Sprint(s.Turn)
	}
	for _, line := range [][2]string{
		{"Person", s.Principal}, {"Agent", s.Agent}, {"Under", strings.Join(s.Parents, ", ")}, {"Task", s.Task},
		{"Session", s.Session}, {"Turn", turn}, {"Ref", s.Ref},
		{"Lease", s.Lease}, {"Action", s.Action}, {"Arguments", string(args)}, {"Rules", strings.Join(s.Rules, ", ")},
		{"Backend", s.Backend}, {"Grant", string(s.Grant)}, {"Credential", s.Credential},
		{"Started", timestamp(s.StartedAt)}, {"State", s.State}, {"Ended", timestamp(s.EndedAt)}, {"Why", s.Reason},
		{"How", s.How}, {"Detail", s.Detail},
	} {
		if line[1] != "" {
			fmt.Fprintf(w, "%-11s %s\n", line[0], printable.Line(line[1]))
		}
	}
}
