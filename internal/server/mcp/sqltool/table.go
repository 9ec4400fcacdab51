package sqltool

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jitissuer/jit-issuer/secret"
)

const (
	// A result has at most maxRows rows and maxResultBytes of them, which is about what clients show a model.
	maxRows        = 1000
	maxResultBytes = 96 << 10
	// maxValueBytes is where a value is cut, and maxRowBytes the most that is read for one row.
	maxValueBytes = 16 << 10
	maxRowBytes   = 8 << 20
)

// kind says how a column's text becomes JSON.
type kind int

const (
	asText kind = iota
	asNumber
	asBoolean
)

type column struct {
	Name string `json:"name"`
	Type string `json:"type,omitempty"`
	kind kind
}

// table gathers a statement's result, within the limits.
type table struct {
	Columns []column         `json:"columns"`
	Rows    []jsontext.Value `json:"rows"`
	// Affected is set for a statement that the database counts changes for.
	Affected *int64 `json:"rows_affected,omitzero"`
	// Truncated says what was left out, if anything.
	Truncated string `json:"truncated,omitempty"`

	password []byte
	bytes    int
	full     bool
}

func outputSchema() object {
	return object{"type": "object", "required": []string{"columns", "rows"}, "properties": object{
		"columns": object{"type": "array", "items": object{"type": "object", "properties": object{
			"name": object{"type": "string"}, "type": object{"type": "string"},
		}}},
		"rows":          object{"type": "array", "items": object{"type": "array", "items": object{}}},
		"rows_affected": object{"type": "integer"},
		"truncated":     object{"type": "string", "description": "What was left out."},
	}}
}

func newTable(password secret.Value) *table { return &table{password: []byte(password.Reveal())} }

func (t *table) addColumn(name []byte, typeName string, k kind) {
	t.Columns = append(t.Columns, column{fmt.Sprintf("%.64s", t.text(name)), strings.ToLower(typeName), k})
}

// addRow takes the text of each value, or nil for NULL. It drops the row if the table is full.
func (t *table) addRow(values [][]byte) {
	if t.full {
		return
	}
	row, size := make([]jsontext.Value, len(values)), 2
	for i := 0; i < min(len(values), len(t.Columns)) && t.bytes+size <= maxResultBytes; i++ {
		row[i] = t.value(values[i], t.Columns[i].kind)
		size += len(row[i]) + 1
	}
	encoded, err := json.Marshal(row)
	t.full = err != nil || len(t.Rows) == maxRows || t.bytes+size > maxResultBytes
	if t.full {
		t.Truncated = fmt.Sprintf("Only the first %d rows are here, since a result holds %d rows and %d KiB at most; "+
			"select less, or page with LIMIT and OFFSET. An INSERT, UPDATE or DELETE was carried out whole, so do not repeat one.",
			len(t.Rows), maxRows, maxResultBytes>>10)
		return
	}
	t.Rows, t.bytes = append(t.Rows, encoded), t.bytes+size
}

func (t *table) value(text []byte, k kind) jsontext.Value {
	switch {
	case text == nil:
		return jsontext.Value("null")
	case k == asBoolean:
		return strconv.AppendBool(nil, string(text) == "t")
	case k == asNumber && isExactNumber(text):
		return bytes.Clone(text)
	case len(text) > maxValueBytes:
		t.Truncated = fmt.Sprintf("Values longer than %d KiB are cut.", maxValueBytes>>10)
	}
	quoted, _ := jsontext.AppendQuote(nil, t.text(text)) // It is valid UTF-8.
	return quoted
}

// isExactNumber reports whether text is a JSON number that a reader with floats would not round.
func isExactNumber(text []byte) bool {
	if value := jsontext.Value(text); value.Kind() != '0' || !value.IsValid() {
		return false
	}
	whole, err := strconv.ParseInt(string(text), 10, 64)
	return bytes.ContainsAny(text, ".eE") || err == nil && -1<<53 < whole && whole < 1<<53
}

// text returns what the database sent, without the login's password, in hex if it is not UTF-8, and cut if it is long.
func (t *table) text(raw []byte) string {
	length := len(raw)
	if len(t.password) > 0 && bytes.Contains(raw, t.password) {
		raw = bytes.ReplaceAll(raw, t.password, []byte("[redacted]"))
	}
	text := strings.ToValidUTF8(string(raw[:min(len(raw), maxValueBytes)]), "")
	if !utf8.Valid(raw) {
		text = "0x" + hex.EncodeToString(raw[:min(len(raw), maxValueBytes)])
	}
	if len(raw) > maxValueBytes {
		text += fmt.Sprintf("[cut: %d bytes in all]", length)
	}
	return text
}

// result has the table as structured content, and as text for a client that shows its model only that.
func (t *table) result() (*mcp.CallToolResult, error) {
	encoded, err := json.Marshal(t)
	return &mcp.CallToolResult{
		Content: []mcp.Content{&mcp.TextContent{Text: string(encoded)}}, StructuredContent: jsontext.Value(encoded),
	}, err
}
