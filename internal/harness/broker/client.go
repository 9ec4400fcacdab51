package broker

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/harness/bridge"
)

// Client talks to the broker in Dir. Its errors are those of package client. Never
// call Release on its leases: they belong to the broker.
type Client struct {
	Dir string
	// OnApproval, if set, is told when an action starts to wait for a person.
	OnApproval func(what, approvalID string)
}

// Release ends a lease. Its results are those of [client.Lease.Caveat] and [client.Lease.Release].
type Release func() (caveat string, err error)

// Acquire returns a new lease, which lasts until release is called or this process dies.
func (c Client) Acquire(ctx context.Context, call Call) (lease *client.Lease, release Release, err error) {
	conn, r, err := c.send(ctx, request{Op: opAcquire, Call: call})
	if err != nil {
		return nil, nil, err
	}
	return r.lease(), conn.release, nil
}

// Use is one use of a mapped tool.
type Use struct {
	Tool string
	// Command is the tool's name and arguments. A credential helper has none: its lease is for the program that started it.
	Command []string
	// Action, if set, picks one of the tool's actions. Repo may be empty too.
	Action, Repo string
}

// ToolLease is the lease for a Use.
type ToolLease struct {
	*client.Lease
	Action string
	// Release is nil if the broker decides when the lease ends. Otherwise the lease also ends when this process dies.
	Release Release
}

// ToolLease returns the lease that the tool map gives a use of a tool.
func (c Client) ToolLease(ctx context.Context, use Use) (ToolLease, error) {
	conn, r, err := c.send(ctx, request{
		Op: opToolLease, Tool: use.Tool, Repo: use.Repo, Helper: use.Command == nil,
		Call: Call{Action: use.Action, Command: use.Command},
	})
	if err != nil {
		return ToolLease{}, err
	}
	lease := ToolLease{Lease: r.lease(), Action: r.Action}
	if r.Held {
		lease.Release = conn.release
	} else {
		_ = conn.Close() // The reply is in.
	}
	return lease, nil
}

// Offers lists what the agent may still ask for.
func (c Client) Offers(ctx context.Context) ([]Offer, error) {
	r, err := c.roundTrip(ctx, request{Op: opActions})
	return r.Offers, err
}

// Prompt reports a prompt, which ends the response to the one before unless it has the same ref.
func (c Client) Prompt(ctx context.Context, ref string) error {
	_, err := c.roundTrip(ctx, request{Op: opPrompt, Ref: ref})
	return err
}

// Stop reports that the agent's response is over. Commands that still run keep their own leases.
func (c Client) Stop(ctx context.Context) error {
	_, err := c.roundTrip(ctx, request{Op: opStop})
	return err
}

// Interrupt ends the turn with all of its leases.
func (c Client) Interrupt(ctx context.Context) error {
	_, err := c.roundTrip(ctx, request{Op: opInterrupt})
	return err
}

// ToolCall reports that the agent is about to run a shell command.
func (c Client) ToolCall(ctx context.Context, id, command string) error {
	_, err := c.roundTrip(ctx, request{Op: opToolCall, Ref: id, Text: command[:min(len(command), maxCommandBytes)]})
	return err
}

// roundTrip sends a request, and closes the connection once it has the reply.
func (c Client) roundTrip(ctx context.Context, req request) (reply, error) {
	conn, r, err := c.send(ctx, req)
	if err == nil {
		_ = conn.Close() // The reply is in.
	}
	return r, err
}

type connection struct {
	*net.UnixConn
	replies *json.Decoder
}

func (conn *connection) release() (caveat string, err error) {
	defer conn.Close()
	var r reply
	if err := cmp.Or(conn.CloseWrite(), conn.replies.Decode(&r)); err != nil {
		return "", brokerUnreachable(err)
	}
	return r.Caveat, r.err()
}

// shorten returns the start of a command that is too long to send.
func shorten(command []string) []string {
	room := maxCommandBytes
	for i, arg := range command {
		if len(arg) >= room {
			return append(slices.Clone(command[:i]), arg[:max(0, room)]+"…")
		}
		room -= len(arg) + 1
	}
	return command
}

// send connects, sends a request and reads up to the final reply. It leaves the connection open only on success.
func (c Client) send(ctx context.Context, req request) (_ *connection, _ reply, err error) {
	password, err := os.ReadFile(filepath.Join(c.Dir, passwordName))
	if err != nil {
		return nil, reply{}, brokerUnreachable(err)
	}
	req.Password, req.Call.Command = string(password), shorten(req.Call.Command)
	socket, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: filepath.Join(c.Dir, socketName)})
	if err != nil {
		return nil, reply{}, brokerUnreachable(err)
	}
	hangUp := func() { _ = socket.Close() }
	defer context.AfterFunc(ctx, hangUp)()
	defer func() {
		if err != nil {
			hangUp()
		}
	}()
	conn := &connection{socket, json.NewDecoder(socket)}
	values := json.NewEncoder(socket)
	values.SetEscapeHTML(false) // An MCP request must not grow on its way.
	err = values.Encode(req)    //nolint:gosec // The password is for this socket.
	if err == nil && req.Op == opMCP {
		err = values.Encode(req.mcp)
	}
	if err != nil {
		return nil, reply{}, cmp.Or(ctx.Err(), brokerUnreachable(err))
	}
	for {
		var r reply
		if err := conn.replies.Decode(&r); err != nil {
			return nil, reply{}, cmp.Or(ctx.Err(), brokerUnreachable(err))
		}
		if r.Notice != nil {
			req.onNotice(*r.Notice)
			continue
		}
		if r.Approval == "" {
			return conn, r, r.err()
		}
		if c.OnApproval != nil {
			c.OnApproval(cmp.Or(req.Call.Action, req.Tool), r.Approval)
		}
	}
}

func brokerUnreachable(err error) error {
	return unreachable(fmt.Sprintf("the broker is unreachable, so its `issuer run` has probably ended: %v", err))
}

// SendMCP is [Broker.SendMCP].
func (c Client) SendMCP(ctx context.Context, req bridge.Request, notify func(bridge.Notice)) (json.RawMessage, error) {
	if len(req.Params) > maxMCPBytes {
		return nil, &client.Error{Reason: "too_large", Message: "The call is too large; send less at once."}
	}
	r, err := c.roundTrip(ctx, request{Op: opMCP, mcp: req, onNotice: notify})
	return json.RawMessage(r.Result), err
}

// WatchTurns is [Broker.WatchTurns].
func (c Client) WatchTurns(ctx context.Context, changed func()) {
	// If the broker has gone, the next call reports that.
	_, _ = c.roundTrip(ctx, request{Op: opWatch, onNotice: func(bridge.Notice) { changed() }})
}

// HasSocket reports whether Dir is a broker's, which may have died.
func (c Client) HasSocket() bool {
	info, err := os.Lstat(filepath.Join(c.Dir, socketName))
	return err == nil && info.Mode().Type() == os.ModeSocket
}
