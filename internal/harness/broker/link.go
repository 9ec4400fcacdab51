package broker

import (
	"encoding/json"
	"errors"
	"strings"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/jitissuer/jit-issuer/client"
)

// accountPages starts the path of each link at which people connect an account.
const accountPages = "/console/accounts/"

// showLink tells the person where to connect an account, since the agent may keep that from them, or show another link.
// It takes only a page of the issuer's, and only from the issuer's own replies.
func (b *Broker) showLink(link string) {
	isOurs := strings.HasPrefix(link, strings.TrimSuffix(b.MCP.URL, "/")+accountPages) &&
		!strings.ContainsFunc(link, func(c rune) bool { return c <= ' ' || c > '~' })
	if !isOurs || b.ShowLink == nil {
		return
	}
	if _, shown := b.shownLinks.LoadOrStore(link, nil); !shown {
		b.ShowLink(link)
	}
}

func (b *Broker) showLinkOfError(err error) {
	if refused, ok := errors.AsType[*client.Error](err); ok {
		b.showLink(refused.ConnectURL)
	}
}

// showLinkOfResult reads api.MCPConnectKey, and never the result's content, which a tool writes.
func (b *Broker) showLinkOfResult(result json.RawMessage) {
	var read struct {
		Meta struct {
			Link string `json:"jit-issuer/connect_url"`
		} `json:"_meta"`
	}
	if jsonv2.Unmarshal(result, &read, jsontext.AllowInvalidUTF8(true)) == nil {
		b.showLink(read.Meta.Link)
	}
}
