package mail

import (
	"encoding/base64"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/test/expect"
)

const (
	toBob     = "To: bob@example.com\r\n"
	plainText = "MIME-Version: 1.0\r\nContent-Type: text/plain; charset=utf-8\r\nContent-Transfer-Encoding: 7bit\r\n\r\n"
)

// rewritten has what is written for each message.
var rewritten = map[string]string{
	toBob + "\r\nHi":                                                         toBob + plainText + "Hi",
	"to:bob@example.com\n\nOne\nTwo\r\n":                                     toBob + plainText + "One\r\nTwo\r\n",
	toBob + "\r\nBcc: eve@example.org\r\n\r\n":                               toBob + plainText + "Bcc: eve@example.org\r\n\r\n",
	"To: \"eve@example.org, Bob\" <bob@example.com>\r\n\r\n":                 toBob + plainText,
	"To: bob@example.com (eve@example.org)\r\n\r\n":                          toBob + plainText,
	"To: =?koi8-r?q?eve=40example.org=2C?= <bob@example.com>\r\n\r\n":        toBob + plainText,
	"To: Böb\r\n\t<bob@example.com>\r\nCc:\r\nBcc: nobody:;\r\n\r\n":         toBob + plainText,
	"From: me\r\nDate: today\r\nX-Original-To: e@e.org\r\n" + toBob + "\r\n": toBob + plainText,
	"X-Note: a\r\n Bcc: eve@example.org\r\n" + toBob + "\r\n":                toBob + plainText,
	"BCC: c@example.com\nCC: team: a@example.com, b@example.com;\n\n":        "Cc: a@example.com,\r\n b@example.com\r\nBcc: c@example.com\r\n" + plainText,
	"Subject: One\r\n\tBcc: eve@example.org\r\n\r\n":                         "Subject: One Bcc: eve@example.org\r\n" + plainText,
	"Subject: =?iso-8859-1?q?Gr=FC=DFe?=\n\n":                                "Subject: =?utf-8?b?R3LDvMOfZQ==?=\r\n" + plainText,
	"Subject: =?utf-8?q?=3D=3Fx?=\n\n":                                       "Subject: =?utf-8?b?PT94?=\r\n" + plainText,
	"In-Reply-To: a=1@x\nReferences: <b@x><a=1@x>\n\n":                       "In-Reply-To: <a=1@x>\r\nReferences: <b@x>\r\n <a=1@x>\r\n" + plainText,
	"\nü": strings.Replace(plainText, "7bit", "8bit", 1) + "ü",
	"Content-Type: Multipart/Mixed; name=x;\n boundary=\"a=b\"\n\n--a=b--": "MIME-Version: 1.0\r\nContent-Type: multipart/mixed; boundary=\"a=b\"\r\nContent-Transfer-Encoding: 7bit\r\n\r\n--a=b--",
	"Content-Type: text/html\nContent-Transfer-Encoding: BASE64\n\nPGI+\n": "MIME-Version: 1.0\r\nContent-Type: text/html\r\nContent-Transfer-Encoding: base64\r\n\r\nPGI+\r\n",
}

// refused has a phrase of the error for each message.
var refused = map[string]string{
	"":                                    "an empty line must follow",
	toBob:                                 "an empty line must follow",
	toBob + "tO: eve@example.org\r\n\r\n": "To must be given once",
	toBob + "Cc:\r\nCc: eve@example.org\r\n\r\n":                 "Cc must be given once",
	toBob + "RESENT-to: eve@example.org\r\n\r\n":                 "Resent-To is not allowed",
	toBob + "Reply-To: eve@example.org\r\n\r\n":                  "Reply-To is not allowed",
	toBob + "Disposition-Notification-To: e@example.org\r\n\r\n": "Disposition-Notification-To is not allowed",
	toBob + "Bcc : eve@example.org\r\n\r\n":                      "line 2 must be a header",
	" " + toBob + "\r\n":                                         "line 1 must be a header",
	"From eve@example.org Mon 10:00\n\n":                         "line 1 must be a header",
	toBob + " \r\nBcc: eve@example.org\r\n\r\n":                  "line 2 must not be only spaces",
	toBob + "Subject: a\nBcc: eve@example.org\r\n\r\n":           "must all end in CRLF",
	toBob + "Subject: a\rBcc: eve@example.org\r\n\r\n":           "no bare CR",
	toBob + "Subject: a\x00\r\n\r\n":                             "control character",
	toBob + "Subject: \xff\r\n\r\n":                              "must be UTF-8",
	toBob + "\r\na\r.\rMAIL":                                     "the body must have no bare CR",
	"Subject: =?utf-8?q?a=0D=0ABcc:_eve@example.org?=\n\n":       "one line",
	"Subject: =?utf-7?q?a?=\n\n":                                 "encoded as UTF-8",
	"To: bob@example.com eve@example.org\n\n":                    "To must list plain addresses",
	"To: bob@example.com; eve@example.org\n\n":                   "To must list plain addresses",
	"To: bob@example.com <eve@example.org>\n\n":                  "To must list plain addresses",
	"To: <@example.org:bob@example.com>\n\n":                     "To must list plain addresses",
	"Cc: \"eve@example.org\"@example.com\n\n":                    "Cc must list plain addresses",
	"Bcc: eve%example.org@example.com\n\n":                       "Bcc must list plain addresses",
	"To: example.org!eve@example.com\n\n":                        "To must list plain addresses",
	"To: =?utf-8?q?eve=40example.org=2C?=@example.com\n\n":       "To must list plain addresses",
	"To: bob@[192.0.2.1]\n\n":                                    "To must list plain addresses",
	"To: bob@ex\u0430mple.com\n\n":                               "To must list plain addresses",
	"References: <a@x> =?utf-8?q?eve?=\n\n":                      "must list only ids",
	"Content-Type: message/partial; id=1\n\n":                    "Content-Type must be",
	"Content-Type: multipart/mixed\n\n":                          "Content-Type must be",
	"Content-Type: text/plain; charset*=utf-8''a%0D%0Aeve\n\n":   "Content-Type must be",
	"Content-Transfer-Encoding: binary\n\n":                      "Content-Transfer-Encoding must be",
}

