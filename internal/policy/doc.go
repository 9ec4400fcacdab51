// Package policy decides requests with Cedar.
package policy
