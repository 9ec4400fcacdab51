package cli

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/internal/audit"
)

func newSessions() *cobra.Command {
	return listing[api.Sessions, api.Session]{
		noun: "sessions",
		filters: map[string]string{
			"principal": principalHelp, "agent": agentHelp, "action": "only those with a lease of this action",
			"state": "active or ended",
		},
		items: func(p api.Sessions) ([]api.Session, string, string) { return p.Sessions, p.Next, p.Warning },
		show: asTable("SESSION\tSTATE\tPRINCIPAL\tAGENT\tTURN\tOPENED\tTASK", func(s api.Session) []string {
			return []string{
				s.SessionID, withDetail(s.State, s.EndReason), s.Principal, s.Agent, strconv.Itoa(s.Turn),
				timestamp(s.CreatedAt), s.Task,
			}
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
			"session": sessionHelp, "principal": principalHelp, "agent": agentHelp, "action": "only this action's",
			"backend": "only this backend's",
			"state":   "pending, active, revoking or ended, or several with commas between",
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
	state := withDetail(l.State, l.How)
	if l.Caveat != "" {
		state = withDetail(l.State, "may still work")
	}
	return []string{
		l.LeaseID, state, l.Principal, l.Agent, l.Backend, timestamp(l.ValidUntil),
		withDetail(call, cmp.Or(l.Caveat, l.Error)),
	}
}

func newBlocks() *cobra.Command {
	return listing[api.Blocks, api.Block]{
		noun:    "blocks",
		filters: map[string]string{"principal": principalHelp, "agent": agentHelp},
		items:   func(p api.Blocks) ([]api.Block, string, string) { return p.Blocks, p.Next, p.Warning },
		show: asTable("BLOCK\tOF\tUNTIL\tBY\tREASON", func(b api.Block) []string {
			return []string{b.ID, blockTarget(b), timestamp(b.ExpiresAt), b.By, b.Reason}
		}),
	}.command(&cobra.Command{
		Use:     "blocks",
		Short:   "List who may not open sessions, and until when",
		Example: "  issuer admin blocks",
	})
}

// blockTarget says whom a block applies to.
func blockTarget(b api.Block) string {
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
			"session": sessionHelp, "lease": "only this lease's", "principal": principalHelp, "agent": agentHelp,
			"action": "only this action's",
			"event": "only this event, such as lease.issued; " +
				"or refused, for all that the issuer, a person or a backend refused",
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
	parts := []string{
		r.TargetText(), summary, r.Task, r.Ref, call, lease, block, r.Block, r.How, r.Caveat, r.Reason, r.Detail,
	}
	if r.By != "" {
		parts = append(parts, "by "+r.By)
	}
	parts = append(parts, r.ToolText(), r.ConsentText(), r.AgentSays.String())
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), "; ")
}
