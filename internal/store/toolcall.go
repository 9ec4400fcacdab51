package store

import (
	"encoding/json"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// ToolCall is what a person is asked to allow when the issuer itself would use the credential. It is zero when the
// agent would get the credential. The JSON tags are the stored format.
type ToolCall struct {
	Name string `json:"name"`
	// Input is the text of a JSON object with the call's free parts. A question's is erased when it is closed.
	Input string `json:"input,omitempty"`
	// InputHash is the SHA-256 of Input, in hex.
	InputHash string `json:"input_hash"`
}

// Same reports whether a yes to one call covers the other: both have the same input, or neither is a tool's.
func (t ToolCall) Same(other ToolCall) bool { return t.InputHash == other.InputHash }

// approvalFields is Approval without its methods.
type approvalFields Approval

// storedApproval is the stored format of an Approval. A replica of format 1 that still serves knows no tools, and would
// take a yes for one input as a yes for the credential. So a tool call's grant is kept in ToolGrant, and that replica
// finds that the grant has changed.
type storedApproval struct {
	approvalFields
	ToolGrant json.RawMessage `json:"tool_grant,omitzero"`
}

// MarshalJSONTo implements json.MarshalerTo.
func (a *Approval) MarshalJSONTo(enc *jsontext.Encoder) error {
	stored := storedApproval{approvalFields: approvalFields(*a)}
	if a.Tool.Name != "" {
		stored.Grant, stored.ToolGrant = json.RawMessage(`"a tool call, which only a later release can show"`), a.Grant
	}
	return jsonv2.MarshalEncode(enc, &stored)
}

// UnmarshalJSONFrom implements json.UnmarshalerFrom.
func (a *Approval) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	stored := storedApproval{approvalFields: approvalFields(*a)}
	err := jsonv2.UnmarshalDecode(dec, &stored)
	*a = Approval(stored.approvalFields)
	if stored.ToolGrant != nil {
		a.Grant = stored.ToolGrant
	}
	return err
}
