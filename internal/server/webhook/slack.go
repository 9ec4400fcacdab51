package webhook

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/internal/printable"
)

type object = map[string]any

const (
	maxSectionBytes = 3000
	// maxValueRunes keeps a value within a section, even if all of it is escaped.
	maxValueRunes = 500
	// maxInputSections keeps a message within Slack's 50 blocks and 40,000 characters.
	maxInputSections = 12
)

var slackEscapes = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")

// slackMessage uses markup only for what the config and the issuer wrote. All else
// is plain_text, in which Slack reads no mention or link.
func slackMessage(a api.Approval) object {
	headline := fmt.Sprintf("A call of %s waits for approval until %s. <%s|Review it in the console>",
		slackEscapes.Replace(a.Action), a.ExpiresAt.UTC().Format("2 Jan 15:04 MST"), slackEscapes.Replace(a.URL))
	blocks := []object{{"type": "section", "text": object{"type": "mrkdwn", "text": headline, "verbatim": true}}}
	for _, field := range [][2]string{
		{"Principal", a.Principal},
		{"Agent", strings.Join(append([]string{a.Agent}, a.Parents...), ", under ")},
		{"Task", a.Task},
		{"Arguments", a.Args.String()},
		{"Labels seen", strings.Join(a.Seen, ", ")},
		{fmt.Sprintf("Grant at %s, for %v", a.Backend, time.Duration(a.TTL)), string(a.Grant)},
	} {
		value := []rune(printable.Line(cmp.Or(field[1], "none")))
		if len(value) > maxValueRunes {
			value = append(value[:maxValueRunes], []rune(" [cut short; the console has the rest]")...)
		}
		blocks = append(blocks, plainSection(slackEscapes.Replace(field[0]+": "+string(value))))
	}
	return object{"text": headline, "blocks": append(blocks, inputSections(a)...), "unfurl_links": false, "unfurl_media": false}
}

func plainSection(escaped string) object {
	return object{"type": "section", "text": object{"type": "plain_text", "text": escaped, "emoji": false}}
}

// inputSections has all of a tool call's input, unless its escapes make it longer than a message may be.
func inputSections(a api.Approval) (sections []object) {
	if a.Tool == "" {
		return nil
	}
	lines := printable.Input(a.Input, func(line string) (parts []string) {
		for part := range slices.Chunk([]rune(line), maxValueRunes) {
			parts = append(parts, string(part))
		}
		return parts
	})
	text := "The issuer calls the tool " + slackEscapes.Replace(a.Tool) + " with only this input:"
	for _, line := range lines {
		if line = slackEscapes.Replace(line); len(text)+len(line) < maxSectionBytes {
			text += "\n" + line
			continue
		}
		sections, text = append(sections, plainSection(text)), line
		if len(sections) == maxInputSections {
			text = "[cut short; the console has the rest]"
			break
		}
	}
	return append(sections, plainSection(text))
}
