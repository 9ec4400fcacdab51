package bridge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jitissuer/jit-issuer/client"
)

const (
	// reasonKey is the member of a result's _meta that has the issuer's reason for a refusal.
	reasonKey = "jit-issuer/reason"
	// progressStep is what a notice adds to the progress if it has no more to report, since progress must rise.
	progressStep = 0.001
	// abandonWait bounds the retry that tells a tool that its question has been given up.
	abandonWait = 2 * time.Second
	// answerTimeout is how long the issuer keeps a call whose tool has asked a question.
	answerTimeout = 5 * time.Minute
)

var errStopped = &client.Error{Reason: "cancelled", Message: "The MCP server is ending, so the call was stopped. " +
	"What it had done by then may have taken effect."}

// call is one request of the client's. For an older client it is several at the issuer, if the tool asks questions.
type call struct {
	*bridge
	*sdk.CallToolRequest
	// reached is the last progress that was sent.
	reached float64
	// approval is the id of the last approval by a policy's @approval that the call waited for.
	approval string
}

func (b *bridge) callTool(ctx context.Context, r *sdk.CallToolRequest) (sdk.Result, error) {
	// The name also travels in a header.
	name := r.Params.Name
	if name == "" || len(name) > 256 || strings.ContainsFunc(name, func(c rune) bool { return c <= ' ' || c > '~' }) {
		message := fmt.Sprintf("There is no tool %.128q; list the tools again.", name)
		return nil, &jsonrpc.Error{Code: jsonrpc.CodeInvalidParams, Message: message}
	}
	c := &call{bridge: b, CallToolRequest: r, reached: -1}
	answer, err := c.perform(ctx)
	if protocolErr, ok := errors.AsType[*jsonrpc.Error](err); ok {
		b.recheckList() // The tool may have gone.
		return nil, protocolErr
	}
	switch {
	case err != nil && ctx.Err() != nil:
		answer = failure(errStopped) // If the client has cancelled, this is not sent.
	case err != nil:
		b.Log("%s: %s", name, explain(err))
		answer = failure(err)
	}
	c.explainExpiry(answer)
	return answer.forVersion(r.ProtocolVersion()), nil
}

// failure returns an error as a result, since a client may not show its model a protocol error.
func failure(err error) *result {
	r := &result{members: members{}}
	r.set("resultType", "complete")
	r.set("isError", true)
	r.set("content", []sdk.Content{&sdk.TextContent{Text: explain(err)}})
	r.set("_meta", sdk.Meta{reasonKey: cmp.Or(client.Reason(err), "unavailable")})
	return r
}

func (c *call) perform(ctx context.Context) (*result, error) {
	var elicitation *sdk.ElicitationCapabilities
	if capabilities := c.ClientCapabilities(); capabilities != nil {
		elicitation = capabilities.Elicitation
	}
	params := *c.Params
	params.Meta = sdk.Meta{}
	maps.Copy(params.Meta, c.Params.Meta)
	maps.Copy(params.Meta, statelessMeta(elicitation))
	// Notices are always asked for: they say what a call waits for, and that the issuer is still there.
	params.Meta["progressToken"] = 1
	send := func(ctx context.Context) (*result, error) {
		return SendFunc(c.Source.SendMCP).send(ctx, MethodCall, &params, func(n Notice) { c.notify(ctx, n) })
	}
	for {
		answer, err := send(ctx)
		if err != nil || c.ProtocolVersion() >= statelessVersion {
			return answer, err
		}
		var questions sdk.InputRequestMap
		answer.get("inputRequests", &questions)
		if len(questions) == 0 {
			return answer, nil
		}
		// The SDK would do this for one round only, and leave the issuer waiting if the client fails.
		answer.get("requestState", &params.RequestState)
		params.InputResponses = c.ask(ctx, questions)
		if ctx.Err() != nil {
			abandon, cancel := context.WithTimeout(context.WithoutCancel(ctx), abandonWait)
			_, _ = send(abandon) // Nobody waits for the result, and the lease's TTL bounds the call in any case.
			cancel()
			return nil, ctx.Err()
		}
	}
}

// ask puts a tool's own questions to an older client's user. One that the client does not answer is left out.
func (c *call) ask(ctx context.Context, questions sdk.InputRequestMap) sdk.InputResponseMap {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	answers := sdk.InputResponseMap{}
	for key, question := range questions {
		if question, ok := question.(*sdk.ElicitParams); ok {
			if answer, err := c.Session.Elicit(ctx, question); err == nil {
				answers[key] = answer
			}
		}
	}
	return answers
}

func (c *call) notify(ctx context.Context, n Notice) {
	if id := n.Waiting.ApprovalID; id != "" && !n.Waiting.Consent {
		n.Message += fmt.Sprintf(" In a terminal of your own, read it with `issuer admin approvals%s`, "+
			"and allow it with `issuer admin approve %s%[1]s`.", c.AdminFlags, id)
		if id != c.approval {
			c.Log("%s: %s", c.Params.Name, n.Message)
		}
		c.approval = id
	}
	token := c.Params.GetProgressToken()
	if token == nil || ctx.Err() != nil {
		return
	}
	if n.Progress > c.reached {
		c.reached = n.Progress
	} else {
		c.reached += progressStep // The count starts again after a question.
	}
	progress := &sdk.ProgressNotificationParams{ProgressToken: token, Progress: c.reached, Message: n.Message}
	if n.Total > 0 {
		progress.Total = max(n.Total, c.reached)
	}
	_ = c.Session.NotifyProgress(ctx, progress) // If the client has gone, the bridge ends.
}

// explainExpiry adds how to approve to the result of a call that waited in vain, since many clients show no notices.
func (c *call) explainExpiry(answer *result) {
	if c.approval == "" {
		return
	}
	var meta map[string]any
	answer.get("_meta", &meta)
	if meta[reasonKey] != "approval_expired" {
		return
	}
	var content []any
	answer.get("content", &content)
	answer.set("content", append(content, &sdk.TextContent{Text: fmt.Sprintf(
		"Tell the person that this tool needs their approval. While a call waits, they see it with `issuer admin approvals%s` "+
			"in a terminal of their own, and allow it with `issuer admin approve ID%[1]s`. Never run those yourself.", c.AdminFlags)}))
}
