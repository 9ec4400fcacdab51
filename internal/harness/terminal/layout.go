package terminal

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/jitissuer/jit-issuer/internal/printable"
)

const (
	minColumns, minRows = 44, 10
	// spaciousRows is the height from which blank rows part the question.
	spaciousRows = 18
	labelColumns = 15

	clearScreen = csi + "0m" + csi + "2J"
	// Colours are given in RGB, since a program can redefine the palette and the default colours. Each follows its
	// nearest palette colour, for terminals that lack RGB.
	background = csi + "48;5;17m" + csi + "48;2;16;26;66m"
	white      = csi + "38;5;231m" + csi + "38;2;255;255;255m"
	yellow     = csi + "38;5;221m" + csi + "38;2;255;215;120m"
	grey       = csi + "38;5;250m" + csi + "38;2;190;190;190m"
)

type size struct{ columns, rows int }

func (s size) fitsQuestion() bool { return s.columns >= minColumns && s.rows >= minRows }

// row is one row of the screen.
type row struct{ colour, text string }

// field is a labelled part of a question, wrapped to the screen's width.
type field struct {
	label, colour string
	lines         []string
}

// layout returns no more rows than fit the screen. The last is where the person types.
func (p *prompt) layout(screen size) []row {
	if p.screen != (size{}) && p.screen != screen {
		p.page = 0 // The parts are now others, so going on from the same one would skip some lines.
	}
	p.screen = screen
	if !screen.fitsQuestion() {
		lines := wrap(max(screen.columns-1, 2), "issuer: enlarge the window to see a question, or press n to refuse.")
		var rows []row
		for _, line := range lines[:min(len(lines), screen.rows)] {
			rows = append(rows, row{yellow, line})
		}
		return rows
	}
	var gap []row
	if screen.rows >= spaciousRows {
		gap = []row{{}}
	}
	request := " Type a code, then Enter: "
	if p.wrongTries > 0 {
		request = " Not that. Type a new code: "
	}
	head := slices.Concat([]row{{yellow, " issuer: the agent asks for permission"}}, gap)
	foot := slices.Concat(gap, []row{
		{yellow, fmt.Sprintf(" y%s once   t%s for this turn   n no", p.code, p.code)},
		{white, request + p.typed},
	})

	width := screen.columns - labelColumns - 1
	fields := []field{
		{"Action", white, wrap(width, p.Call, p.Description)},
		{"Allows", white, wrap(width, append([]string{"at " + p.Backend}, grantLines(p.Grant)...)...)},
		{"Lasts", white, []string{"up to " + shortDuration(p.TTL)}},
	}
	input := printable.Input(p.Input, func(line string) []string { return wrap(width-2, line) })
	switch {
	case input != nil:
		fields = slices.Insert(fields, 1, field{"Input", white, input})
		foot[len(gap)].text = fmt.Sprintf(" y%s once  t%s this input, all turn  n no", p.code, p.code)
	case p.Command != "":
		fields = append(fields, field{"Agent's word", grey, wrap(width, "it runs: "+p.Command)})
	}
	var body []row
	heights := shareRows(fields, screen.rows-len(head)-len(foot))
	for i, height := range heights {
		body = append(body, fields[i].rows(height, p.page)...)
	}
	// A yes covers all of the input, so its code is shown only once the last part has been.
	if len(input) > heights[1] && (p.page+1)*(heights[1]-1) < len(input) {
		foot[len(gap)].text = " Tab to read all of the input   n no"
	}
	return slices.Concat(head, body, foot)
}

// shareRows gives each field up to two rows. The rest go to the first two fields, and only then to the others.
func shareRows(fields []field, free int) []int {
	heights := make([]int, len(fields))
	grow := func(count, limit int) {
		for height := 1; height <= limit; height++ {
			for i, f := range fields[:count] {
				if free > 0 && heights[i] < min(height, len(f.lines)) {
					heights[i]++
					free--
				}
			}
		}
	}
	all := free
	grow(len(fields), 2)
	grow(2, all)
	grow(len(fields), all)
	return heights
}

