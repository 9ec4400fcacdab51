package console

import (
	"bytes"
	"encoding/json"
	"fmt"
	"html/template"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/account"
	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/printable"
	"github.com/jitissuer/jit-issuer/internal/store"
)

// templateFuncs are the functions that templates may call. A template must print all untrusted text with text, lines
// or brief.
var templateFuncs = template.FuncMap{
	"text": safeHTML, "lines": safeLines, "brief": shortSafeHTML, "json": prettyJSON, "args": argsForList, "value": argValue, "limit": limitLine,
	"input": printable.ShortestFirst,
	"stamp": formatTime, "relative": relativeTime, "span": formatDuration, "count": count, "number": number, "words": reasonInWords,
	"seconds":    func(s float64) string { return formatDuration(time.Duration(s * float64(time.Second))) },
	"leaseBadge": leaseBadge, "approvalBadge": approvalBadge, "eventTone": eventTone,
	"accountBadge": accountBadge, "accountPage": account.Page, "disconnectAddress": disconnectAddress,
	"mayWork": mayWork, "diedAt": diedAt, "byPerson": byPerson,
	"parent": binding.ParentID, "join": strings.Join,
	"pair": func(now time.Time, of any) any { return timed{Now: now, Of: of} },
	"on":   func(p page, of any) any { return timed{p.Now, of, p.Own} },
}

// timed is what a shared part of a template is given. Own is true where it must not link to an admin's page.
type timed struct {
	Now time.Time
	Of  any
	Own bool
}

