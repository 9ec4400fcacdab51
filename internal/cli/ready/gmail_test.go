package ready_test

import (
	"encoding/base64"
	"mime"
	"net/http"
	"slices"
	"strings"
	"testing"

	"golang.org/x/oauth2"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/test/docstest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/gmailtest"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
)

// connectMailbox has corp:NAME connect the mailbox NAME@example.com.
func connectMailbox(t *testing.T, site *servertest.Site, name string) {
	t.Helper()
	accounts, verifier := site.Server.Accounts(), oauth2.GenerateVerifier()
	browser := http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	reply, err := browser.Get(accounts.Provider("gmail").AuthorizeURL("state", verifier) + "&login_hint=" + name + "@example.com")
	expect.OK(t, err)
	defer reply.Body.Close()
	back, err := reply.Location()
	expect.OK(t, err)
	expect.OK(t, accounts.Connect(t.Context(), "corp:"+name, "gmail", back.Query().Get("code"), verifier))
}

// sentOnly requires that exactly one message has left, for these recipients.
func sentOnly(t *testing.T, gmail *gmailtest.Server, recipients ...string) gmailtest.Sent {
	t.Helper()
	sent := gmail.Take()
	if len(sent) != 1 || !slices.Equal(sent[0].Recipients, recipients) {
		t.Fatalf("Gmail has sent %+v, want one message to %s", sent, recipients)
	}
	return sent[0]
}

func message(raw any) params { return params{"requestBody": params{"raw": raw}} }

func TestGmail(t *testing.T) {
	t.Parallel()
	gmail, site := gmailtest.New(t), initSite(t, "--gmail client.json --write")
	editConfig(t, site, gmail.InConfig)
	site.Start(t)
	toBob, thread := client.Args{"to": []string{"bob@example.com"}}, client.Args{"thread": gmailtest.ThreadID}
	newAgent(t, site, "corp:alice").isRefused("gmail.read", thread, "account_not_connected")
	connectMailbox(t, site, "alice")
	connectMailbox(t, site, "carol")

	t.Run("the SDK reads, and then sends nothing", func(t *testing.T) {
		sdk := startSDKs(t)
		for _, name := range []string{"alice", "carol"} {
			a := newAgent(t, site, "corp:"+name)
			sdk(a.lease("gmail.search", nil), "threads.list", params{"q": "is:unread", "labelIds": []string{"INBOX", "UNREAD"}, "maxResults": 5}, gmailtest.ThreadID)
			lease := a.lease("gmail.read", thread)
			sdk(lease, "threads.get", params{"id": gmailtest.ThreadID, "format": "full"}, base64.RawURLEncoding.EncodeToString([]byte("The offer is 90,000 for "+name+"@")))
			sdk(lease, "threads.get", params{"id": "ffff"}, "the path must be")
			sdk(lease, "threads.trash", params{"id": gmailtest.ThreadID}, "the method must be GET")
			a.isRefused("gmail.send", toBob, "no-leak gmail.send")
		}
	})
	t.Run("the SDK sends only to the call's recipients", func(t *testing.T) {
		sdk, a := startSDKs(t), newAgent(t, site, "corp:carol")
		const text, toEve = "From: me\nTo: Bob <Bob@example.com>\nSubject: Tea\n\nAt four.", "To: eve@example.org\n\nHi"
		a.isRefused("gmail.send", client.Args{"to": []string{"bob@example.com, eve@example.org"}}, "one plain address")
		lease := a.lease("gmail.send", toBob)
		a.isRefused("gmail.read", thread, "conflicting_lease")
		upload := params{"mimeType": "message/rfc822", "body": toEve}
		for _, try := range []struct {
			call string
			p    params
			want string
		}{
			{"messages.send", message(toEve), "must be exactly bob@example.com"},
			{"messages.send", message("Bcc: eve@example.org\n" + text), "must be exactly bob@example.com"},
			{"messages.send", message(params{"to": "bob@example.com", "cc": "eve@example.org", "text": "Hi"}), "must be exactly bob@example.com"},
			{"messages.send", message(params{"to": "bob@example.com", "replyTo": "eve@example.org", "text": "Hi"}), "Reply-To is not allowed"},
			{"messages.send", message(params{"to": "bob@example.com", "html": "<img src=https://example.org/90000>"}), "any_content"},
			{"messages.send", params{"requestBody": params{"raw": text, "payload": params{}}}, "body.payload is not allowed"},
			{"messages.send", params{"media": upload}, "the path must be"},
			{"messages.send", params{"media": upload, "requestBody": params{"raw": text}}, "the path must be"},
			{"drafts.send", params{"requestBody": params{"id": "r-1"}}, "the path must be"},
			{"drafts.create", params{"requestBody": params{"message": params{"raw": text}}}, "the path must be"},
			{"messages.send", message(text), "SENT"},
			{"messages.send", message(text), "budget_spent"},
		} {
			sdk(lease, try.call, try.p, try.want)
		}
		if sent := sentOnly(t, gmail, "bob@example.com"); sent.Mailbox != "carol@example.com" || sent.Body != "At four." || sent.Header["From"] != nil {
			t.Errorf("Gmail has sent %+v", sent)
		}
		subject := strings.Repeat("Grüße aus Köln, ", 8) + "bis bald"
		sdk(a.lease("gmail.send", client.Args{"to": []string{"dan@example.com", "bob@example.com"}}), "messages.send",
			message(params{"from": "carol@example.com", "to": `"Böb, B." <bob@example.com>`, "cc": "dan@example.com", "subject": subject, "text": "Hi"}), "SENT")
		if got, err := new(mime.WordDecoder).DecodeHeader(sentOnly(t, gmail, "bob@example.com", "dan@example.com").Header.Get("Subject")); got != subject {
			t.Errorf("the subject is %q: %v", got, err)
		}
	})
	t.Run("as tools", func(t *testing.T) {
		c := tools(t, site)
		const to = `{"to":["bob@example.com"],`
		c.Call("gmail_send", to+`"subject":"Hi\r\nBcc: eve@example.org","text":"x"}`).Failed("one line")
		c.Call("gmail_send", to+`"subject":"Hi"}`).Failed("text")
		c.Call("gmail_send", to+`"subject":"Hi","text":"x","raw":"VG86"}`).Failed("raw")
		c.Call("gmail_send", to+`"subject":"Re: Tea","text":"Bcc: eve@example.org\n\nJa, schön","in_reply_to":"<1@example.org>","threadId":"18c2"}`).OK("SENT")
		sent := sentOnly(t, gmail, "bob@example.com")
		if sent.ThreadID != "18c2" || sent.Header.Get("References") != "<1@example.org>" || sent.Body != "Bcc: eve@example.org\r\n\r\nJa, sch=C3=B6n" {
			t.Errorf("Gmail has sent %+v", sent)
		}
		c.Call("gmail_send", to+`"subject":"Hi","text":"x","in_reply_to":null,"threadId":null}`).OK("SENT")
		sentOnly(t, gmail, "bob@example.com")
		c.Call("gmail_read", `{"thread":"ffff"}`).Failed("404", "not found")
		if text := c.Call("gmail_read", `{"thread":"`+gmailtest.ThreadID+`"}`).OK("The offer is 90,000 for alice@example.com", "<1@example.org>").Text(); len(text) > 1000 {
			t.Errorf("the thread takes %d bytes", len(text))
		}
		c.Call("gmail_send", to+`"subject":"Fwd","text":"90,000"}`).Failed("no-leak gmail.send")
		if sent := gmail.Take(); sent != nil {
			t.Errorf("Gmail has sent %+v", sent)
		}
	})
}

