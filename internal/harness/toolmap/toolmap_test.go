package toolmap

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func load(t *testing.T, text string) (Map, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), FileName)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	file, err := Read(path)
	return file.Tools, err
}

func TestTheRepositoryIsPlaced(t *testing.T) {
	tools, err := load(t, "\ufefftools:\r\n  git: {action: repo.write, args: {repo: \"{repo}\", depth: 3}}\r\n")
	if err != nil {
		t.Fatal(err)
	}
	args, err := tools["git"].For("acme/api")
	if diff := cmp.Diff(map[string][]string{"repo": {"acme/api"}, "depth": {"3"}}, args); err != nil || diff != "" {
		t.Error(diff, err)
	}
	if _, err := tools["git"].For(""); err == nil {
		t.Error("a call was made without a repository")
	}
}

func TestFaultsNameTheirLine(t *testing.T) {
	for entry, want := range map[string]string{
		`psql: {acton: a}`:                                  "action",
		`psql: {}`:                                          "action",
		`"../psql": {action: a}`:                            "name of a program",
		`psql: {action: a, args: {r: "{repo}"}}`:            "only for git and gh",
		`git: {action: a, args: {r: "x/{repo}/"}}`:          "whole value",
		`psql: {action: a, lease: call}`:                    "command or turn",
		`psql: {action: a, also: [{when: x}]}`:              "also[0].action",
		`psql: {action: a, also: [{action: b, when: "("}]}`: "missing closing )",
	} {
		_, err := load(t, "tools:\n  "+entry+"\n")
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), FileName+":") {
			t.Errorf("%s: %v", entry, err)
		}
	}
}

func TestACommandChoosesAmongItsToolsActions(t *testing.T) {
	tools, err := load(t, "tools:\n  psql: {action: read, also: [{action: admin}, {action: write, when: '(?i)update '}]}\n")
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ named, command, scope, want string }{
		{"", "-c SELECT 1", "read write admin", "read"},
		{"", "-c Update t", "read write admin", "write"},
		{"", "-c UPDATE t", "read", "read"},
		{"", "-c SELECT 1", "write", "write"},
		{"", "-c UPDATE t", "other", "write"},
		{"admin", "-c UPDATE t", "read write", "admin"},
		{"other", "", "other", ""},
	} {
		got, err := tools["psql"].Choose(c.named, strings.Fields(c.command), func(action string) bool { return slices.Contains(strings.Fields(c.scope), action) })
		if got.Action != c.want || (err != nil) != (c.want == "") {
			t.Errorf("%+v: got %q, %v", c, got.Action, err)
		}
	}
}
