package mcpclient

import (
	"bytes"
	"errors"
	"io"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/jitissuer/jit-issuer/internal/gateway/mcpwire"
)

// maxRequests bounds what a server may ask between two requests of ours. The SDK gives each a goroutine.
const maxRequests = 256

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

// endIfTooLarge ends the connection when a message is too large. The SDK would ask for it again.
func (c *conn) endIfTooLarge(messages io.Reader) io.Reader {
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
		c.toolsChanged.Store(true)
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
