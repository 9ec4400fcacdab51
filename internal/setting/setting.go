// Package setting has what a package needs to define its own section of the config file: file paths, errors that
// name a key, and checks of URLs. A file that it reads is limited in size, and a URL that it accepts has no password
// in it.
//
// A section is a struct with yaml tags, and a `doc` tag of one sentence on each field. The config package decodes it
// strictly, makes every File absolute, and then calls its Validate method, if it has one, which also fills in
// defaults.
package setting

import "fmt"

// Error is a problem with one key of a section. The config package adds the file and the line.
type Error struct {
	// Key is relative to the section: "ttl", or "allow[0].resources[1]".
	Key     string
	Message string
}

func (e *Error) Error() string { return e.Key + ": " + e.Message }

// Errorf returns an *Error for key. The message should name the cause and the fix.
func Errorf(key, format string, args ...any) error {
	return &Error{Key: key, Message: fmt.Sprintf(format, args...)}
}
