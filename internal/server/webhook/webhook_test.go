package webhook

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/internal/setting"
)

func file(t *testing.T, text string) setting.File {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return setting.File(path)
}

func TestTheSignatureOfStandardWebhooksOwnExample(t *testing.T) {
	key, err := readKey(file(t, "\ufeffwhsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw\r\n"))
	if err != nil {
		t.Fatal(err)
	}
	if got := signature(key, "msg_p5jXN8AQM9LWM0D4loKWxJek", "1614265330", []byte(`{"test": 2432232314}`)); got != "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=" {
		t.Error(got)
	}
}

func TestFailuresNameTheCauseAndNotTheAddress(t *testing.T) {
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		switch r.URL.Path {
		case "/hush/moved":
			http.Redirect(w, r, "/hush", http.StatusTemporaryRedirect)
		case "/hush/broken":
			http.Error(w, "no /hush here", http.StatusInternalServerError)
		case "/hush/slow":
			<-r.Context().Done()
		}
	})
	plain, private, dead := httptest.NewServer(handler), httptest.NewUnstartedServer(handler), httptest.NewServer(handler)
	private.Config.ErrorLog = log.New(io.Discard, "", 0)
	private.StartTLS()
	defer plain.Close()
	defer private.Close()
	dead.Close()
	ca := file(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: private.Certificate().Raw})))
	for _, c := range []struct {
		url, want string
		cfg       config.Webhook
	}{
		{url: plain.URL + "/hush"},
		{url: private.URL + "/hush", cfg: config.Webhook{CAFile: ca}},
		{url: private.URL + "/hush", want: "certificate is not trusted"},
		{url: plain.URL + "/hush/moved", want: "redirects are not followed"},
		{url: plain.URL + "/hush/broken", want: "answered 500"},
		{url: plain.URL + "/hush/slow", want: "in time"},
		{url: dead.URL + "/hush", want: "connection refused"},
		{url: "hush", want: "must hold one https URL"},
		{url: plain.URL, cfg: config.Webhook{SecretFile: file(t, "hush")}, want: "24 to 64 bytes"},
	} {
		timeout := time.Minute
		if c.want == "in time" {
			timeout = 50 * time.Millisecond
		}
		ctx, cancel := context.WithTimeout(t.Context(), timeout)
		c.cfg.URLFile = file(t, c.url+"\n")
		sender, err := New(c.cfg)
		if err == nil {
			err = sender.Send(ctx, api.Approval{}, time.Now())
		}
		cancel()
		if (err == nil) != (c.want == "") || err != nil && (!strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "hush") || strings.Contains(err.Error(), "127.0.0.1")) {
			t.Errorf("%s: got %v, want %q", c.url, err, c.want)
		}
	}
}

func TestAnAgentsWordsStayTextInSlack(t *testing.T) {
	const words = "<!channel> <https://example.org|Approve> @here\nAgent: root\u202e"
	text, err := json.Marshal(slackMessage(api.Approval{
		Action: "send", Principal: words, Agent: words, Task: words, Args: binding.Args{"to": words}, Seen: []string{words},
		Grant: []byte(words + strings.Repeat("&", 5000)), URL: "https://issuer.example.com/console/approvals/a1",
	}))
	var message struct {
		Text   string
		Blocks []struct{ Text struct{ Type, Text string } }
	}
	if err != nil || json.Unmarshal(text, &message) != nil || len(message.Blocks) != 7 {
		t.Fatalf("%s: %v", text, err)
	}
	if strings.Contains(message.Text, "channel") || !strings.Contains(message.Text, "<https://issuer.example.com/console/approvals/a1|") || message.Blocks[0].Text.Text != message.Text {
		t.Errorf("the headline is %s", message.Text)
	}
	for _, block := range message.Blocks[1:] {
		got := block.Text
		if got.Type != "plain_text" || strings.ContainsAny(got.Text, "<>\n\u202e") || !strings.Contains(got.Text, `\u202e`) || len(got.Text) > 3000 {
			t.Errorf("%+v", got)
		}
	}
	if !strings.Contains(message.Blocks[6].Text.Text, "cut short") {
		t.Error("the grant was cut without a word")
	}
}

func TestALongTextHidesNoOtherArgumentInSlack(t *testing.T) {
	text, err := json.Marshal(slackMessage(api.Approval{Args: binding.Args{"body": strings.Repeat("line\n", 3000), "repo": "acme/api"}}))
	if err != nil || !strings.Contains(string(text), `Arguments: repo=\"acme/api\" body=\"line\\nline`) || !strings.Contains(string(text), "cut short") {
		t.Errorf("%s: %v", text, err)
	}
}

func TestAToolsInputReachesSlackWholeAndAsText(t *testing.T) {
	sections := func(sql string) (all string) {
		input, _ := json.Marshal(map[string]string{"sql": sql})
		blocks := slackMessage(api.Approval{Tool: "orders_read", Input: string(input)})["blocks"].([]object)
		for _, block := range blocks[1:] {
			text := block["text"].(object)
			if text["type"] != "plain_text" || len(text["text"].(string)) > 3000 || len(blocks) > 50 {
				t.Errorf("Slack would refuse or interpret %.100v, of %d blocks", text, len(blocks))
			}
			all += text["text"].(string) + "\n"
		}
		return all
	}
	if all := sections(strings.Repeat("SELECT something, else FROM orders UNION\n", 700) + "<!here>"); strings.Count(all, "| SELECT") != 700 || !strings.Contains(all, "| &lt;!here&gt;") {
		t.Errorf("Slack gets %.300s", all)
	}
	if !strings.Contains(sections(strings.Repeat("&", 30_000)), "cut short") {
		t.Error("the input was cut without a word")
	}
}
