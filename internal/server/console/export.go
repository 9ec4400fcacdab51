package console

import (
	"encoding/csv"
	"encoding/json"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/store"
)

const (
	exportBatch = 5000
	// batchTimeout is the time allowed for writing each batch. It replaces the server's limit on a whole reply.
	batchTimeout = time.Minute
)

var csvHeader = []string{
	"id", "time", "event", "principal", "agent", "session_id", "turn", "task", "ref",
	"call_id", "action", "args", "seen", "policy", "rules",
	"lease_id", "backend", "credential_name", "grant", "how", "approval_id", "block_id", "by", "reason", "detail",
	"target", "expires_at", "block_seconds", "caveat", "count",
	"consent_id", "consent_for", "agent_says_command", "agent_says_tool_call_id", "tool", "input", "input_hash", "input_bytes",
}

// formulaStart finds where a spreadsheet would begin a formula: at the start of a
// cell, or after a semicolon, which is the separator in many locales.
var formulaStart = regexp.MustCompile(`(^|;)([ "]*[-=+@＝＋－＠])`)

// csvCell makes untrusted text safe to open in a spreadsheet: it puts an apostrophe wherever a formula could start.
func csvCell(text string) string {
	text = spellOutHidden(text)
	if !strings.ContainsAny(text, "-=+@＝＋－＠") {
		return text
	}
	return formulaStart.ReplaceAllString(text, "$1'$2")
}

// csvTime and csvNumber leave a cell empty for a value that the record lacks.
func csvTime(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(time.RFC3339Nano)
}

func csvNumber(n int) string {
	if n == 0 {
		return ""
	}
	return strconv.Itoa(n)
}

func writeCSV(w io.Writer, entries []audit.Entry, first bool) error {
	var rows [][]string
	if first {
		// Excel reads a file without a byte order mark in the system's own code page.
		if _, err := io.WriteString(w, "\ufeff"); err != nil {
			return err
		}
		rows = append(rows, csvHeader)
	}
	for _, e := range entries {
		row := []string{
			entryCursor(e), csvTime(e.Time), string(e.Event), e.Principal, e.Agent, e.Session, strconv.Itoa(e.Turn), e.Task, e.Ref,
			e.CallID, e.Action, argsLine(e.Args), strings.Join(e.Seen, " "), e.Policy, strings.Join(e.Rules, " "),
			e.Lease, e.Backend, e.Credential, string(e.Grant), e.How, e.Approval, e.Block, e.By, e.Reason, e.Detail,
			e.TargetText(), csvTime(e.ExpiresAt), csvNumber(int(e.BlockLength().Seconds())), e.Caveat, csvNumber(e.Count),
			e.Consent, e.ConsentFor, e.AgentSays.Command, e.AgentSays.ToolCallID, e.Tool, e.Input, e.InputHash, csvNumber(e.InputBytes),
		}
		for i := range row {
			row[i] = csvCell(row[i])
		}
		rows = append(rows, row)
	}
	return csv.NewWriter(w).WriteAll(rows)
}

func writeJSONLines(w io.Writer, entries []audit.Entry, _ bool) error {
	encoder := json.NewEncoder(w)
	for _, e := range entries {
		if err := encoder.Encode(e); err != nil {
			return err
		}
	}
	return nil
}

// export streams every record that the search matches, newest first.
func (c *console) export(v *visit) error {
	filter, form, err := c.auditFilter(v)
	if refusal.Of(err) != nil {
		return c.audit(v) // It shows the mistake beside what was typed.
	}
	if err != nil {
		return err
	}
	format := v.query("format")
	write, mediaType := writeCSV, "text/csv; charset=utf-8"
	if format == "jsonl" {
		write, mediaType = writeJSONLines, "application/jsonl"
	} else if format != "csv" {
		return refusal.New(refusal.InvalidRequest, "format must be csv or jsonl.")
	}
	filter.Limit = exportBatch
	for first := true; ; first = false {
		entries, _, err := c.Reader.SearchAudit(v.r.Context(), store.AuditSearch{AuditFilter: filter})
		if first && err != nil {
			return err
		}
		if first && len(entries) == 0 {
			// An empty file must not pass for the record of someone whose name was mistyped.
			if unknown, err := c.unknownInSearch(v, form); err != nil {
				return err
			} else if unknown != nil {
				return v.redirect(root + "/audit?" + form.Encode())
			}
		}
		if first {
			v.w.Header().Set("Content-Type", mediaType)
			v.w.Header().Set("Content-Disposition", `attachment; filename="audit-`+v.now.UTC().Format("20060102-150405")+"."+format+`"`)
		}
		if err == nil {
			// If this fails, the server's own limit holds.
			_ = http.NewResponseController(v.w).SetWriteDeadline(time.Now().Add(batchTimeout))
			err = write(v.w, entries, first)
		}
		if err != nil {
			c.Log.Warn("an export of the audit log was cut short", "error", err)
			panic(http.ErrAbortHandler) // The download fails, so that part of the log cannot pass for all of it.
		}
		if len(entries) < exportBatch {
			return nil
		}
		filter.Before = entries[len(entries)-1].ID
	}
}
