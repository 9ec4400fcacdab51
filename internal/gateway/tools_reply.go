package gateway

import (
	"bytes"
	"errors"
	"fmt"
	"mime"
	"net/http"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jitissuer/jit-issuer/internal/gateway/rest"
)

const (
	// maxToolText is about what clients show a model. maxToolMedia is for an image or a sound.
	maxToolText  = 96 << 10
	maxToolMedia = 3 << 20
)

var errReplyFull = errors.New("the reply is too large for a tool's result")

// toolReply takes the gateway's redacted reply to a tool call, up to a limit.
type toolReply struct {
	header    http.Header
	status    int
	mediaType string
	body      []byte
	full      bool
	// rewrite, if set, replaces the whole body before the limit on text applies.
	rewrite func([]byte) []byte
}

func (w *toolReply) Header() http.Header { return w.header }

func (w *toolReply) Flush() {}

func (w *toolReply) WriteHeader(status int) {
	w.status = status
	w.mediaType, _, _ = mime.ParseMediaType(w.header.Get("Content-Type")) // Without one, the bytes decide.
}

func (w *toolReply) isImage() bool {
	return slices.Contains([]string{"image/png", "image/jpeg", "image/gif", "image/webp"}, w.mediaType)
}

func (w *toolReply) isSound() bool { return strings.HasPrefix(w.mediaType, "audio/") }

func (w *toolReply) limit() int {
	if w.isImage() || w.isSound() || w.rewrite != nil {
		return maxToolMedia
	}
	return maxToolText
}

func (w *toolReply) Write(p []byte) (int, error) {
	room := w.limit() - len(w.body)
	w.body = append(w.body, p[:min(len(p), room)]...)
	if len(p) > room {
		w.full = true
		return room, errReplyFull
	}
	return len(p), nil
}

// finish applies rewrite to what has arrived, and then mask, since rewrite may have decoded the secret.
func (w *toolReply) finish(mask func([]byte) []byte) {
	if w.rewrite == nil {
		return
	}
	body := mask(w.rewrite(w.body))
	w.body, w.rewrite = nil, nil
	_, _ = w.Write(body) // It sets full.
}

func (w *toolReply) isText() bool {
	whole := w.body
	if w.full {
		whole = bytes.TrimRightFunc(whole, func(r rune) bool { return r == utf8.RuneError })
	}
	return strings.HasPrefix(w.mediaType, "text/") || !w.isImage() && !w.isSound() && utf8.Valid(whole) && !bytes.Contains(whole, []byte{0})
}

// result returns the body as content of its kind, followed by what else the model must know. next has the members of
// the input that get the next page.
func (w *toolReply) result(gatewayURL string, next map[string]any) *mcp.CallToolResult {
	result := &mcp.CallToolResult{IsError: w.status >= http.StatusMultipleChoices}
	var notes []string
	if w.status != http.StatusOK || len(w.body) == 0 {
		notes = append(notes, fmt.Sprintf("The upstream answered %d %s.", w.status, http.StatusText(w.status)))
	}
	for _, name := range []string{"Location", "Retry-After"} {
		if value := w.header.Get(name); value != "" {
			notes = append(notes, fmt.Sprintf("%s: %.2000s", name, strings.ToValidUTF8(strings.TrimPrefix(value, gatewayURL), "?")))
		}
	}
	if len(next) > 0 {
		text, _ := encode(next) // Strings always encode.
		notes = append(notes, fmt.Sprintf("For the next page, make the same call with %s.", text))
	} else if rest.HasNextPage(w.header["Link"]) {
		notes = append(notes, "There is a next page, which this action's grant does not allow.")
	}
	switch {
	case len(w.body) == 0:
	case w.isText():
		result.Content = append(result.Content, &mcp.TextContent{Text: strings.ToValidUTF8(string(w.body), "\ufffd")})
		if w.full {
			notes = append(notes, fmt.Sprintf("The reply is cut after %d KiB; ask for less at once.", w.limit()>>10))
		}
	case w.full:
		result.IsError = true
		notes = append(notes, fmt.Sprintf("The request was made, but its reply (%.100s) is larger than the %d KiB that a result holds.",
			w.mediaType, w.limit()>>10))
	case w.isImage():
		result.Content = append(result.Content, &mcp.ImageContent{MIMEType: w.mediaType, Data: w.body})
	case w.isSound():
		result.Content = append(result.Content, &mcp.AudioContent{MIMEType: w.mediaType, Data: w.body})
	default:
		resource := &mcp.ResourceContents{URI: gatewayURL, MIMEType: w.mediaType, Blob: w.body}
		result.Content = append(result.Content, &mcp.EmbeddedResource{Resource: resource})
	}
	// Some clients show their model only the structured content, so that has the notes too.
	if body := jsontext.Value(w.body); strings.HasSuffix(w.mediaType, "json") && !w.full && isShallowJSON(body) {
		structured := map[string]any{"status": w.status, "body": body}
		if notes != nil {
			structured["note"] = strings.Join(notes, "\n")
		}
		if len(next) > 0 {
			structured["next"] = next
		}
		result.StructuredContent = structured
	}
	if notes != nil {
		result.Content = append(result.Content, &mcp.TextContent{Text: strings.Join(notes, "\n")})
	}
	return result
}

// isShallowJSON reports whether text is JSON that every client's parser takes as part of a message.
func isShallowJSON(text jsontext.Value) bool {
	const maxDepth = 100
	decoder := jsontext.NewDecoder(bytes.NewBuffer(text))
	for decoder.StackDepth() <= maxDepth {
		if _, err := decoder.ReadToken(); err != nil {
			return text.IsValid()
		}
	}
	return false
}
