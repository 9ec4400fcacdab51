package aws

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

const (
	// STS's limit for a session policy.
	maxSessionPolicy = 2048
	// IAM's limit for all the inline policies of a role, not counting white space.
	maxInlinePolicies = 10240

	currentTime = "aws:CurrentTime"
)

// conditions holds values by operator and key.
type conditions = map[string]map[string][]string

type statement struct {
	Effect      string
	Principal   map[string]string `json:",omitempty"`
	Action      []string          `json:",omitempty"`
	NotAction   []string          `json:",omitempty"`
	Resource    []string          `json:",omitempty"`
	NotResource []string          `json:",omitempty"`
	Condition   conditions        `json:",omitempty"`
}

// document encodes a policy without spaces, and escapes the characters that STS refuses.
func document(statements ...statement) string {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(struct { // Strings always encode.
		Version   string
		Statement []statement
	}{"2012-10-17", statements})

	var text strings.Builder
	for _, r := range strings.TrimSpace(encoded.String()) {
		if r <= unicode.MaxLatin1 {
			text.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&text, `\u%04x`, unit)
		}
	}
	return text.String()
}

func denyAllWhen(operator, key string, values ...string) statement {
	return statement{
		Effect: "Deny", Action: []string{"*"}, Resource: []string{"*"}, Condition: conditions{operator: {key: values}},
	}
}

// deadlineFor rounds a lease's expiry up to a second, which is all that a policy can say.
func deadlineFor(expiresAt time.Time) time.Time {
	return expiresAt.Add(time.Second - 1).Truncate(time.Second)
}

// sessionPolicy returns a session policy for a grant: the statements of allowUntil, and as many of denyOutside's as
// fit. denyComplete says that it explicitly denies all that is outside the grant.
func (c *Config) sessionPolicy(allow []statement, deadline time.Time) (text string, denyComplete bool, err error) {
	statements, err := c.allowUntil(allow, deadline)
	if err != nil {
		return "", false, err
	}
	if c.Dialect == dialectMinIO {
		return document(statements...), false, nil // MinIO has no NotAction.
	}
	denies, denyComplete := c.denies(allow)
	for _, deny := range denies {
		if longer := append(statements, deny); len(document(longer...)) <= maxSessionPolicy {
			statements = longer
		} else {
			denyComplete = false
		}
	}
	if !denyComplete && c.RequireDeny {
		return "", false, errIncompleteDeny
	}
	return document(statements...), denyComplete, nil
}

// denies returns denyOutside's statements for all that a session of the grant is allowed.
func (c *Config) denies(allow []statement) (denies []statement, exact bool) {
	if c.ScopedCredentials {
		allow = append(slices.Clip(allow), allowScopedCredentials())
	}
	return denyOutside(allow)
}

// denyFits reports whether a session policy has room for all of denyOutside's statements, be they exact or not.
func (c *Config) denyFits(allow []statement) bool {
	statements, err := c.allowUntil(allow, time.Time{}) // Every deadline has the same length.
	if err != nil || c.Dialect == dialectMinIO {
		return false
	}
	denies, _ := c.denies(allow)
	return len(document(append(statements, denies...)...)) <= maxSessionPolicy
}

var errNoRoomForDeny = errors.New("the arguments leave no room in the session policy to deny what is outside the grant; " +
	"shorten the arguments, or ask for fewer values at once")

var errIncompleteDeny = errors.New("the session policy cannot also deny all that is outside the grant, " +
	"as require_deny demands; ask for fewer or shorter values at once, or simplify the grant")

// allowUntil returns the smallest policy that allows the statements until a deadline. It enforces the deadline
// twice: each Allow has a time condition, and a Deny also stops what a resource's own policy grants to the session.
func (c *Config) allowUntil(allow []statement, deadline time.Time) ([]statement, error) {
	if len(allow) == 0 {
		return nil, errors.New("the grant allows nothing")
	}
	at := deadline.UTC().Format(time.RFC3339)
	var statements []statement
	for _, s := range allow {
		bounded := conditions{}
		maps.Copy(bounded, s.Condition)
		bounded["DateLessThan"] = map[string][]string{currentTime: {at}}
		maps.Copy(bounded["DateLessThan"], s.Condition["DateLessThan"])
		s.Condition = bounded
		statements = append(statements, s)
	}
	if c.ScopedCredentials {
		statements = append(statements, allowScopedCredentials())
	}
	deny := denyAllWhen("DateGreaterThanEquals", currentTime, at)
	if c.Dialect == dialectMinIO {
		deny.Action, deny.Resource = []string{"s3:*"}, []string{"arn:aws:s3:::*"}
	}
	statements = append(statements, deny)
	if size := len(document(statements...)); size > maxSessionPolicy {
		return nil, fmt.Errorf("the session policy would take %d bytes, and STS accepts %d; "+
			"ask for fewer or shorter values at once", size, maxSessionPolicy)
	}
	return statements, nil
}

// allowScopedCredentials lets a session call GetScopedCredentials. That is no way around a revocation or the
// deadline, because scoped credentials keep the session's name and policy.
func allowScopedCredentials() statement {
	return statement{Effect: "Allow", Action: []string{"sts:GetScopedCredentials"}, Resource: []string{"*"}}
}

// inlineSize counts a policy's characters as IAM does: without white space.
func inlineSize(policy string) int {
	return utf8.RuneCountInString(strings.Join(strings.Fields(policy), ""))
}

func sameJSON(a, b string) bool {
	var x, y any
	return a == b || json.Unmarshal([]byte(a), &x) == nil && json.Unmarshal([]byte(b), &y) == nil && reflect.DeepEqual(x, y)
}
