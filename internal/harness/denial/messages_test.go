package denial

import (
	"slices"
	"strings"
	"testing"
)

var messages = map[string][]mention{
	"cat: '/a b': Permission denied":                                                                   {{"/a b", reading}},
	"mkdir: cannot create directory ‘/a’: Permission denied\r\n":                                       {{"/a", writing}},
	"mv: cannot move 'a' to '/b/c': Permission denied":                                                 {{"a", removing}, {"/b/c", removing}},
	"sh: 1: cannot create ../a b: Permission denied":                                                   {{"../a b", writing}},
	"/bin/bash: line 1: /a/create: Permission denied":                                                  {{"/a/create", unknown}},
	"zsh: permission denied: /a":                                                                       {{"/a", unknown}},
	"npm error Error: EACCES: permission denied, mkdir '/a'":                                           {{"/a", writing}},
	"Error: spawn /a EACCES":                                                                           {{"/a", reading}},
	"PermissionError: [Errno 13] Permission denied: '/a'":                                              {{"/a", unknown}},
	"go: writing stat cache: open /a/b.tmp: permission denied":                                         {{"/a/b.tmp", writing}},
	"fatal: Unable to create '/a/index.lock': Permission denied":                                       {{"/a/index.lock", writing}},
	"error: failed to create directory `/a`\n\nCaused by:\n  Permission denied (os error 13)\n":        {{"/a", writing}},
	`error: Permission denied (os error 13) at path "/a/targetXyz"`:                                    {{"/a/targetXyz", unknown}},
	"OSError: out of pty devices":                                                                      {{"/dev/pts", writing}},
	"ERROR:  permission denied for table a\ngit@example.com said that /a was denied\nopenpty is great": nil,
}

func TestMentions(t *testing.T) {
	for output, want := range messages {
		if got := mentions(output); !slices.Equal(got, want) {
			t.Errorf("%q mentions %v, want %v", output, got, want)
		}
	}
}

func FuzzMentions(f *testing.F) {
	for output := range messages {
		f.Add(output)
	}
	f.Fuzz(func(t *testing.T, output string) {
		for _, m := range mentions(output) {
			if m.path == "" || !strings.Contains(output, m.path) && !strings.HasPrefix(m.path, "/dev/") && !strings.Contains(m.path, ": ") {
				t.Errorf("found %q", m.path)
			}
		}
	})
}

func BenchmarkAMegabyteOfOutput(b *testing.B) {
	output := strings.Repeat("ok   example.com/app/internal/package 0.01s\n", 1<<20/44)
	for b.Loop() {
		Explain(output, "/", nil)
	}
}
