package mcpclient

import (
	"bytes"
	"encoding/base64"
	"errors"
	"io"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/jitissuer/jit-issuer/internal/gateway/mcpwire"
)

const (
	// maxRequests bounds what a server may ask between two requests of ours. The SDK gives each a goroutine.
	maxRequests = 256
	// shortestBase64 is the length of the shortest secret in base64.
	shortestBase64 = 11
)

var errNotJSON = errors.New("the server sent a message that is not valid JSON")

func (c *conn) editor() mcpwire.Editor {
	return mcpwire.Editor{Edit: c.inspect, Limit: c.server.config.MaxResultBytes, Grow: func() error {
		err := c.call.Load().grow()
		if err != nil {
			c.end(err)
		}
		return err
	}}
}

// watch ends the connection when a message is too large. The SDK would ask for it again.
func (c *conn) watch(messages io.Reader) io.Reader {
	return readerFunc(func(p []byte) (int, error) {
		n, err := messages.Read(p)
		if errors.Is(err, mcpwire.ErrTooLarge) {
			c.end(err)
		}
		return n, err
	})
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// inspect redacts each message from the server before the SDK reads it, and acts on those whose order matters.
func (c *conn) inspect(raw []byte) ([]byte, error) {
	c.mu.Lock()
	text, err := redact(raw, c.mask)
	c.mu.Unlock()
	var message struct {
		Version string         `json:"jsonrpc"`
		ID      jsontext.Value `json:"id"`
		Method  string         `json:"method"`
		Params  jsontext.Value `json:"params"`
		Result  *rawResult     `json:"result"`
	}
	if err == nil {
		err = json.Unmarshal(text, &message, jsontext.AllowDuplicateNames(true))
	}
	switch {
	case err != nil && c.route.Start != nil && bytes.HasPrefix(raw, []byte("{")) && bytes.Contains(raw, []byte(`"jsonrpc"`)):
		return nil, errNotJSON
	case err != nil || message.Version == "":
		return nil, nil // A banner or a log line on standard output, or a page of error.
	case message.Result != nil:
		c.received.Add(int64(len(text)))
		c.mu.Lock()
		defer c.mu.Unlock()
		if message.Result.Tools != nil || message.Result.Structured != nil {
			c.result = *message.Result
		}
	case message.Method == "":
	case message.Method == "notifications/progress":
		c.call.Load().progress(message.Params)
		return nil, nil
	case message.Method == "notifications/tools/list_changed":
		c.noticed.Store(true)
		return nil, nil
	case message.ID == nil && message.Method != "notifications/cancelled":
		return nil, nil
	case c.requests.Add(1) > maxRequests || len(text) > mcpwire.SmallMessage:
		err := errors.New("the server's own requests are too many or too large")
		c.end(err)
		return nil, err
	}
	return text, nil
}

func (c *conn) takeResult() rawResult {
	c.mu.Lock()
	defer c.mu.Unlock()
	result := c.result
	c.result = rawResult{}
	return result
}

// redact copies a message with the secrets masked in each of its names and values, so that it stays valid JSON.
func redact(message []byte, mask func([]byte)) ([]byte, error) {
	var out bytes.Buffer
	out.Grow(len(message) + 1)
	lenient := []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)}
	from, to := jsontext.NewDecoder(bytes.NewBuffer(message), lenient...), jsontext.NewEncoder(&out, lenient...)
	for name := ""; ; {
		token, err := from.ReadToken()
		if err != nil {
			return nil, errNotJSON
		}
		// A member of a result itself is at depth 2.
		member := ""
		if kind, index := from.StackIndex(from.StackDepth()); kind == '{' && from.StackDepth() == 2 && index%2 == 1 {
			name = token.String()
		} else if kind == '{' && from.StackDepth() == 2 {
			member = name
		}
		switch kind := token.Kind(); {
		case kind == '"' && (member == "requestState" || member == "nextCursor") && from.StackPointer().Parent() == "/result":
			// These only go back to the server.
		case kind == '"':
			token = jsontext.String(maskText(token.String(), mask))
		case kind == '0' && member == "ttlMs":
			token = jsontext.Int(0) // The SDK would answer from its cache, for as long as the server likes.
		case kind == '0':
			digits := token.String()
			if masked := maskText(digits, mask); masked != digits {
				token = jsontext.String(masked)
			}
		}
		if err := to.WriteToken(token); err != nil {
			return nil, errNotJSON
		}
		if from.StackDepth() == 0 {
			return bytes.TrimSpace(out.Bytes()), nil
		}
	}
}

// maskText masks the secrets in a text, and in what it encodes if it is base64 or a data URL, as an image or a blob is.
func maskText(text string, mask func([]byte)) string {
	start := 0
	if i := strings.Index(text[:min(len(text), 200)], ";base64,"); i >= 0 {
		start = i + len(";base64,")
	}
	if encoded := strings.TrimRight(text[start:], "=\r\n"); len(encoded) >= shortestBase64 && !strings.ContainsAny(encoded[:shortestBase64], ` .:{"`) {
		for _, encoding := range [][2]*base64.Encoding{{base64.RawStdEncoding, base64.StdEncoding}, {base64.RawURLEncoding, base64.URLEncoding}} {
			decoded, err := encoding[0].DecodeString(encoded)
			if err != nil {
				continue
			}
			masked := bytes.Clone(decoded)
			if mask(masked); !bytes.Equal(masked, decoded) {
				text = text[:start] + encoding[1].EncodeToString(masked)
			}
			break
		}
	}
	plain := []byte(text)
	mask(plain)
	return string(plain)
}
