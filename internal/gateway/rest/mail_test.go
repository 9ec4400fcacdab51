package rest

import (
	"encoding/base64"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
)

// sent is the JSON string of a message with those headers, as the gateway writes it.
func sent(headers string) string {
	const rest = "MIME-Version: 1.0\r\nContent-Type: text/plain; charset=utf-8\r\nContent-Transfer-Encoding: 7bit\r\n\r\nHi???>>>"
	return `"` + base64.URLEncoding.EncodeToString([]byte(headers+rest)) + `"`
}

func TestMailGoesOnlyToTheGrantsRecipients(t *testing.T) {
	written := func(headers string) string {
		return `"` + base64.RawStdEncoding.EncodeToString([]byte(headers+"\n\nHi???>>>")) + `"`
	}
	send := func(raw string) string { return `POST /send {"raw":` + raw + `}` }
	both := sent("To: a@example.com,\r\n b@example.com\r\n")
	const others = "!must be exactly a@example.com, b@example.com"
	outcomes(t, `method: POST, path: /send, free: [body.threadId], mail: {recipients: [a@example.com, b@example.com, B@example.com]}`, map[string]string{
		send(both): "",
		send(written("From: ceo@example.com\nTo: A <A@Example.com>, b@example.com")): send(both),
		send(written("Bcc: a@example.com, b@example.com\nTo: b@example.com")):        send(sent("To: b@example.com\r\nBcc: a@example.com\r\n")),
		`POST /send {"raw":` + both + `,"threadId":"7"}`:                             "",

		send(written("To: a@example.com")):                                         others,
		send(written("To: a@example.com, A@example.com")):                          others,
		send(written("Subject: none")):                                             others,
		send(written("To: a@example.com, b@example.com, e@example.com")):           others,
		send(written("To: a@example.com, b@example.com\nCc: g: e@example.com;")):   others,
		send(written("To: a@example.com, b@example.com\nBcc: a+e@example.com")):    others,
		send(written("To: a@example.com, b@example.com\nContent-Type: text/html")): "!any_content",
		send(`"not base64"`):                               "!body.raw must be a mail message",
		send(`null`):                                       "!body.raw must be a mail message",
		send(`[` + both + `]`):                             "!body.raw must be a mail message",
		`POST /send`:                                       "!body.raw must be a mail message",
		send(both + `,"raw":` + both):                      "!no member given twice",
		send(both + `,"Raw":` + both):                      "!body.Raw is not allowed",
		send(both + `,"payload":{"headers":[]}`):           "!body.payload is not allowed",
		`POST /send?uploadType=media {"raw":` + both + `}`: "!query.uploadType is not allowed",
		`POST /upload/send {"raw":` + both + `}`:           "!the path must be",
	})
	draft := func(raw string) string { return `POST /drafts {"message":{"raw":` + raw + `}}` }
	outcomes(t, `method: POST, path: /drafts, mail: {at: body.message.raw, recipients: [a@example.com], from: desk@example.com}`, map[string]string{
		draft(written("From: ceo@example.com\nTo: a@example.com")):                        draft(sent("From: desk@example.com\r\nTo: a@example.com\r\n")),
		draft(written("To: e@example.com")):                                               "!must be exactly a@example.com",
		`POST /drafts {"id":"1","message":{"raw":` + sent("To: a@example.com\r\n") + `}}`: "!body.id is not allowed",
		`POST /drafts {}`: "!body.message.raw must be a mail message",
	})
}

func TestAnArgumentIsOneAddress(t *testing.T) {
	g := compiled(t, `method: POST, path: /send, mail: {recipients: ["{name}"]}`)
	_, err := g.Render(binding.Args{"name": "bob@example.com"})
	expect.OK(t, err)
	for _, value := range []string{"bob", "bob@example.com, eve@example.org", "Bob <bob@example.com>", "eve%example.org@example.com"} {
		if _, err := g.Render(binding.Args{"name": value}); err == nil || !strings.Contains(err.Error(), "one plain address") {
			t.Errorf("%s gave %v", value, err)
		}
	}
}

func TestFaultsOfAMailGrant(t *testing.T) {
	const to = `mail: {recipients: ["{name}"]}, `
	for grant, want := range map[string]string{
		`path: /s, mail: {}`:                                      "mail.recipients: is missing",
		`path: /s, mail: {recipients: [Bob]}`:                     "mail.recipients[0]",
		`path: /s, mail: {recipients: ["{name}@example.com"]}`:    "give the argument a pattern",
		`path: /s, mail: {recipients: [a@b.c], from: "{labels}"}`: "cannot be a list",
		`path: /s, mail: {recipients: [a@b.c], at: raw}`:          "mail.at",
		`path: /s, mail: {recipients: [a@b.c], at: body.}`:        "mail.at",
		to + `path: /s, body: {RAW: x}`:                           "mail.at",
		to + `path: /s, body: [x]`:                                "mail.at",
		to + `path: /upload/s`:                                    "remove /upload",
		to + `path: /s, free: [body.payload]`:                     "could name another message",
		to + `path: /s, free: [body.id]`:                          "could name another message",
		to + `path: /s, free: [query.uploadType]`:                 "could name another message",
		to + `path: /s, free: [path]`:                             "could name another message",
		to + `path: /s, ignore_empty: [body.raw]`:                 "bound or free already",
		to + `path: /s, form: {a: b}`:                             "is the whole body",
		to + `path: /s, headers: {Content-Type: message/rfc822}`:  "not JSON",
	} {
		var g Grant
		expect.OK(t, yaml.Unmarshal([]byte("{method: POST, "+grant+"}"), &g))
		if _, err := g.Compile(testAction, "Authorization"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %s", grant, err, want)
		}
	}
}