func formatTime(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05") + " UTC" }

func relativeTime(now, t time.Time) template.HTML {
	d := now.Sub(t).Truncate(time.Second)
	text := "just now"
	if d > 0 {
		text = formatDuration(d) + " ago"
	} else if d < 0 {
		text = "in " + formatDuration(-d)
	}
	return template.HTML(fmt.Sprintf(`<time datetime="%s" title="%s">%s</time>`, t.UTC().Format(time.RFC3339), formatTime(t), text)) //nolint:gosec // Only numbers go in.
}

// formatDuration writes a duration in its two largest units.
func formatDuration(d time.Duration) string {
	const day = 24 * time.Hour
	two := func(large, small time.Duration, units string) string {
		if rest := d % large / small; rest > 0 {
			return fmt.Sprintf("%d%c %d%c", d/large, units[0], rest, units[1])
		}
		return fmt.Sprintf("%d%c", d/large, units[0])
	}
	switch {
	case d >= day:
		return two(day, time.Hour, "dh")
	case d >= time.Hour:
		return two(time.Hour, time.Minute, "hm")
	case d >= time.Minute:
		return two(time.Minute, time.Second, "ms")
	case d >= time.Second:
		return d.Round(100 * time.Millisecond).String()
	}
	return fmt.Sprintf("%dms", max(0, d.Milliseconds()))
}

func number(n int) string {
	if n < 1000 {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("%s,%03d", number(n/1000), n%1000)
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return number(n) + " " + noun
}

// reasonInWords turns a stable reason into prose.
func reasonInWords(reason string) string {
	if reason == "ttl" {
		return "time ran out"
	}
	return strings.ReplaceAll(reason, "_", " ")
}

// argValue quotes a string, so that its ends show, and leaves hidden characters to safeHTML.
func argValue(value any) string {
	switch value := value.(type) {
	case string:
		return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(value) + `"`
	case []any:
		items := make([]string, len(value))
		for i, item := range value {
			items[i] = argValue(item)
		}
		return "[" + strings.Join(items, ", ") + "]"
	}
	return fmt.Sprint(value)
}

func argsLine(args binding.Args) string { return strings.Join(argParts(args), " ") }

// argsForList is argsLine for a list. If that will cut it, the shortest come first, so that a long one hides no other.
func argsForList(args binding.Args) string {
	parts := argParts(args)
	if len(strings.Join(parts, " ")) > shortTextRunes {
		slices.SortStableFunc(parts, func(a, b string) int { return len(a) - len(b) })
	}
	return strings.Join(parts, " ")
}

func argParts(args binding.Args) (parts []string) {
	for _, name := range slices.Sorted(maps.Keys(args)) {
		parts = append(parts, name+"="+argValue(args[name]))
	}
	return parts
}

func limitLine(l binding.Limit) string {
	line := strings.TrimSpace(l.Type + " " + argsLine(l.Args))
	if l.MaxCalls != nil {
		line += fmt.Sprintf(" ×%d", *l.MaxCalls)
	}
	if l.Ask {
		line = "ask: " + line
	}
	return line
}

func prettyJSON(raw json.RawMessage) template.HTML {
	value := jsontext.Value(bytes.Clone(raw))
	_ = value.Indent(jsontext.WithIndent("  "), jsontext.PreserveRawStrings(false)) // What is not JSON is shown as it is.
	var lines []string
	for line := range strings.SplitSeq(string(value), "\n") {
		lines = append(lines, string(safeHTML(line)))
	}
	return template.HTML(strings.Join(lines, "\n")) //nolint:gosec // Each line comes from safeHTML.
}

// badge is a state in one word, and the CSS class that colours it.
type badge struct{ Label, Tone string }

func leaseBadge(now time.Time, l *store.Lease) badge {
	switch state := l.StateAt(now); {
	case state == store.Pending:
		return badge{"minting", "info"}
	case state == store.Active:
		return badge{"active", "good"}
	case state == store.Revoking && l.Attempts > 0:
		return badge{"stuck", "bad"}
	case state == store.Revoking:
		return badge{"revoking", "warn"}
	case l.CaveatAt(now) != "":
		return badge{"may still work", "warn"}
	case !l.Issued:
		return badge{"not issued", "quiet"}
	}
	return badge{"ended", "quiet"}
}

// mayWork reports whether a lease counts among what is held: it has not ended, or has a caveat.
func mayWork(now time.Time, l *store.Lease) bool {
	return l.State != store.Ended || l.CaveatAt(now) != ""
}

// diedAt returns when an ended lease's credential stopped working, or will have.
func diedAt(l *store.Lease) time.Time {
	if l.Caveat != "" && l.CaveatUntil.After(l.EndedAt) {
		return l.CaveatUntil
	}
	return l.EndedAt
}

// byPerson reports whether a record is of what an admin, an approver or whoever was asked did. An agent's call names a
// person too, if that person decided it; but only calls are put to the policy.
func byPerson(e audit.Entry) bool { return e.By != "" && e.Policy == "" }

func approvalBadge(now time.Time, a *store.Approval) badge {
	switch {
	case store.IsWaiting(a, now):
		return badge{"waiting", "warn"}
	case a.Verdict == store.Undecided:
		return badge{"expired", "quiet"}
	case a.Verdict == store.Approved:
		return badge{"approved", "good"}
	case a.Verdict == store.Denied:
		return badge{"denied", "bad"}
	case a.By != "":
		return badge{"void", "quiet"}
	}
	return badge{"cancelled", "quiet"}
}

func accountBadge(s account.Status) badge {
	switch {
	case s.State == store.Connected && s.Error != "":
		return badge{"failing", "warn"}
	case s.State == store.Connected:
		return badge{"connected", "good"}
	case s.State == store.Lost:
		return badge{"no longer works", "bad"}
	case s.State == store.Disconnecting:
		return badge{"disconnecting", "warn"}
	case s.Since.IsZero():
		return badge{"not connected", "quiet"}
	case s.Caveat != "":
		return badge{"disconnected", "warn"}
	}
	return badge{"disconnected", "quiet"}
}

func eventTone(event audit.Event) string {
	switch event {
	case audit.Denied, audit.ApprovalDenied, audit.ConsentDenied, audit.LeaseFailed, audit.LeaseStuck, audit.AdminRevoked:
		return "bad"
	case audit.ApprovalRequested, audit.ConsentRequested:
		return "warn"
	case audit.LeaseIssued, audit.ApprovalGiven, audit.ConsentGiven:
		return "good"
	}
	return "quiet"
}