func TestAMessageIsWrittenAnew(t *testing.T) {
	for raw, want := range rewritten {
		m, err := Parse([]byte(raw))
		if err != nil {
			t.Errorf("%q: %v", raw, err)
			continue
		}
		if got, err := m.Bytes(); err != nil || string(got) != want {
			t.Errorf("%q gave %q, %v; want %q", raw, got, err, want)
		}
	}
}

func TestWhatIsAmbiguousIsRefused(t *testing.T) {
	check := func(raw, want string) {
		if _, err := Parse([]byte(raw)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "eve") {
			t.Errorf("%.100q gave %v, want %q and none of its values", raw, err, want)
		}
	}
	for raw, want := range refused {
		check(raw, want)
	}
	check(strings.Repeat("X: y\n", maxHeaderBytes)+"\n", "at most 64 KiB")
}

func TestReadable(t *testing.T) {
	part := func(kind, text string) string {
		return `{"mimeType":"` + kind + `","body":{"data":"` + base64.URLEncoding.EncodeToString([]byte(text)) + `"}}`
	}
	page := part("text/html", "<style>p {}</style><p>Tea &amp;\n<b>cake</b></p>at four<br>")
	for reply, want := range map[string]string{ //nolint:gosec // A page token is no credential.
		`{"id":"1","snippet":"Gr","payload":{"headers":[{"name":"SUBJECT","value":"Hi"},{"name":"Received","value":"x"}],"mimeType":"multipart/mixed","parts":[` +
			`{"mimeType":"multipart/alternative","parts":[` + part("text/plain", "Grüße???\r\n") + "," + page + `]},{"filename":"a.txt","mimeType":"text/plain"}]}}`: `{"id":"1","headers":{"subject":"Hi"},"text":"Grüße???","attachments":["a.txt"]}`,
		`{"id":"t","messages":[{"id":"1","payload":` + page + `},{"id":"2","snippet":"Only this"}]}`: `{"id":"t","messages":[{"id":"1","text":"Tea & cake\nat four"},{"id":"2","snippet":"Only this"}]}`,
		`{"id":"1","payload":` + part("text/plain", "a\xff") + `}`:                                   `{"id":"1","text":"a` + "\ufffd" + `"}`,
		`{"messages":[{"id":"1"}],"nextPageToken":"2"}`:                                              `{"messages":[{"id":"1"}],"nextPageToken":"2"}`,
		`{"error":{"code":404}}`: `{"error":{"code":404}}`,
		`{"messages":[{"id"`:     `{"messages":[{"id"`,
	} {
		if got := Readable([]byte(reply)); string(got) != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestComposeRefusesASecondLine(t *testing.T) {
	const second = "a\r\nBcc: eve@example.org"
	m, err := Compose([]string{"bob@example.com"}, "a", second, "")
	expect.OK(t, err)
	m.To = []string{second}
	_, inAddress := m.Bytes()
	_, inSubject := Compose(nil, second, "text", "")
	_, inID := Compose(nil, "a", "text", second)
	if inAddress == nil || inSubject == nil || inID == nil {
		t.Errorf("in the address: %v; in the subject: %v; in the id: %v", inAddress, inSubject, inID)
	}
}
