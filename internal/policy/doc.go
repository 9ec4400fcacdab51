// Package policy decides requests with Cedar.
//
// Cedar skips a rule that fails to evaluate, and lets many mistakes pass as
// rules that never match; either would turn a forbid into nothing. So a policy
// is checked against the catalogue when it is loaded, and a rule that still
// fails makes the whole decision an error.
package policy
