package policy

import (
	"bytes"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/cedar-policy/cedar-go"
	"github.com/cedar-policy/cedar-go/x/exp/ast"
	"github.com/cedar-policy/cedar-go/x/exp/schema/validate"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/setting"
)

const (
	maxFaults  = 100
	maxIDBytes = 128
)

// Load checks a policy against the catalogue, and against the names and types of the claims that a principal may have.
// Its error has one line for each fault, starting with file:line. An empty policy denies everything.
func Load(file string, text []byte, catalogue binding.Catalogue, claims ...binding.Arg) (*Policy, error) {
	if len(text) > setting.MaxFileBytes {
		return nil, fmt.Errorf("%s:1: the policy is larger than %d MiB; use groups in place of lists of principals",
			file, setting.MaxFileBytes>>20)
	}
	l := loader{
		Policy: &Policy{catalogue: catalogue, claims: claims, rules: map[cedar.PolicyID]*rule{}, index: map[indexKey][]*rule{}},
		file:   file,
		kinds:  map[string][][]*binding.Action{},
		known:  namesIn(catalogue),
	}
	for source := range split(normalizeLineEnds(text)) {
		l.source = source
		if len(l.faults) >= maxFaults {
			l.faultf("", "stopped after %d faults; fix those first", maxFaults)
			break
		}
		l.loadRule()
	}
	if len(l.faults) > 0 {
		return nil, errors.New(strings.Join(l.faults, "\n"))
	}
	return l.Policy, nil
}

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n", "\u0085", "\n", "\u2028", "\n", "\u2029", "\n")

// normalizeLineEnds drops a byte order mark, and turns every kind of line end into LF. Cedar ends a comment only at LF,
// so it would otherwise ignore a rule that an editor shows on the line after a comment.
func normalizeLineEnds(text []byte) []byte {
	return []byte(lineEnds.Replace(strings.TrimPrefix(string(text), "\ufeff")))
}

type loader struct {
	*Policy
	file      string
	kinds     map[string][][]*binding.Action // The results of kindsFor.
	known     names
	source    source // The rule being loaded.
	anyAction bool   // Whether that rule is linted against the whole catalogue.
	faults    []string
}

// faultf reports a fault on the line where the text near first appears in the current rule.
func (l *loader) faultf(near, format string, args ...any) {
	l.faultAt(l.source.lineOf(near), fmt.Sprintf(format, args...))
}

func (l *loader) faultAt(line int, message string) {
	fault := fmt.Sprintf("%s:%d: %.600s", l.file, line, strings.ReplaceAll(message, "\n", " "))
	if len(l.faults) <= maxFaults && !slices.Contains(l.faults, fault) {
		l.faults = append(l.faults, fault)
	}
}

func (l *loader) loadRule() {
	if err := l.source.checkSize(); err != nil {
		l.faultf("", "%v", err)
		return
	}
	list, err := cedar.NewPolicyListFromBytes(l.file, l.source.text)
	if err != nil {
		l.syntaxFault(err)
		return
	}
	for _, parsed := range list {
		r := &rule{cedar: parsed}
		l.annotate(r)
		// A wrong name also fails Cedar's validator, which has less to say about it.
		before := len(l.faults)
		l.lint(r.tree())
		if len(l.faults) == before {
			l.typeCheck(r.tree())
		}
		l.add(r)
	}
}

var syntaxErrorPrefix = regexp.MustCompile(`^parser error: (?:parse error at )?(?:<input>:(\d+):\d+:? ?)?`)

func (l *loader) syntaxFault(err error) {
	message, line := err.Error(), l.source.line
	if m := syntaxErrorPrefix.FindStringSubmatch(message); m != nil {
		within, _ := strconv.Atoi(m[1]) // Zero if Cedar gave no line.
		message, line = message[len(m[0]):], line+max(within-1, 0)
	}
	fix := "write permit or forbid (principal, action, resource) when { ... }; with a semicolon after each rule"
	if bytes.ContainsAny(l.source.text, "\u201c\u201d\u00a0") {
		fix = "replace curly quotes and no-break spaces with plain ones"
	}
	l.faultAt(line, "not valid Cedar: "+message+"; "+fix)
}

// annotate names a rule, and reads its @id, @ttl and @approval.
func (l *loader) annotate(r *rule) {
	location := fmt.Sprintf("%s:%d", filepath.Base(l.file), l.source.line)
	r.name = cedar.PolicyID(location)
	for n := len(l.rules) + 1; l.rules[r.name] != nil; n++ { // Rules may share a line.
		r.name = cedar.PolicyID(fmt.Sprintf("%s#%d", location, n))
	}
	for _, a := range r.tree().Annotations {
		key, value := "@"+string(a.Key), string(a.Value)
		switch key {
		case "@id":
			switch {
			case strings.TrimSpace(value) == "" || len(value) > maxIDBytes || strings.ContainsFunc(value, unicode.IsControl):
				l.faultf(key, `@id needs a name of 1 to %d bytes on one line; write @id("support-reads")`, maxIDBytes)
			case l.rules[cedar.PolicyID(value)] != nil:
				l.faultf(key, "@id(%q) is used twice; give each rule its own", value)
			default:
				r.name = cedar.PolicyID(value)
			}
			continue
		case "@ttl":
			var err error
			r.ttl, err = time.ParseDuration(value)
			if err != nil || r.ttl < time.Second || r.ttl > time.Hour {
				l.faultf(key, `@ttl(%.40q) is not a duration from 1s to 1h; write it with a unit, as in @ttl("90s")`, value)
			}
		case "@approval":
			r.approval = true
			if value != "" {
				l.faultf(key, "@approval takes no value; write it bare, or remove it")
			}
		default:
			l.faultf(key, "%.80s is not an annotation; %s", key, setting.Suggest(key, []string{"@id", "@ttl", "@approval"}))
			continue
		}
		if r.tree().Effect == ast.EffectForbid {
			l.faultf(key, "%s does nothing on a forbid; move it to a permit", key)
		}
	}
}

var quotedWord = regexp.MustCompile("`([^`]+)`")

func (l *loader) typeCheck(tree *ast.Policy) {
	err := validate.New(schemaOf(l.sampleFor(tree), l.claims...), validate.WithStrict()).Policy("", tree)
	if err == nil {
		return
	}
	for _, message := range slices.Sorted(strings.SplitSeq(err.Error(), "\n")) {
		near, fix := "when", "compare values of one type, as the config declares them"
		if m := quotedWord.FindStringSubmatch(message); m != nil {
			near = m[1]
		}
		switch {
		case strings.Contains(message, "attribute"):
			fix = "name in the scope only actions that have it, or guard it with context.args has NAME"
		case strings.Contains(message, "applicable action"):
			near, fix = "", "the principal is a Principal in Groups, the resource is a Backend, and the agent is context.agent"
		}
		l.faultf(near, "%s; %s", message, fix)
	}
}
