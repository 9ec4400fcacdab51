package mail

import (
	"cmp"
	"encoding/base64"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/net/html"
)

// shownHeaders are what a model needs to understand a message and to answer it.
var shownHeaders = []string{"from", "to", "cc", "reply-to", "date", "subject", "message-id"}

// gmailMessage is a Message of Gmail's API, or a Thread if it has Messages.
type gmailMessage struct {
	ID       string         `json:"id"`
	ThreadID string         `json:"threadId"`
	LabelIDs []string       `json:"labelIds"`
	Snippet  string         `json:"snippet"`
	Payload  *gmailPart     `json:"payload"`
	Messages []gmailMessage `json:"messages"`
}

type gmailPart struct {
	MimeType string `json:"mimeType"`
	Filename string `json:"filename"`
	Headers  []struct {
		Name  string `json:"name"`
		Value string `json:"value"`
	} `json:"headers"`
	Body struct {
		Data string `json:"data"`
	} `json:"body"`
	Parts []gmailPart `json:"parts"`
}

type readableMessage struct {
	ID          string            `json:"id"`
	ThreadID    string            `json:"threadId,omitempty"`
	LabelIDs    []string          `json:"labelIds,omitempty"`
	Headers     map[string]string `json:"headers,omitempty"`
	Text        string            `json:"text,omitempty"`
	Snippet     string            `json:"snippet,omitempty"`
	Attachments []string          `json:"attachments,omitempty"`
	Messages    []readableMessage `json:"messages,omitempty"`
}

// Decode reads base64 as Google's APIs do: in either alphabet, with or without padding.
func Decode(text string) ([]byte, error) {
	if strings.ContainsAny(text, "+/") {
		return base64.RawStdEncoding.DecodeString(strings.TrimRight(text, "=\r\n"))
	}
	return base64.RawURLEncoding.DecodeString(strings.TrimRight(text, "=\r\n"))
}

// Readable rewrites a message or a thread from Gmail's API for a model, which cannot be relied on to read base64. Any
// other reply is returned as it is.
func Readable(reply []byte) []byte {
	var m gmailMessage
	if json.Unmarshal(reply, &m) != nil || m.ID == "" || m.Payload == nil && m.Messages == nil {
		return reply
	}
	out, err := json.Marshal(m.readable(), json.Deterministic(true), jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return reply
	}
	return out
}

func (m *gmailMessage) readable() readableMessage {
	r := readableMessage{ID: m.ID, ThreadID: m.ThreadID, LabelIDs: m.LabelIDs, Headers: map[string]string{}}
	for _, inner := range m.Messages {
		r.Messages = append(r.Messages, inner.readable())
	}
	if m.Payload != nil {
		for _, header := range m.Payload.Headers {
			if name := strings.ToLower(header.Name); slices.Contains(shownHeaders, name) {
				r.Headers[name] = header.Value
			}
		}
		r.Text, r.Attachments = m.Payload.text(), m.Payload.fileNames()
	}
	if r.Text == "" {
		r.Snippet = m.Snippet
	}
	return r
}

// text joins the text of the parts that are not attachments. In a multipart/alternative it takes the first part that
// has text, which by RFC 2046 is the plainest.
func (p *gmailPart) text() string {
	data, _ := Decode(p.Body.Data) // What decodes before a fault is still worth showing.
	switch {
	case p.Filename != "":
		return ""
	case p.MimeType == "text/plain":
		return strings.TrimSpace(strings.ReplaceAll(string(data), "\r\n", "\n"))
	case p.MimeType == "text/html":
		return htmlText(string(data))
	}
	var texts []string
	for _, part := range p.Parts {
		if text := part.text(); text != "" {
			texts = append(texts, text)
		}
	}
	if p.MimeType == "multipart/alternative" {
		return cmp.Or(texts...)
	}
	return strings.Join(texts, "\n\n")
}

func (p *gmailPart) fileNames() (names []string) {
	if p.Filename != "" {
		return []string{p.Filename}
	}
	for _, part := range p.Parts {
		names = append(names, part.fileNames()...)
	}
	return names
}

// htmlText returns a page's words, with a line for each block.
func htmlText(page string) string {
	var text strings.Builder
	tokens, inCode := html.NewTokenizer(strings.NewReader(page)), false
	for kind := tokens.Next(); kind != html.ErrorToken; kind = tokens.Next() {
		if kind == html.TextToken {
			if !inCode {
				text.WriteString(strings.ReplaceAll(string(tokens.Text()), "\n", " "))
			}
			continue
		}
		name, _ := tokens.TagName()
		inCode = kind == html.StartTagToken && (string(name) == "style" || string(name) == "script")
		switch string(name) {
		case "br", "p", "div", "li", "tr", "blockquote", "title", "h1", "h2", "h3", "h4", "h5", "h6":
			text.WriteByte('\n')
		case "td", "th":
			text.WriteByte(' ')
		}
	}
	var lines []string
	for line := range strings.Lines(text.String()) {
		if words := strings.Fields(line); len(words) > 0 {
			lines = append(lines, strings.Join(words, " "))
		}
	}
	return strings.Join(lines, "\n")
}
