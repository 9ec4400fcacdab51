// Package secret holds text that must not be printed by accident. A Value
// reads "[redacted]" in fmt, slog and JSON; Reveal is the only way out.
package secret

import (
	"fmt"
	"io"
)

const redacted = "[redacted]"

// Value is a secret. The zero Value is empty.
type Value struct {
	// A closure, because fmt skips the methods of unexported fields and would
	// print a string that one of them wraps.
	get func() string
}

// New wraps text.
func New(text string) Value {
	if text == "" {
		return Value{}
	}
	return Value{func() string { return text }}
}

// Reveal returns the text.
func (v Value) Reveal() string {
	if v.get == nil {
		return ""
	}
	return v.get()
}

// IsZero reports whether the secret is empty.
func (v Value) IsZero() bool { return v.get == nil }

// Format prints a placeholder for every verb.
func (Value) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, redacted) }

// MarshalText returns a placeholder.
func (Value) MarshalText() ([]byte, error) { return []byte(redacted), nil }

// UnmarshalText takes text as the secret, so that replies decode straight into one.
func (v *Value) UnmarshalText(text []byte) error {
	*v = New(string(text))
	return nil
}
