package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/internal/cli/policytool"
	"github.com/jitissuer/jit-issuer/internal/harness"
	"github.com/jitissuer/jit-issuer/internal/printable"
	"github.com/jitissuer/jit-issuer/internal/server"
	"github.com/jitissuer/jit-issuer/internal/store"
)

const replayCaveat = `Each call was judged alone, with the groups and labels on record. A replay cannot know what
agents would have done after another answer, nor show changes to TTLs, grants, labels or conflicts.
`

func newPolicyReplay() *cobra.Command {
	var since, address string
	cmd := &cobra.Command{
		Use:   "replay [FILE]",
		Short: "List the past decisions that a new policy would change",
		Long: `Run the audit log through a policy, and list each call that it would decide otherwise.
The log is the config's store, or an issuer's at --url, or a FILE from issuer audit export (- for stdin).
The status is 0 if nothing would change, 2 if something would, and 1 if the log could not be read whole.

` + replayCaveat,
		Example: "  issuer policy replay --policy new.cedar --since 168h\n" +
			"  issuer policy replay --policy new.cedar audit.jsonl --json",
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			out, asJSON := cmd.OutOrStdout(), wantsJSON(cmd)
			replay := &policytool.Replay{Report: func(c policytool.Change) error { return printChange(out, c, asJSON) }}
			now := time.Now()
			replay.Since, err = api.ParseTimeOrAgo(since, now)
			// A duration of zero or less would replay nothing, and so report that nothing changes.
			if err != nil || strings.HasPrefix(since, "-") || replay.Since.Equal(now) {
				return fmt.Errorf("--since %w", api.ErrNotATime)
			}
			if replay.Config, err = loadConfig(cmd); err != nil {
				return err
			}
			switch remote := cmd.Flag("url").Changed || cmd.Flag("token-file").Changed || cmd.Flag("ca-file").Changed; {
			case remote && (len(args) > 0 || address == ""):
				return errors.New("name one log: a file, or --url with --token-file, or neither for the store")
			case remote:
				err = replayRemote(cmd, replay)
			case len(args) > 0:
				err = replayFile(cmd, args[0], replay)
			default:
				err = replayStore(cmd, replay)
			}
			if err != nil {
				return err
			}
			if asJSON {
				err = json.NewEncoder(out).Encode(map[string]any{"summary": replay.Summary})
			} else {
				_, err = fmt.Fprintf(out, "%d of %s would change. "+
					"Refused before the policy was asked, and so not replayed: %d.\n%s",
					replay.Changed, count(replay.Calls, "call"), replay.Unasked, replayCaveat)
			}
			if replay.Changed > 0 {
				return &harness.ExitError{Status: statusDiffers, Err: err}
			}
			return err
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&since, "since", "", "from this time (2026-01-31T09:00:00Z), or this long ago (24h)")
	addURLFlag(cmd, &address, "the address of an issuer to read the log from")
	addRemoteAdminFlags(flags)
	return cmd
}

func printChange(w io.Writer, c policytool.Change, asJSON bool) error {
	if asJSON {
		return json.NewEncoder(escapedJSONLines{w}).Encode(map[string]any{"change": c})
	}
	heading := fmt.Sprintf("%s %s for %s in %s: %s", timestamp(c.Time), c.Agent, c.Principal, c.Session, c.Call)
	_, err := fmt.Fprintf(w, "%s\n    was %s\n    now %s\n", printable.Line(heading), printable.Line(c.Was.String()),
		printable.Line(c.Now.String()))
	return err
}

func replayFile(cmd *cobra.Command, path string, replay *policytool.Replay) error {
	if path == "-" {
		return replay.AddExport("stdin", cmd.InOrStdin())
	}
	file, err := os.Open(filepath.Clean(path))
	if err != nil {
		return err
	}
	defer file.Close()
	return replay.AddExport(path, file)
}

func replayStore(cmd *cobra.Command, replay *policytool.Replay) error {
	st, err := server.ReadStore(cmd.Context(), replay.Config)
	if err != nil {
		return err
	}
	defer st.Close()
	for filter := (store.AuditFilter{Since: replay.Since, Limit: largestPage}); ; {
		entries, err := st.Read(cmd.Context()).Audit(filter)
		if err != nil {
			return err
		}
		for _, entry := range entries {
			if err := replay.Add(entry.Record); err != nil {
				return err
			}
			filter.Before = entry.ID
		}
		if len(entries) < filter.Limit {
			return nil
		}
	}
}

func replayRemote(cmd *cobra.Command, replay *policytool.Replay) error {
	admin, err := adminClient(cmd)
	if err != nil {
		return err
	}
	for query := (url.Values{"limit": {strconv.Itoa(largestPage)}, "since": {timestamp(replay.Since)}}); ; {
		var page api.Audit
		err := admin.Do(cmd.Context(), http.MethodGet, "/v1/admin/audit", query, nil, &page)
		for i := 0; i < len(page.Records) && err == nil; i++ {
			err = replay.Add(page.Records[i].Record)
		}
		if err != nil || page.Next == "" {
			return err
		}
		query.Set("cursor", page.Next)
	}
}
