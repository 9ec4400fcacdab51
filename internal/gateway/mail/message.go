// Package mail reads a mail message that an agent wrote, and writes it anew. What it writes has only headers that it
// composed itself, in ASCII and in one spelling, so that no mail server can find a recipient there that it did not.
// Errors name a header at most, and never quote a value.
package mail

import (
	"bytes"
	"encoding/base64"
	"errors"
	"mime/quotedprintable"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/jitissuer/jit-issuer/internal/lazy"
)

const (
	// maxAddress is SMTP's limit.
	maxAddress = 254
	// maxValue keeps a header that is written on one line below RFC 5322's 998 bytes.
	maxValue = 900
	// wordBytes keeps an encoded word, after "Subject: ", within RFC 2047's line of 76.
	wordBytes = 39
)

var (
	// plainAddress leaves out what servers read in different ways: quotes, the routes of % and !, a literal for the
	// domain, anything but ASCII, and the ? of an encoded word.
	plainAddress = lazy.Regexp(`^[\w#$&'*+/=^{}~-]+(\.[\w#$&'*+/=^{}~-]+)*@[A-Za-z0-9-]+(\.[A-Za-z0-9-]+)*$`)
	messageID    = lazy.Regexp(`^[\w!#$%&'*+/=^{|}~.@:\[\]-]+$`)
)

// Message is what is kept of a message. Its addresses have no names.
type Message struct {
	From        string
	To, Cc, Bcc []string

	subject               string
	inReplyTo, references []string
	// mediaType is contentType without its parameters.
	mediaType, contentType, encoding string
	// body is as encoding says, and its lines end in CRLF.
	body []byte
}

// IsAddress reports whether text is one address and no more, of the kind that all servers read alike.
func IsAddress(text string) bool { return len(text) <= maxAddress && plainAddress().MatchString(text) }

// AreAddresses reports whether IsAddress holds for each of texts.
func AreAddresses(texts []string) bool {
	return !slices.ContainsFunc(texts, func(text string) bool { return !IsAddress(text) })
}

// Compose returns a message of plain text. inReplyTo may be empty.
func Compose(to []string, subject, text, inReplyTo string) (*Message, error) {
	m := &Message{To: to, mediaType: "text/plain", contentType: "text/plain; charset=utf-8", encoding: "quoted-printable"}
	if err := m.setSubject(subject); err != nil {
		return nil, err
	}
	ids, ok := messageIDs(inReplyTo)
	if !ok {
		return nil, errors.New("in_reply_to must be a Message-ID, such as <id@example.com>")
	}
	var body bytes.Buffer
	writer := quotedprintable.NewWriter(&body)
	_, err := writer.Write([]byte(text))
	err = errors.Join(err, writer.Close())
	m.inReplyTo, m.references, m.body = ids, ids, body.Bytes()
	return m, err
}

// IsPlainText reports whether the message has neither HTML nor attachments.
func (m *Message) IsPlainText() bool { return m.mediaType == "text/plain" }

func (m *Message) setSubject(text string) error {
	m.subject = strings.TrimSpace(strings.ReplaceAll(text, "\t", " "))
	if !utf8.ValidString(m.subject) || strings.ContainsFunc(m.subject, unicode.IsControl) {
		return errors.New("the subject must be one line of UTF-8 text")
	}
	return nil
}

// messageIDs splits the value of In-Reply-To or References, and puts each id in angle brackets.
func messageIDs(value string) (ids []string, ok bool) {
	for id := range strings.FieldsFuncSeq(value, func(r rune) bool { return strings.ContainsRune(" \t,<>", r) }) {
		if len(id) > maxValue || !messageID().MatchString(id) {
			return nil, false
		}
		ids = append(ids, "<"+id+">")
	}
	return ids, true
}

// Bytes returns the message as RFC 5322 has it. The server adds Date, Message-ID and, if there is none, From.
func (m *Message) Bytes() ([]byte, error) {
	addresses := slices.Concat(m.To, m.Cc, m.Bcc)
	if m.From != "" {
		addresses = append(addresses, m.From)
	}
	if !AreAddresses(addresses) {
		return nil, errors.New("each address must be plain, such as bob@example.com")
	}
	var out bytes.Buffer
	for _, header := range [][2]string{
		{"From", m.From},
		{"To", strings.Join(m.To, ",\r\n ")},
		{"Cc", strings.Join(m.Cc, ",\r\n ")},
		{"Bcc", strings.Join(m.Bcc, ",\r\n ")},
		{"Subject", encodeSubject(m.subject)},
		{"In-Reply-To", strings.Join(m.inReplyTo, "\r\n ")},
		{"References", strings.Join(m.references, "\r\n ")},
		{"MIME-Version", "1.0"},
		{"Content-Type", m.contentType},
		{"Content-Transfer-Encoding", m.encoding},
	} {
		if header[1] != "" {
			out.WriteString(header[0] + ": " + header[1] + "\r\n")
		}
	}
	out.WriteString("\r\n")
	out.Write(m.body)
	return out.Bytes(), nil
}

// encodeSubject does not use mime.WordEncoder, which folds no line, and leaves ASCII as it is even if a reader would
// decode that.
func encodeSubject(text string) string {
	if len(text) <= maxValue && isPlainASCII(text) {
		return text
	}
	var words []string
	for text != "" {
		end := min(len(text), wordBytes)
		for end < len(text) && !utf8.RuneStart(text[end]) {
			end--
		}
		words = append(words, "=?utf-8?b?"+base64.StdEncoding.EncodeToString([]byte(text[:end]))+"?=")
		text = text[end:]
	}
	return strings.Join(words, "\r\n ")
}

// isPlainASCII reports whether text is printable, and holds nothing that could be an encoded word.
func isPlainASCII(text string) bool {
	return !strings.Contains(text, "=?") && !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' })
}
