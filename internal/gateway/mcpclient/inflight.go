package mcpclient

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/time/rate"

	"github.com/jitissuer/jit-issuer/internal/gateway/mcpwire"
	"github.com/jitissuer/jit-issuer/internal/gateway/protocol"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/sleep"
)

const (
	maxQuestions = 16
	// Progress beyond this rate is dropped.
	progressPerSecond, progressBurst = 20, 200
)

var errNobodyToAsk = errors.New("the user cannot be asked now")

// inFlight passes a server's progress and questions to the client of the call that is running. grow, progress and ask
// accept a nil receiver, for a connection that has no call.
type inFlight struct {
	Call
	// token names the call in notices of progress.
	token  string
	ctx    context.Context
	cancel context.CancelFunc
	rate   *rate.Limiter
	room   func() error
	// serverIsWorking is set while the server may be at work on the call, and has no request of ours to answer.
	serverIsWorking bool

	// using counts the uses of the client, for finish to wait for. mu orders their start with the end of ctx.
	mu        sync.Mutex
	using     sync.WaitGroup
	questions int
}

func newInFlight(ctx context.Context, call Call, token string) *inFlight {
	f := &inFlight{Call: call, token: token, rate: rate.NewLimiter(progressPerSecond, progressBurst), room: sync.OnceValue(call.Grow)}
	f.ctx, f.cancel = context.WithCancel(ctx)
	return f
}

// enter reports whether the call still runs. If so, the caller calls using.Done.
func (f *inFlight) enter() bool {
	if f == nil {
		return false
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.ctx.Err() != nil {
		return false
	}
	f.using.Add(1)
	return true
}

// finish withdraws any open question, and returns once nothing more can reach the client.
func (f *inFlight) finish() {
	f.mu.Lock()
	f.cancel()
	f.mu.Unlock()
	f.using.Wait()
}

func (f *inFlight) grow() error {
	if !f.enter() {
		return nil
	}
	defer f.using.Done()
	return f.room()
}

func (f *inFlight) progress(params jsontext.Value) {
	if !f.enter() {
		return
	}
	defer f.using.Done()
	var notice mcp.ProgressNotificationParams
	if json.Unmarshal(params, &notice) == nil && notice.ProgressToken == f.token && f.rate.Allow() {
		f.Progress(notice.Progress, notice.Total, fmt.Sprintf("%.1000s", notice.Message))
	}
}

// ask puts the server's question to the client's user. Its error may go to the server, so it says nothing of the client.
func (f *inFlight) ask(ctx context.Context, question *mcp.ElicitParams) (*mcp.ElicitResult, error) {
	if question == nil || !f.enter() {
		return nil, errNobodyToAsk
	}
	defer f.using.Done()
	f.mu.Lock()
	f.questions++
	tooMany := f.questions > maxQuestions
	f.mu.Unlock()
	question.Meta = nil
	if text, err := json.Marshal(question); err != nil || len(text) > mcpwire.SmallMessage || tooMany {
		return nil, errors.New("the questions are too many or too long")
	}
	// The client's side needs the call's own context. ctx ends if the server withdraws the question.
	asking, cancel := context.WithCancel(f.ctx)
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()
	response, err := f.Elicit(asking, question)
	if err != nil || response == nil {
		return nil, errNobodyToAsk
	}
	return &mcp.ElicitResult{Action: response.Action, Content: response.Content}, nil
}

// answer puts an interim result's questions to the client.
func (f *inFlight) answer(ctx context.Context, requests mcp.InputRequestMap) (mcp.InputResponseMap, error) {
	if len(requests) == 0 {
		return nil, sleep.For(ctx, retryPause)
	}
	responses := mcp.InputResponseMap{}
	for _, key := range slices.Sorted(maps.Keys(requests)) {
		question, ok := requests[key].(*mcp.ElicitParams)
		if !ok {
			return nil, refusal.New(protocol.UpstreamFailed, "The tool needs sampling or roots, which the issuer does not offer.")
		}
		response, err := f.ask(ctx, question)
		if ctx.Err() != nil {
			return nil, ctx.Err()
		} else if err != nil {
			return nil, refusal.New(protocol.UpstreamFailed,
				"The tool needs an answer from the user, and none could be had through this client.")
		}
		responses[key] = response
	}
	return responses, nil
}

// failed turns the server's error into a result, which the model reads. If the error asks the user to visit a page
// first, it passes that on.
func (f *inFlight) failed(ctx context.Context, err *jsonrpc.Error) *mcp.CallToolResult {
	text := fmt.Sprintf("The tool's server answered with error %d: %.2000s", err.Code, err.Message)
	var data struct {
		Elicitations []*mcp.ElicitParams `json:"elicitations"`
	}
	if err.Code == mcp.CodeURLElicitationRequired && json.Unmarshal(err.Data, &data) == nil {
		for _, visit := range data.Elicitations {
			if response, err := f.ask(ctx, visit); err == nil && response.Action == "accept" {
				text = "The user has been sent to a page of the tool's server. Call the tool again once they are done there."
			}
		}
	}
	return &mcp.CallToolResult{IsError: true, Content: []mcp.Content{&mcp.TextContent{Text: text}}}
}
