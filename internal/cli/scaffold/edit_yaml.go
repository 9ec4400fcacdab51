package scaffold

import (
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

var (
	// emptyValue matches how an empty collection or a null is written, if it is.
	emptyValue = regexp.MustCompile(`^(\[ *\]|\{ *\}|~|null|Null|NULL)?`)
	// flowToken matches a comment, a quoted scalar, a bracket or comma, or one word of a plain scalar.
	flowToken = regexp.MustCompile(`#.*|"(?:[^"\\]|\\(?s:.))*"|'[^']*'|[\[\]{},:]|[^\s\[\]{},]+`)
)

// edit writes c into the text, and reports whether it found the place. The caller must read the result back.
func (d *document) edit(c *change) bool {
	old := c.path[len(c.path)-1]
	if old.Line == 0 {
		d.insert(len(d.text), encode(c.to))
		return true
	}
	start := d.offset(old)
	switch inFlow := slices.ContainsFunc(c.path[:len(c.path)-1], isFlow); {
	case old.Kind == yaml.ScalarNode && !isNull(old):
		quote := map[yaml.Style]string{yaml.DoubleQuotedStyle: `"`, yaml.SingleQuotedStyle: `'`}[old.Style]
		written := quote + old.Value + quote
		if !strings.HasPrefix(d.text[start:], written) {
			return false
		}
		d.splice(start, start+len(written), encodeFlow(c.to))
	case len(old.Content) == 0 && len(c.path) > 1 && !inFlow:
		end := start + len(emptyValue.FindString(d.text[start:]))
		start = len(strings.TrimRight(d.text[:start], " "))
		d.splice(start, end, "")
		line, _, _ := strings.Cut(d.text[start:], "\n")
		d.insert(min(start+len(line)+1, len(d.text)), indented(encode(c.to), c.path[len(c.path)-2].Column+1))
	case isFlow(old):
		end, separator := flowEnd(d.text[start:])
		text := encodeFlow(c.to)
		d.splice(start+end, start+end, separator+text[1:len(text)-1])
	case inFlow:
		return false
	default:
		d.insert(d.blockEnd(old), indented(encode(c.to), old.Column-1))
	}
	return true
}

func isFlow(n *yaml.Node) bool { return n.Style&yaml.FlowStyle != 0 }

// offset returns where n starts in the text. The parser counts columns in characters.
func (d *document) offset(n *yaml.Node) int {
	line, column := 1, 1
	for i, r := range d.text {
		if line == n.Line && column == n.Column {
			return i
		}
		column++
		if r == '\n' {
			line, column = line+1, 1
		}
	}
	return len(d.text)
}

// blockEnd returns the offset after the last line of a block collection. A comment belongs to it only if it is indented
// further than the collection's entries.
func (d *document) blockEnd(n *yaml.Node) (end int) {
	offset, number := 0, 0
	for line := range strings.Lines(d.text) {
		offset, number = offset+len(line), number+1
		content := strings.TrimSpace(line)
		column := 1 + len(line) - len(strings.TrimLeft(line, " "))
		switch {
		case number < n.Line || content == "":
		case number == n.Line || column > n.Column:
			end = offset
		case content[0] == '#':
		case column < n.Column || content == "..." || content == "---" || n.Kind == yaml.SequenceNode && content[0] != '-':
			return end
		default:
			end = offset
		}
	}
	return end
}

// flowEnd returns the offset after the last entry of the flow collection that text starts with, and what must come
// before another.
func flowEnd(text string) (end int, separator string) {
	depth := 0
	for _, at := range flowToken.FindAllStringIndex(text, -1) {
		separatorAfter := ", "
		switch text[at[0]] {
		case '#':
			continue
		case ',':
			separatorAfter = " "
		case '[', '{':
			depth, separatorAfter = depth+1, ""
		case ']', '}':
			depth--
		}
		if depth == 0 {
			break
		}
		end, separator = at[1], separatorAfter
	}
	return end, separator
}

func encode(n *yaml.Node) string {
	var text strings.Builder
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	_ = encoder.Encode(n) // The nodes were parsed, and what is written is read back.
	_ = encoder.Close()
	return text.String()
}

// encodeFlow writes n on one line, without comments, as it may stand between brackets.
func encodeFlow(n *yaml.Node) string {
	var bare func(*yaml.Node) *yaml.Node
	bare = func(n *yaml.Node) *yaml.Node {
		out := &yaml.Node{Kind: n.Kind, Style: n.Style, Tag: n.Tag, Value: n.Value}
		for _, child := range n.Content {
			out.Style, out.Content = yaml.FlowStyle, append(out.Content, bare(child))
		}
		return out
	}
	list := strings.TrimSpace(encode(bare(&yaml.Node{Kind: yaml.SequenceNode, Content: []*yaml.Node{n}})))
	return strings.TrimSuffix(strings.TrimPrefix(list, "["), "]")
}

func indented(lines string, spaces int) string {
	var text strings.Builder
	for line := range strings.Lines(lines) {
		text.WriteString(strings.Repeat(" ", spaces) + line)
	}
	return text.String()
}
