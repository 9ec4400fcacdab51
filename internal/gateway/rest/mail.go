package rest

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/gateway/mail"
	"github.com/jitissuer/jit-issuer/internal/setting"
)

// Mail is a member of the JSON body that holds a whole mail message in base64, as Gmail takes one. Once rendered, it has
// At set, and addresses in Recipients and From.
type Mail struct {
	At         string   `yaml:"at" json:"at" doc:"The member that holds the message; body.raw by default."`
	Recipients []string `yaml:"recipients" json:"recipients" doc:"All who get the message, in To, Cc or Bcc, with {placeholders} for arguments."`
	From       string   `yaml:"from" json:"from,omitempty" doc:"The sender's address, which may be a {placeholder}; the account's own by default."`
	AnyContent bool     `yaml:"any_content" json:"any_content,omitzero" doc:"Allow HTML and attachments, and not only plain text."`
}

// mailParts are what a model gives for a message, in a tool's input.
var mailParts = map[string]string{
	"subject":     "The subject. A reply has that of its thread.",
	"text":        "The message, as plain text.",
	"in_reply_to": "For a reply, the Message-ID header of the message that it answers.",
}

func (m *Mail) at() string { return cmp.Or(m.At, "body.raw") }

// compileMail puts an empty string for the message into the body, so that its name is bound like any other.
func (g *Request) compileMail() error {
	g.recipients, g.from = nil, binding.Template{}
	if g.Mail == nil {
		return nil
	}
	member, inBody := strings.CutPrefix(g.Mail.at(), "body.")
	names := strings.Split(member, ".")
	switch {
	case g.GraphQL != nil || g.MCP != nil:
		return setting.Errorf("mail", "is part of a plain JSON body; remove graphql and mcp")
	case slices.Contains(strings.Split(g.Path, "/"), "upload"):
		return setting.Errorf("path", "an upload's body is the message itself, which mail does not read; remove /upload")
	case g.body == nil:
		g.body = map[string]any{}
	}
	if !inBody || addParents(g.body, names) != nil {
		return setting.Errorf("mail.at",
			"%.80q is not a member that the body leaves open; write body.raw, or body.message.raw for a draft", g.Mail.at())
	}
	memberAt(g.body, names[:len(names)-1]).(map[string]any)[names[len(names)-1]] = ""
	// Gmail also takes a message from payload, from a draft's id and from an upload.
	thread := strings.TrimSuffix(g.Mail.at(), names[len(names)-1]) + "threadId"
	for i, part := range g.Free {
		if !slices.Contains([]string{thread, "query.alt", "query.fields", "query.prettyPrint"}, part) {
			return setting.Errorf(fmt.Sprintf("free[%d]", i),
				"could name another message; beside mail, free only %s, query.alt, query.fields and query.prettyPrint", thread)
		}
	}
	return g.compileAddresses()
}

func (g *Request) compileAddresses() (err error) {
	compile := func(key, text string) (binding.Template, error) {
		t, err := g.compileText(key, text)
		if err == nil && len(t.Names()) == 0 && !mail.IsAddress(text) {
			err = setting.Errorf(key, "%.80q is not one plain address; write it like bob@example.com, or place an argument", text)
		}
		return t, err
	}
	if len(g.Mail.Recipients) == 0 {
		return setting.Errorf("mail.recipients", `is missing; list addresses or arguments, as in ["{to}"]`)
	}
	for i, text := range g.Mail.Recipients {
		t, err := compile(fmt.Sprintf("mail.recipients[%d]", i), text)
		if err != nil {
			return err
		}
		g.recipients = append(g.recipients, t)
	}
	if g.Mail.From == "" {
		return nil
	}
	if g.from, err = compile("mail.from", g.Mail.From); err != nil {
		return err
	}
	if slices.ContainsFunc(g.from.Names(), func(name string) bool { return g.action.Arg(name).List }) {
		return setting.Errorf("mail.from", "is one address, so its argument cannot be a list")
	}
	return nil
}

