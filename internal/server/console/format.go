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
	"github.com/jitissuer/jit-issuer/internal/printable"
)

// templateFuncs are the functions that templates may call. A template must print all untrusted text with text, lines
// or brief.
var templateFuncs = template.FuncMap{
	"text": safeHTML, "lines": safeLines, "brief": shortSafeHTML, "json": prettyJSON,
	"args": argsForList, "value": argValue, "limit": limitLine, "input": printable.ShortestFirst,
	"count": count, "number": number, "words": reasonInWords,
	"stamp": formatTime, "relative": relativeTime, "span": formatDuration,
	"seconds":    func(s float64) string { return formatDuration(time.Duration(s * float64(time.Second))) },
	"leaseBadge": leaseBadge, "approvalBadge": approvalBadge, "eventTone": eventTone,
	"accountBadge": accountBadge, "accountPage": account.Page, "disconnectAddress": disconnectAddress,
	"mayWork": mayWork, "diedAt": diedAt, "byPerson": byPerson,
	"parent": binding.ParentID, "join": strings.Join,
	// A template can pass a shared part only one value, so these two bundle it with what else the part needs.
	"pair": func(now time.Time, of any) any { return partData{Now: now, Of: of} },
	"on":   func(p page, of any) any { return partData{p.Now, of, p.Own} },
}

// partData is what a shared part of a template is given. Own is true where it must not link to an admin's page.
type partData struct {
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
	element := fmt.Sprintf(`<time datetime="%s" title="%s">%s</time>`, t.UTC().Format(time.RFC3339), formatTime(t), text)
	return template.HTML(element) //nolint:gosec // Only numbers go in.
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
