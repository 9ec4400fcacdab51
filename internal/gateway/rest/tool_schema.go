package rest

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/jitissuer/jit-issuer/internal/lazy"
)

// The members of a tool's input that are not parts of a request.
const (
	// choiceMember chooses one of a grant's several requests.
	choiceMember = "request"
	// CursorMember stands for a page link that only the upstream may write.
	CursorMember = "next_page"
)

// notInMemberName matches what some models' APIs refuse in the name of a tool's parameter.
var notInMemberName = lazy.Regexp(`[^A-Za-z0-9_.-]+`)

// Tool is a grant as an MCP tool, each call of which makes one of its requests.
type Tool struct {
	choices []choice
	// members has the name in the tool's input of each free part.
	members map[freePart]string
}

// choice is one of the requests that a tool can send.
type choice struct {
	*Request
	label string
	parts []freePart
}

// Tool returns the compiled grant as a tool, or nil if it has no plain HTTP request.
func (g *Grant) Tool() *Tool {
	t := &Tool{members: map[freePart]string{}}
	var parts []freePart
	for i, request := range g.All() {
		if !request.given() || request.MCP != nil {
			continue
		}
		label := request.fixed.Method + " " + request.Path
		if slices.ContainsFunc(t.choices, func(c choice) bool { return c.label == label }) {
			label += fmt.Sprintf(" (number %d)", i+1)
		}
		t.choices = append(t.choices, choice{request, label, request.freeParts()})
		for _, part := range request.freeParts() {
			if !slices.Contains(parts, part) {
				parts = append(parts, part)
			}
		}
	}
	if t.choices == nil {
		return nil
	}
	// A part goes by its own name if no other has that, and else with its kind in front.
	wanted, taken := map[string]int{choiceMember: 1, CursorMember: 1}, map[string]bool{choiceMember: true, CursorMember: true}
	for _, part := range parts {
		wanted[part.shortName()]++
	}
	for _, part := range parts {
		name := part.shortName()
		if wanted[name] > 1 && part.Name != "" {
			name = part.Kind + "_" + name
		}
		for taken[name] {
			name += "_"
		}
		t.members[part], taken[name] = name, true
	}
	return t
}

func (p freePart) shortName() string {
	name := strings.Trim(notInMemberName().ReplaceAllString(strings.TrimPrefix(p.Name, "variables."), "_"), "_")
	return fmt.Sprintf("%.48s", cmp.Or(name, p.Kind))
}

// ReadOnly reports whether HTTP promises that none of the tool's requests changes anything.
func (t *Tool) ReadOnly() bool {
	return !slices.ContainsFunc(t.choices, func(c choice) bool {
		return c.fixed.Method != http.MethodGet && c.fixed.Method != http.MethodHead
	})
}

// Summary says what the tool sends, for an action that has no description.
func (t *Tool) Summary() string { return "Sends " + strings.Join(labelsOf(t.choices), " or ") + "." }

func labelsOf(choices []choice) (labels []string) {
	for _, c := range choices {
		labels = append(labels, c.label)
	}
	return labels
}

// Schema returns the JSON Schema of the tool's free parts.
func (t *Tool) Schema() map[string]any {
	properties, required := map[string]any{}, []string{}
	for part, name := range t.members {
		usedBy := slices.DeleteFunc(slices.Clone(t.choices), func(c choice) bool { return !slices.Contains(c.parts, part) })
		schema := usedBy[0].schemaOf(part)
		if len(usedBy) < len(t.choices) {
			schema["description"] = fmt.Sprintf("%s Only for %s.", schema["description"], strings.Join(labelsOf(usedBy), " or "))
		} else if part.Kind == "file" && usedBy[0].Files[part.Name] != "" || part.Kind == "mail" && part.Name != "in_reply_to" {
			required = append(required, name)
		}
		properties[name] = schema
	}
	if len(t.choices) > 1 {
		properties[choiceMember] = map[string]any{
			"type": "string", "enum": labelsOf(t.choices), "description": "The request to send. A call sends one.",
		}
		required = append(required, choiceMember)
	}
	if slices.ContainsFunc(t.choices, func(c choice) bool { return c.Follow != nil && len(c.Follow.Query) > 0 }) {
		properties[CursorMember] = map[string]any{"type": "string", "description": "From an earlier result, to get the page after it."}
	}
	slices.Sort(required)
	return map[string]any{"type": "object", "properties": properties, "required": required, "additionalProperties": false}
}

func (c choice) schemaOf(part freePart) map[string]any {
	text := func(description string) map[string]any {
		return map[string]any{"type": "string", "description": description}
	}
	var schema map[string]any
	switch {
	case part.Kind == "path":
		return text("The rest of the path below " + c.Path + ", not percent-encoded.")
	case part.Kind == "mail":
		return text(mailParts[part.Name])
	case part.Kind == "body" && c.Mail != nil:
		return text("For a reply, the id of its thread.")
	case part.Kind == "body" && part.Name == "" && !c.fixed.sendsJSON():
		return text("The body, as " + c.fixed.Headers["Content-Type"] + ".")
	case part.Kind == "body" && part.Name == "":
		return map[string]any{"description": "The JSON body."}
	case part.Kind == "body" && c.GraphQL != nil:
		return map[string]any{"description": "The GraphQL variable " + strings.TrimPrefix(part.Name, "variables.") + "."}
	case part.Kind == "body":
		return map[string]any{"description": "The member " + part.Name + " of the JSON body."}
	case part.Kind == "file":
		schema = map[string]any{
			"type": "object", "description": "The form's file " + part.Name + ".", "additionalProperties": false,
			"properties": map[string]any{
				"name": text("The file's name, unless the action fixes it."), "type": text("Its media type."),
				"text": text("Its content, if that is text."), "base64": text("Its content, if that is not text."),
			},
		}
	default:
		kinds := map[string]string{"query": "The query parameter ", "header": "The header ", "form": "The form's field "}
		schema = text(kinds[part.Kind] + part.Name + ".")
	}
	if part.Repeats {
		return map[string]any{"type": "array", "description": schema["description"], "items": schema, "maxItems": maxRepeats}
	}
	return schema
}

func (r *rule) sendsJSON() bool {
	return r.Headers["Content-Type"] == "" || isJSON(r.Headers["Content-Type"])
}