// rows returns the field in height rows. If it needs more, they hold one part of it, and the last says so.
func (f field) rows(height, page int) []row {
	lines, note := f.lines, ""
	if len(lines) > height {
		parts := slices.Collect(slices.Chunk(lines, height-1))
		lines = make([]string, height-1)
		copy(lines, parts[page%len(parts)])
		note = fmt.Sprintf("   (cut: part %d of %d; Tab for more)", page%len(parts)+1, len(parts))
	}
	var rows []row
	label := f.label
	for _, line := range lines {
		rows, label = append(rows, row{f.colour, fmt.Sprintf(" %-*s%s", labelColumns-1, label, line)}), ""
	}
	if note != "" {
		rows = append(rows, row{yellow, note})
	}
	return rows
}

// wrap makes each text printable, and breaks it into lines of at most width columns, after a space if one is near.
// Terminals disagree on the width of characters outside ASCII, so each counts as two.
func wrap(width int, texts ...string) (lines []string) {
	for _, text := range texts {
		for rest := printable.Line(text); rest != ""; {
			end, used := len(rest), 0
			for i, char := range rest {
				used++
				if char > unicode.MaxASCII {
					used++
				}
				if used > width {
					end = i
					break
				}
			}
			if space := strings.LastIndexByte(rest[:end], ' '); end < len(rest) && space > end*2/3 {
				end = space + 1
			}
			lines, rest = append(lines, rest[:end]), rest[end:]
		}
	}
	return lines
}

// grantLines returns a line for each member of a JSON object, and for each object in a member's list.
func grantLines(grant string) (lines []string) {
	var members map[string]any
	decoder := json.NewDecoder(strings.NewReader(grant))
	decoder.UseNumber()
	if !json.Valid([]byte(grant)) || decoder.Decode(&members) != nil {
		return []string{grant}
	}
	for _, name := range slices.Sorted(maps.Keys(members)) {
		values := []any{members[name]}
		if list, _ := members[name].([]any); slices.ContainsFunc(list, isObject) {
			values = list
		}
		for _, value := range values {
			lines = append(lines, readable(name)+": "+readable(value))
		}
	}
	return lines
}

func isObject(value any) bool {
	_, ok := value.(map[string]any)
	return ok
}

var plainWord = regexp.MustCompile(`^[\w/*.:@=+-]+$`)

// readable writes a JSON value with quotes only around the strings that could be misread without them.
func readable(value any) string {
	var items []string
	switch value := value.(type) {
	case nil:
		return "null"
	case string:
		if plainWord.MatchString(value) {
			return value
		}
		return strconv.Quote(value)
	case []any:
		for _, item := range value {
			items = append(items, readable(item))
		}
		return "[" + strings.Join(items, ", ") + "]"
	case map[string]any:
		for _, name := range slices.Sorted(maps.Keys(value)) {
			items = append(items, readable(name)+": "+readable(value[name]))
		}
		return "{" + strings.Join(items, ", ") + "}"
	}
	return fmt.Sprint(value)
}

// shortDuration writes 5m0s as 5m.
func shortDuration(d time.Duration) string {
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(d.Round(time.Second).String())
}

// paint returns what draws rows over the whole screen, and leaves the cursor after the last.
func paint(rows []row, screen size) string {
	var out strings.Builder
	out.WriteString(background + white)
	for i := range screen.rows {
		// Spaces, because not every terminal erases with the background colour.
		fmt.Fprintf(&out, "%s%dH%s", csi, i+1, strings.Repeat(" ", screen.columns))
	}
	for i, r := range rows {
		fmt.Fprintf(&out, "%s%dH%s%s", csi, i+1, r.colour, r.text)
	}
	return out.String()
}
