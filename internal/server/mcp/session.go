package mcp

import (
	"crypto/rand"
	"strconv"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jitissuer/jit-issuer/internal/refusal"
)

const sessionHeader = "Mcp-Session-Id"

// session is all that is kept of a client of the older era. It travels sealed, as the session's id, so that sessions
// take no memory and every replica serves them. The id opens only for turn tokens of the issuer's session that got it:
// it outlives a turn, and ends with that session, whose idle time and number are bounded.
type session struct {
	// Name keeps apart the request ids of one session's clients.
	Name        string           `json:"name"`
	Elicitation elicitationModes `json:"asks"`
}

// elicitationModes are the ways in which a client can ask its user.
type elicitationModes struct {
	Form bool `json:"form,omitzero"`
	URL  bool `json:"url,omitzero"`
}

func elicitationModesOf(client *sdk.ClientCapabilities) elicitationModes {
	if client == nil || client.Elicitation == nil {
		return elicitationModes{}
	}
	// Clients from before there were modes name none, and mean forms.
	return elicitationModes{Form: client.Elicitation.Form != nil || client.Elicitation.URL == nil, URL: client.Elicitation.URL != nil}
}

func (s *Server) openSession(req *request) (id string) {
	var params struct {
		Capabilities struct {
			Elicitation *sdk.ElicitationCapabilities `json:"elicitation"`
		} `json:"capabilities"`
	}
	_ = json.Unmarshal(req.Params, &params) // The SDK refuses what is malformed.
	elicitation := elicitationModesOf(&sdk.ClientCapabilities{Elicitation: params.Capabilities.Elicitation})
	return s.seal(session{Name: rand.Text(), Elicitation: elicitation}, "session", req.sessionOwner())
}

// sessionOwner is whose the id of an older client's session is. A signed-in client's outlives the issuer's sessions,
// since it hears nothing of those, and not every client would initialize again.
func (req *request) sessionOwner() string {
	if req.signedIn {
		return req.caller.Token.Agents[0]
	}
	return req.caller.Token.Session
}

func (s *Server) findSession(req *request, id string) (found session, err error) {
	if id != "" && !s.unseal(id, &found, "session", req.sessionOwner()) {
		return found, refusal.New(refusal.NotFound, "This %s is not one of this token's session; initialize again.", sessionHeader)
	}
	return found, nil
}

// client names an older client in one turn, so that the token of an ended turn reaches no later call.
func (req *request) client() string {
	return req.session.Name + " " + strconv.Itoa(req.caller.Token.Turn)
}

// cancelAddress is where the cancellation of a request of the same client is sent.
func (req *request) cancelAddress(id jsontext.Value) string {
	id = id.Clone()
	_ = id.Canonicalize() // What is not JSON matches nothing.
	return digest(req.client(), string(id))
}

// deliver passes an older client's cancellation, or its answer to a question, to the call that it is for. One that is
// for no call is dropped, as the protocol asks.
func (s *Server) deliver(req *request) error {
	if req.session.Name == "" {
		return nil
	}
	if req.Method != "" {
		var params struct {
			RequestID jsontext.Value `json:"requestId"`
		}
		_ = json.Unmarshal(req.Params, &params) // What is malformed matches nothing.
		return s.mail.post(req.ctx, req.caller, req.cancelAddress(params.RequestID), letter{})
	}
	var id, address string
	if json.Unmarshal(req.ID, &id) != nil || !s.unseal(id, &address, "question", req.client()) {
		return nil
	}
	return s.mail.post(req.ctx, req.caller, address, letter{Answer: req.Result})
}
