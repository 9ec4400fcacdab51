package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/printable"
)

// largestPage is the most that the issuer lists in one reply.
const largestPage = 1000

// listing describes a command that lists items of type T from GET /v1/admin/{the command's name}, in pages of type
// P.
type listing[P, T any] struct {
	// noun is what the items are called in messages, and their key in JSON output.
	noun string
	// filters maps the name of each flag, which is also the route's query parameter, to its help text.
	filters map[string]string
	items   func(P) (items []T, next, warning string)
	show    func(io.Writer, []T) error
}

// asTable shows a listing with a row for each item.
func asTable[T any](header string, row func(T) []string) func(io.Writer, []T) error {
	return func(w io.Writer, items []T) error {
		_, err := io.WriteString(w, tableText(header, items, row))
		return err
	}
}

const (
	principalHelp = "only this principal's, written provider:subject"
	agentHelp     = "only this agent's, written provider:subject"
	sessionHelp   = "only this session's, and its sub-agents'"
)

// command adds the listing's flags and its RunE to cmd.
func (l listing[P, T]) command(cmd *cobra.Command) *cobra.Command {
	for name, help := range l.filters {
		cmd.Flags().String(name, "", help)
	}
	limit := cmd.Flags().Int("limit", 50, "the most to list, newest first; 0 for all")
	cursor := cmd.Flags().String("cursor", "", "go on from where an earlier listing stopped")
	cmd.Args = cobra.NoArgs
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		items, next, err := l.fetch(cmd, *limit, *cursor)
		switch out := cmd.OutOrStdout(); {
		case err != nil:
			return err
		case wantsJSON(cmd):
			return printJSON(out, map[string]any{l.noun: items, "next": next})
		case len(items) == 0:
			_, err = fmt.Fprintf(out, "No %s.\n", l.noun)
			return err
		default:
			err = l.show(out, items)
		}
		if next != "" {
			cmd.PrintErrf("There are more: add --cursor %s, or --limit 0 for all.\n", printable.Line(next))
		}
		return err
	}
	return cmd
}

// fetch reads pages from cursor on, until it has limit items, or all of them if limit is 0. next is "" if none are
// left.
func (l listing[P, T]) fetch(cmd *cobra.Command, limit int, cursor string) (all []T, next string, err error) {
	if limit < 0 {
		return nil, "", errors.New("--limit is negative; write how many to list, or 0 for all")
	}
	if err := checkNames(cmd); err != nil {
		return nil, "", err
	}
	admin, err := adminClient(cmd)
	if err != nil {
		return nil, "", err
	}
	query := url.Values{}
	for name := range l.filters {
		if value := cmd.Flag(name).Value.String(); value != "" {
			query.Set(name, value)
		}
	}
	all = []T{} // So that JSON shows an empty list, and not null.
	for {
		size := largestPage
		if limit > 0 {
			size = min(size, limit-len(all))
		}
		query.Set("limit", strconv.Itoa(size))
		if cursor != "" {
			query.Set("cursor", cursor)
		}
		var page P
		if err := admin.Do(cmd.Context(), http.MethodGet, "/v1/admin/"+cmd.Name(), query, nil, &page); err != nil {
			return nil, "", err
		}
		var items []T
		var warning string
		items, cursor, warning = l.items(page)
		printWarning(cmd, warning)
		all = append(all, items...)
		if cursor == "" || limit > 0 && len(all) >= limit {
			return all, cursor, nil
		}
	}
}

// printWarning shows the issuer's warning, if there is one.
func printWarning(cmd *cobra.Command, warning string) {
	if warning != "" {
		cmd.PrintErrln("Warning:", printable.Line(warning))
	}
}

// nameAdvice asks the issuer which name the flag principal or agent may have meant. It returns a line to append to an
// error, or "" if the issuer cannot say.
func nameAdvice(cmd *cobra.Command, flag string) string {
	admin, err := adminClient(cmd)
	if err != nil {
		return ""
	}
	var page api.Sessions
	query := url.Values{flag: {cmd.Flag(flag).Value.String()}, "limit": {"1"}}
	if admin.Do(cmd.Context(), http.MethodGet, "/v1/admin/sessions", query, nil, &page) != nil || page.Warning == "" {
		return ""
	}
	return "\n" + printable.Line(page.Warning)
}

func newSessions() *cobra.Command {
	return listing[api.Sessions, api.Session]{
		noun:    "sessions",
		filters: map[string]string{"principal": principalHelp, "agent": agentHelp, "action": "only those with a lease of this action", "state": "active or ended"},
		items:   func(p api.Sessions) ([]api.Session, string, string) { return p.Sessions, p.Next, p.Warning },
		show: asTable("SESSION\tSTATE\tPRINCIPAL\tAGENT\tTURN\tOPENED\tTASK", func(s api.Session) []string {
			return []string{s.SessionID, qualified(s.State, s.EndReason), s.Principal, s.Agent, strconv.Itoa(s.Turn), timestamp(s.CreatedAt), s.Task}
		}),
	}.command(&cobra.Command{
		Use:   "sessions",
		Short: "List sessions: which agent works for whom, on what",
		Example: `  issuer admin sessions --state active
  issuer admin sessions --principal corp:alice --json`,
	})
}

