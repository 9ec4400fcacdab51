package vault

import (
	"strings"
	"testing"
)

// A database's name is the operator's text, and the line's end can hold a password's hash.
func FuzzParseGrant(f *testing.F) {
	for _, name := range []string{"shop", "a` TO `b", "x ON y", "c (d), DROP", "e WITH GRANT OPTION", "f\ng"} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		parseGrant(name)
		quoted := backquote(name)
		got := parseGrant("GRANT SELECT (" + quoted + "), TRIGGER ON " + quoted + ".* TO `u`@`%` IDENTIFIED BY PASSWORD '*HASH'")
		object := strings.ReplaceAll(name, "`", "") + ".*"
		if len(got) != 2 || got[0] != (mysqlRight{"SELECT", object}) || got[1] != (mysqlRight{"TRIGGER", object}) {
			t.Errorf("got %q", got)
		}
	})
}
