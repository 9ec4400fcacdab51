package mcptest

import (
	"os/exec"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jitissuer/jit-issuer/internal/test/expect"
)

// Launch starts a server on stdio, as a client does from its config, and connects to it until the test ends.
func Launch(t testing.TB, cmd *exec.Cmd) *Client {
	t.Helper()
	session, err := sdk.NewClient(&sdk.Implementation{Name: "test", Version: "1"}, nil).Connect(t.Context(), &sdk.CommandTransport{Command: cmd}, nil)
	expect.OK(t, err)
	t.Cleanup(func() { _ = session.Close() })
	return &Client{ClientSession: session, t: t}
}
