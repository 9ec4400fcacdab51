package issuer

import (
	"regexp"
	"unicode/utf8"

	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/refusal"
)

// readSays checks what an agent says of its call, and takes the obvious secrets out. Control characters stay, since a
// real command may have them: whatever shows the text escapes it.
func readSays(ask Ask) (audit.AgentSays, error) {
	switch {
	case len(ask.Command) > audit.MaxCommandBytes || !utf8.ValidString(ask.Command):
		return audit.AgentSays{}, refusal.New(refusal.InvalidRequest, "command must be UTF-8 text of %d bytes at most; cut it.", audit.MaxCommandBytes)
	case len(ask.ToolCallID) > audit.MaxToolCallIDBytes || !utf8.ValidString(ask.ToolCallID):
		return audit.AgentSays{}, refusal.New(refusal.InvalidRequest, "tool_call_id must be UTF-8 text of %d bytes at most; cut it.", audit.MaxToolCallIDBytes)
	}
	return audit.AgentSays{Command: redact(ask.Command), ToolCallID: redact(ask.ToolCallID)}, nil
}

// lasting returns the part of says that may be kept in the audit log or in an approval.
func (i *Issuer) lasting(says audit.AgentSays) audit.AgentSays {
	if i.opts.OmitCommands {
		says.Command = ""
	}
	return says
}

const (
	secretName = `(?:password|passwd|pwd|passphrase|secret|token|(?:api|access|secret|private)[_-]?key)`
	// singleQuoted starts with a quote, or with one that a shell or SQL has escaped inside other quotes.
	singleQuoted = `(?:'\\''|'"'"'|''|\\?')[^']*'?`
	// secretValue is a quoted string or a word. Its end may have been cut off.
	secretValue = `(?:` + singleQuoted + `|\\?"[^"]*"?|[^\s'"&;|]+)` //nolint:gosec // A pattern, not a secret.
)

// secretShapes match what is plainly a secret. Group 1 is the text before it, which stays.
var secretShapes = []*regexp.Regexp{
	regexp.MustCompile(`()-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*(?:-----END [A-Z ]*-----)?`),
	// Base64 of a JSON object: a JWT, and so each of our tokens, or the access_token of a credential with several fields.
	regexp.MustCompile(`()eyJ[\w-]{8,}(?:\.[\w-]+)*`),
	regexp.MustCompile(`()\b(?:gh[pousr]_|github_pat_|glpat-|hv[sbr]\.|xox[a-z]-|sk-|whsec_)[\w.+/=-]{16,}`),
	regexp.MustCompile(`(://[^\s/:@]*:)[^\s/]+(@)`),
	// The same, cut off before its @. Digits alone are a port.
	regexp.MustCompile(`(://[^\s/:@\[]*:)\d*[^\s/@\d'"][^\s/@]*$`),
	regexp.MustCompile(`(?i)(\bauthorization["']?\s*[:=]\s*["']?(?:[a-z]+ +)?|\bbearer +)[^\s'"]+`),
	regexp.MustCompile(`(?i)(` + secretName + `(?:=|["']?: +|":)|--[\w-]*` + secretName + ` +|aws_secret_access_key +|aws_session_token +)` + secretValue),
	regexp.MustCompile(`(?i)(\b(?:password|identified by) +)` + singleQuoted),
	regexp.MustCompile(`(\bcurl\b[^|;&]*\s(?:-u|--user)[ =]?["']?[^\s:]*:)[^\s'"]+`),
	regexp.MustCompile(`(\b(?:mysql|mariadb)\w*\b[^|;&]*?\s-p)` + secretValue),
}

func redact(text string) string {
	if text == "" {
		return "" // Most calls say nothing.
	}
	for _, shape := range secretShapes {
		text = shape.ReplaceAllString(text, "${1}[redacted]${2}")
	}
	return text
}