func newLeases() *cobra.Command {
	return listing[api.Leases, api.Lease]{
		noun: "leases",
		filters: map[string]string{
			"session": sessionHelp, "principal": principalHelp, "agent": agentHelp, "action": "only this action's", "backend": "only this backend's",
			"state": "pending, active, revoking or ended, or several with commas between",
		},
		items: func(p api.Leases) ([]api.Lease, string, string) { return p.Leases, p.Next, p.Warning },
		show:  asTable(leaseHeader, leaseRow),
	}.command(&cobra.Command{
		Use:   "leases",
		Short: "List leases: which credentials exist, and which are dead",
		Example: `  issuer admin leases --state active,revoking
  issuer admin leases --agent fleet:mailbot --backend db --limit 0`,
	})
}

const leaseHeader = "LEASE\tSTATE\tPRINCIPAL\tAGENT\tBACKEND\tVALID UNTIL\tCALL"

func leaseRow(l api.Lease) []string {
	call := binding.Call{Type: l.Action, Args: l.Args}.String()
	state := qualified(l.State, l.How)
	if l.Caveat != "" {
		state = qualified(l.State, "may still work")
	}
	return []string{l.LeaseID, state, l.Principal, l.Agent, l.Backend, timestamp(l.ValidUntil), qualified(call, cmp.Or(l.Caveat, l.Error))}
}

func newBlocks() *cobra.Command {
	return listing[api.Blocks, api.Block]{
		noun:    "blocks",
		filters: map[string]string{"principal": principalHelp, "agent": agentHelp},
		items:   func(p api.Blocks) ([]api.Block, string, string) { return p.Blocks, p.Next, p.Warning },
		show: asTable("BLOCK\tOF\tUNTIL\tBY\tREASON", func(b api.Block) []string {
			return []string{b.ID, blocked(b), timestamp(b.ExpiresAt), b.By, b.Reason}
		}),
	}.command(&cobra.Command{
		Use:     "blocks",
		Short:   "List who may not open sessions, and until when",
		Example: "  issuer admin blocks",
	})
}

// blocked says whom a block applies to.
func blocked(b api.Block) string {
	switch {
	case b.Principal != "":
		return "principal " + b.Principal
	case b.Agent != "":
		return "agent " + b.Agent
	}
	return "everyone"
}

func newAudit() *cobra.Command {
	return listing[api.Audit, audit.Entry]{
		noun: "records",
		filters: map[string]string{
			"session": sessionHelp, "lease": "only this lease's", "principal": principalHelp, "agent": agentHelp, "action": "only this action's",
			"event": "only this event, such as lease.issued; or refused, for all that the issuer, a person or a backend refused",
			"since": "from this date or time in UTC (2026-01-31, 2026-01-31T09:00:00Z), or this long ago (15m, 7d)",
			"until": "up to this time, or this long ago; a date takes in its whole day",
		},
		items: func(p api.Audit) ([]audit.Entry, string, string) { return p.Records, p.Next, p.Warning },
		show: asTable("TIME\tEVENT\tPRINCIPAL\tAGENT\tSESSION\tDETAIL", func(e audit.Entry) []string {
			return []string{timestamp(e.Time), string(e.Event), e.Principal, e.Agent, e.Session, auditDetail(e.Record)}
		}),
	}.command(&cobra.Command{
		Use:   "audit",
		Short: "List the audit log: every grant, denial and revocation",
		Example: `  issuer admin audit --event refused --since 1h
  issuer admin audit --principal corp:alice --limit 0 --json`,
	})
}

func auditDetail(r audit.Record) string {
	var call, block, summary string
	if r.Action != "" {
		call = binding.Call{Type: r.Action, Args: r.Args}.String()
	}
	if length := r.BlockLength(); length > 0 {
		block = "blocked for " + length.String()
	}
	if r.Count > 0 {
		summary = "stands for " + count(r.Count, "request")
	}
	lease := r.Lease
	if r.TargetText() != "" {
		lease = "" // The target names it.
	}
	parts := []string{r.TargetText(), summary, r.Task, r.Ref, call, lease, block, r.Block, r.How, r.Caveat, r.Reason, r.Detail}
	if r.By != "" {
		parts = append(parts, "by "+r.By)
	}
	parts = append(parts, r.ToolText(), r.ConsentText(), r.AgentSays.String())
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), "; ")
}

// qualified appends detail in brackets, as in "ended (verified)". Without a detail it returns text.
func qualified(text, detail string) string {
	if detail != "" {
		detail = " (" + detail + ")"
	}
	return text + detail
}
