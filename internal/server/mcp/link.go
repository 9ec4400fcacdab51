package mcp

import sdk "github.com/modelcontextprotocol/go-sdk/mcp"

// A call may need its user to open a page first: to give consent, or to connect an account. A newer client gets the
// link in an interim result. Nothing is kept for its retry, which is a new call on any replica.

// linkPurpose tells the two kinds of link apart in a sealed requestState.
type linkPurpose string

const (
	linkToConsent linkPurpose = "link"
	linkToConnect linkPurpose = "connect"
)

// linkAnswer is what a client's user did with a link. It approves nothing.
type linkAnswer int

const (
	linkNotShown linkAnswer = iota
	linkAccepted
	linkDeclined
)

// linkResult returns the interim result that shows a link.
func (c *call) linkResult(purpose linkPurpose, question *sdk.ElicitParams) *sdk.CallToolResult {
	return &sdk.CallToolResult{
		InputRequests: sdk.InputRequestMap{answerKey: question},
		RequestState:  c.seal(true, append(c.retryKey(), string(purpose))...),
	}
}

// linkAnswerOf returns linkNotShown unless params are the retry after a linkResult for that purpose.
func (c *call) linkAnswerOf(purpose linkPurpose, params *sdk.CallToolParamsRaw) linkAnswer {
	if params.RequestState == "" || !c.unseal(params.RequestState, new(bool), append(c.retryKey(), string(purpose))...) {
		return linkNotShown
	}
	if answer, _ := params.InputResponses[answerKey].(*sdk.ElicitResult); answer != nil && answer.Action == "accept" {
		return linkAccepted
	}
	return linkDeclined
}
