package store

import (
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/jitissuer/jit-issuer/binding"
)

// Budget is a scope or an intent, with the leases charged to each entry.
type Budget struct {
	Limits  binding.Limits
	Charged map[int]int
}

// storedBudget is the stored format of a Budget. A replica of format 1 that still serves does not know ask, and would
// grant without it. So a list that has an ask is kept in Asking, and that replica reads Limits that allow nothing.
type storedBudget struct {
	Limits  binding.Limits `json:"limits,omitzero"`
	Asking  binding.Limits `json:"asking_limits,omitzero"`
	Charged map[int]int    `json:"charged,omitempty"`
}

// MarshalJSONTo implements json.MarshalerTo.
func (b Budget) MarshalJSONTo(enc *jsontext.Encoder) error {
	stored := storedBudget{Limits: b.Limits, Charged: b.Charged}
	if slices.ContainsFunc(b.Limits, func(l binding.Limit) bool { return l.Ask }) {
		stored.Limits, stored.Asking = binding.Limits{}, b.Limits
	}
	return json.MarshalEncode(enc, &stored)
}

// UnmarshalJSONFrom implements json.UnmarshalerFrom.
func (b *Budget) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	var stored storedBudget
	err := json.UnmarshalDecode(dec, &stored)
	*b = Budget{stored.Limits, stored.Charged}
	if stored.Asking != nil {
		b.Limits = stored.Asking
	}
	return err
}
