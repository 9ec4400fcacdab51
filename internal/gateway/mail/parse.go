package mail

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"mime"
	netmail "net/mail"
	"net/textproto"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/jitissuer/jit-issuer/internal/lazy"
)

// maxHeaderBytes has room for 100 recipients with their names, and the references of a long thread.
const maxHeaderBytes = 64 << 10

var (
	headerName = lazy.Regexp(`^[A-Za-z0-9_-]{1,64}$`)

	// kept is the headers that a message may have once. Any other is dropped, unless it is in redirecting.
	kept = []string{"From", "To", "Cc", "Bcc", "Subject", "In-Reply-To", "References", "Content-Type", "Content-Transfer-Encoding"}
	// redirecting headers, like all of Resent-*, send the message, a reply or a receipt to an address of their own.
	// Dropping one silently would not do what the agent meant.
	redirecting = []string{
		"Reply-To", "Sender", "Return-Path", "Apparently-To", "Envelope-To", "Errors-To", "Mail-Followup-To", "Mail-Reply-To",
		"Disposition-Notification-To", "Return-Receipt-To",
	}
	// typeParameters are those of Content-Type that a reader needs for text and multipart.
	typeParameters = []string{"boundary", "charset", "delsp", "format", "micalg", "protocol", "type"}

	// addressParser takes a name in any character set, since names are dropped.
	addressParser = netmail.AddressParser{WordDecoder: &mime.WordDecoder{
		CharsetReader: func(_ string, input io.Reader) (io.Reader, error) { return input, nil },
	}}
)

// Parse reads a message in the format of RFC 5322, whose header lines may also all end in LF.
func Parse(raw []byte) (*Message, error) {
	lines, body, err := splitHeader(raw)
	if err != nil {
		return nil, err
	}
	headers, err := unfold(lines)
	if err != nil {
		return nil, err
	}
	m := &Message{}
	if err := cmp.Or(m.readAddresses(headers), m.readThread(headers), m.readBody(body), m.readContent(headers)); err != nil {
		return nil, err
	}
	return m, nil
}

// splitHeader returns the header's lines without their ends, and all that follows the empty line.
func splitHeader(raw []byte) (lines []string, body []byte, err error) {
	size, usesCRLF := 0, false
	for line := range bytes.Lines(raw) {
		size += len(line)
		if size > maxHeaderBytes {
			return nil, nil, fmt.Errorf("the headers must have at most %d KiB", maxHeaderBytes>>10)
		}
		line, ended := bytes.CutSuffix(line, []byte("\n"))
		line, hasCR := bytes.CutSuffix(line, []byte("\r"))
		if lines == nil {
			usesCRLF = hasCR
		}
		switch {
		case !ended: // This is the last line, so the loop ends with the error below.
		case hasCR != usesCRLF:
			return nil, nil, errors.New("the headers' lines must all end in CRLF, or all in LF")
		case len(line) == 0:
			return lines, raw[size:], nil
		case bytes.ContainsFunc(line, func(r rune) bool { return r < ' ' && r != '\t' || r == 0x7f }) || !utf8.Valid(line):
			return nil, nil, errors.New("the headers must be UTF-8, with no bare CR or other control character")
		default:
			lines = append(lines, string(line))
		}
	}
	return nil, nil, errors.New("an empty line must follow the headers")
}

// unfold joins continuation lines, and returns the value of each header that is kept, by its canonical name.
func unfold(lines []string) (map[string]string, error) {
	headers := map[string]string{}
	for start, end := 0, 0; start < len(lines); start = end {
		for end = start + 1; end < len(lines) && strings.ContainsAny(lines[end][:1], " \t"); end++ {
			// Some readers take such a line for the end of the headers.
			if strings.Trim(lines[end], " \t") == "" {
				return nil, fmt.Errorf("line %d must not be only spaces", end+1)
			}
		}
		name, value, hasColon := strings.Cut(strings.Join(lines[start:end], ""), ":")
		if !hasColon || !headerName().MatchString(name) {
			return nil, fmt.Errorf("line %d must be a header, with no space before its colon", start+1)
		}
		name = textproto.CanonicalMIMEHeaderKey(name)
		switch _, repeated := headers[name]; {
		case repeated:
			return nil, fmt.Errorf("the header %s must be given once", name)
		case strings.HasPrefix(name, "Resent-") || slices.Contains(redirecting, name):
			return nil, fmt.Errorf("the header %s is not allowed", name)
		case slices.Contains(kept, name):
			headers[name] = strings.Trim(value, " \t")
		}
	}
	return headers, nil
}

