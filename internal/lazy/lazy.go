// Package lazy puts off work that would otherwise be done at every start of the program, which each of an agent's
// commands and hooks waits for.
package lazy

import (
	"regexp"
	"sync"
)

// Regexp compiles expr at its first use. It is for patterns with a count, such as {1,64}, which are slow to compile.
func Regexp(expr string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expr) })
}