func TestTheManualsMailGrantWithASharedSecret(t *testing.T) {
	t.Parallel()
	gmail, sdk := gmailtest.New(t), startSDKs(t)
	site := servertest.Start(t, servertest.Options{
		YAML:  gmail.InConfig(docstest.Page("backends/gateway-http.md").Example(t, "body.message.raw")),
		Files: map[string]string{"desk-token": gmail.Token("desk@example.com", "gmail.compose")},
	})
	a := newAgent(t, site, "corp:alice")
	letter := func(to string) params {
		return params{"raw": params{"from": "ceo@example.com", "to": to, "html": "<p>Hi", "attachments": []params{{"filename": "a.txt", "content": "tea"}}}}
	}
	args := client.Args{"to": []string{"bob@example.com"}}
	sender, drafter := a.lease("desk.send", args), a.lease("desk.draft", args)
	sdk(sender, "messages.send", params{"requestBody": letter("eve@example.org")}, "must be exactly")
	sdk(sender, "messages.send", params{"requestBody": letter("bob@example.com")}, "SENT")
	if sent := sentOnly(t, gmail, "bob@example.com"); sent.Header.Get("From") != "help@example.com" || !strings.Contains(sent.Body, "dGVh") {
		t.Errorf("Gmail has sent %+v", sent)
	}
	draft := func(to string) params {
		return params{"requestBody": params{"message": params{"raw": "To: " + to + "\n\nHi"}}}
	}
	sdk(drafter, "drafts.create", draft("eve@example.org"), "must be exactly")
	sdk(drafter, "drafts.create", draft("bob@example.com"), "r-d4af7")
	sentOnly(t, gmail, "bob@example.com")
}