// readAddresses drops names, comments and the brackets of groups. It does not read From, since that is not the agent's
// to choose.
func (m *Message) readAddresses(headers map[string]string) (err error) {
	read := func(name string) (addresses []string) {
		if headers[name] == "" {
			return nil
		}
		list, fault := addressParser.ParseList(headers[name])
		for _, entry := range list {
			addresses = append(addresses, entry.Address)
		}
		if fault != nil || !AreAddresses(addresses) {
			err = fmt.Errorf("the header %s must list plain addresses with commas, as in Bob <bob@example.com>, carol@example.com", name)
		}
		return addresses
	}
	m.To, m.Cc, m.Bcc = read("To"), read("Cc"), read("Bcc")
	return err
}

// readThread reads the headers by which a message joins a thread.
func (m *Message) readThread(headers map[string]string) error {
	subject, err := new(mime.WordDecoder).DecodeHeader(headers["Subject"])
	if err != nil {
		return errors.New("the subject must be encoded as UTF-8 or ISO-8859-1")
	}
	inReplyTo, replyOK := messageIDs(headers["In-Reply-To"])
	references, referencesOK := messageIDs(headers["References"])
	if !replyOK || !referencesOK {
		return errors.New("the headers In-Reply-To and References must list only ids, such as <id@example.com>")
	}
	m.inReplyTo, m.references = inReplyTo, references
	return m.setSubject(subject)
}

// readBody ends every line in CRLF. Servers disagree on other ends, which can make one of them see a second message.
func (m *Message) readBody(body []byte) error {
	crlf, lf := []byte("\r\n"), []byte("\n")
	if bytes.Count(body, []byte("\r")) != bytes.Count(body, crlf) || bytes.IndexByte(body, 0) >= 0 {
		return errors.New("the body must have no bare CR and no NUL; encode such content as base64")
	}
	m.body = bytes.ReplaceAll(bytes.ReplaceAll(body, crlf, lf), lf, crlf)
	return nil
}

// readContent refuses message/*, of which a reader may take the inner headers for the message's own.
func (m *Message) readContent(headers map[string]string) error {
	mediaType, parameters, err := mime.ParseMediaType(cmp.Or(headers["Content-Type"], "text/plain; charset=utf-8"))
	maps.DeleteFunc(parameters, func(name, _ string) bool { return !slices.Contains(typeParameters, name) })
	m.mediaType, m.contentType = mediaType, mime.FormatMediaType(mediaType, parameters)
	isText, isMultipart := strings.HasPrefix(mediaType, "text/"), strings.HasPrefix(mediaType, "multipart/")
	isPlain := isPlainASCII(strings.Join(slices.Collect(maps.Values(parameters)), " "))
	isAllowed := isText || isMultipart && parameters["boundary"] != ""
	if err != nil || !isAllowed || !isPlain || len(m.contentType) > maxValue {
		return errors.New("the header Content-Type must be text/*, or multipart/* with a boundary")
	}
	m.encoding = strings.ToLower(headers["Content-Transfer-Encoding"])
	switch {
	case m.encoding == "" || m.encoding == "7bit" || m.encoding == "8bit":
		m.encoding = "7bit"
		if slices.ContainsFunc(m.body, func(b byte) bool { return b >= utf8.RuneSelf }) {
			m.encoding = "8bit"
		}
	case isMultipart || m.encoding != "quoted-printable" && m.encoding != "base64":
		return errors.New("the header Content-Transfer-Encoding must be 7bit or 8bit, or for text quoted-printable or base64")
	}
	return nil
}
