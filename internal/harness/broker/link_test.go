package broker

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/account"
	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/internal/harness/bridge"
)

func TestOnlyTheIssuersOwnLinksAreShown(t *testing.T) {
	const issuer = "https://issuer.example.com"
	var shown []string
	b := &Broker{MCP: bridge.Endpoint{URL: issuer + "/"}, ShowLink: func(link string) { shown = append(shown, link) }}
	mail, tracker := issuer+account.Page("mail"), issuer+account.Page("tracker")
	for _, link := range []string{
		"", issuer + ".example.org" + account.Page("mail"), issuer + "@example.org" + account.Page("mail"), issuer + "/gateway/mail",
		mail + " or https://example.org", mail + "\x1b[2K", mail + "\u202e", mail, mail,
	} {
		b.showLinkOfError(&client.Error{ConnectURL: link})
	}
	b.showLinkOfResult(json.RawMessage(fmt.Sprintf(`{"structuredContent":{"_meta":{%q:%q}}}`, api.MCPConnectKey, tracker+"?by=a-tool")))
	b.showLinkOfResult(json.RawMessage(fmt.Sprintf(`{"_meta":{%q:%q}}`, api.MCPConnectKey, tracker)))
	if want := []string{mail, tracker}; !slices.Equal(shown, want) {
		t.Errorf("got %q, want %q", shown, want)
	}
}
