// Command stdio serves package toolserver on its standard streams, with the secret in TOKEN. Its argument may make it an
// older server, which answers server/discover with an error (old), with nothing (silent), or by exiting (brittle).
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jitissuer/jit-issuer/internal/test/toolserver"
)

// older keeps server/discover from the SDK.
type older struct {
	mcp.Connection
	manner string
}

func (o older) Connect(ctx context.Context) (_ mcp.Connection, err error) {
	o.Connection, err = (&mcp.StdioTransport{}).Connect(ctx)
	return o, err
}

func (o older) Read(ctx context.Context) (jsonrpc.Message, error) {
	message, err := o.Connection.Read(ctx)
	request, _ := message.(*jsonrpc.Request)
	switch {
	case request == nil || request.Method != "server/discover" || !slices.Contains([]string{"old", "silent", "brittle"}, o.manner):
		return message, err
	case o.manner == "brittle":
		return nil, errors.New("unknown method")
	case o.manner == "old":
		if err := o.Write(ctx, &jsonrpc.Response{ID: request.ID, Error: &jsonrpc.Error{Code: jsonrpc.CodeMethodNotFound}}); err != nil {
			return nil, err
		}
	}
	return o.Read(ctx)
}

func main() {
	manner, token := strings.Join(os.Args[1:], ""), os.Getenv("TOKEN")
	if manner == "crash" {
		log.Fatal("cannot sign in with ", token) //nolint:gosec // A careless log is the point.
	}
	fmt.Println("Listening on stdio, as many servers say in the wrong place.")
	if err := toolserver.New(token).Run(context.Background(), older{manner: manner}); err != nil {
		log.Fatal(err)
	}
}
