// Package terminal stands between the person's terminal and an agent, so that it can ask the person questions that the
// agent can neither see nor answer.
package terminal

import "time"

// Question asks for one call. Its texts may hold anything.
type Question struct {
	// Call is the action with its arguments, and Description the catalogue's words for it.
	Call, Description string
	// Grant is JSON that says what the credential allows at Backend.
	Backend, Grant string
	TTL            time.Duration
	// Command is what the agent says it runs. It may be empty.
	Command string
	// Input is the JSON that a yes covers, if the issuer itself makes the call as an MCP tool.
	Input string
}

// Answer is the person's decision.
type Answer int

// The answers. The zero Answer refuses.
const (
	No Answer = iota
	Once
	ForTurn
)
