package sqltool

import (
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/secret"
)

func TestThePasswordIsInNoValue(t *testing.T) {
	const password = "correct-horse-battery"
	for _, value := range []string{"PASSWORD '" + password + "'", strings.Repeat("x", maxValueBytes-10) + password} {
		if text := newTable(secret.New(password)).text([]byte(value)); strings.Contains(text, "correct") || !strings.Contains(text, "[redacted]") {
			t.Errorf("a value ends as %q", text[max(0, len(text)-60):])
		}
	}
}