func (g *Request) renderMail(args binding.Args) (*Mail, error) {
	if g.Mail == nil {
		return nil, nil
	}
	expand := func(t binding.Template) ([]string, error) {
		addresses, err := t.Expand(args, asIs)
		if err == nil && !mail.AreAddresses(addresses) {
			err = fmt.Errorf("each value of %s must make one plain address, such as bob@example.com, with no name",
				strings.Join(t.Names(), " and "))
		}
		return addresses, err
	}
	m := &Mail{At: g.Mail.at(), AnyContent: g.Mail.AnyContent}
	for _, t := range g.recipients {
		addresses, err := expand(t)
		if err != nil {
			return nil, err
		}
		for _, address := range addresses {
			if m.recipient(address) == "" {
				m.Recipients = append(m.Recipients, address)
			}
		}
	}
	if g.Mail.From != "" {
		from, err := expand(g.from)
		if err != nil {
			return nil, err
		}
		m.From = from[0]
	}
	return m, nil
}

// recipient returns the grant's spelling of an address, or "" if the grant does not have it.
func (m *Mail) recipient(address string) string {
	if i := slices.IndexFunc(m.Recipients, func(granted string) bool { return strings.EqualFold(granted, address) }); i >= 0 {
		return m.Recipients[i]
	}
	return ""
}

// match reads the agent's message, and returns the one that goes upstream. Both are JSON strings.
func (m *Mail) match(got jsontext.Value) (jsontext.Value, error) {
	var encoded string
	notString := got.Kind() != '"' || json.Unmarshal(got, &encoded) != nil
	raw, err := mail.Decode(encoded)
	if notString || err != nil {
		return nil, fmt.Errorf("%s must be a mail message in base64url", m.At)
	}
	message, err := mail.Parse(raw)
	if err == nil {
		err = m.bind(message)
	}
	if err != nil {
		return nil, fmt.Errorf("in the message of %s, %w", m.At, err)
	}
	return encodeMessage(message)
}

// bind checks that a message's recipients are exactly the grant's, and replaces them and the sender by the grant's own
// spelling. An address that is named twice keeps its first place.
func (m *Mail) bind(message *mail.Message) error {
	var named []string
	for _, header := range []*[]string{&message.To, &message.Cc, &message.Bcc} {
		var addresses []string
		for _, address := range *header {
			granted := m.recipient(address)
			if granted == "" {
				return m.otherRecipients()
			}
			if !slices.Contains(named, granted) {
				named, addresses = append(named, granted), append(addresses, granted)
			}
		}
		*header = addresses
	}
	switch {
	case len(named) != len(m.Recipients):
		return m.otherRecipients()
	case !m.AnyContent && !message.IsPlainText():
		return errors.New("the content must be text/plain, since the grant does not have any_content")
	}
	message.From = m.From
	return nil
}

func (m *Mail) otherRecipients() error {
	return fmt.Errorf("the recipients in To, Cc and Bcc must be exactly %.300s", strings.Join(m.Recipients, ", "))
}

func encodeMessage(message *mail.Message) (jsontext.Value, error) {
	raw, err := message.Bytes()
	if err != nil {
		return nil, err
	}
	return append(base64.URLEncoding.AppendEncode([]byte{'"'}, raw), '"'), nil
}

// placeMail writes the message of a tool's call into the body.
func (d *Draft) placeMail() error {
	if d.mail["subject"] == "" || d.mail["text"] == "" {
		return errors.New("a message needs a subject and a text")
	}
	message, err := mail.Compose(d.rule.Mail.Recipients, d.mail["subject"], d.mail["text"], d.mail["in_reply_to"])
	if err != nil {
		return err
	}
	value, err := encodeMessage(message)
	if err != nil {
		return err
	}
	d.Body, err = withValueAt(d.Body, strings.Split(d.rule.Mail.At, ".")[1:], value)
	return err
}
