package scaffold

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/setting/yamlfile"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
)

const merged = "  - name: a\n    list:\n      - new\n"

// merges pairs a file with the result of merging the action above into it, or with a part of the error.
var merges = [][2]string{
	{"", "actions:\n" + merged},
	{"# Only a comment.", "# Only a comment.\nactions:\n" + merged},
	{"---\nurl: x\n...\n", "---\nurl: x\nactions:\n" + merged + "...\n"},
	{"actions:\nurl: x\n", "actions:\n" + merged + "url: x\n"},
	{"actions: # none\nurl: x\n", "actions: # none\n" + merged + "url: x\n"},
	{"actions: [] # none\r\nurl: x\r\n", strings.ReplaceAll("actions: # none\n"+merged+"url: x\n", "\n", "\r\n")},
	{"actions: ~", "actions:\n" + merged},
	{"actions:\n- name: b\n  text: |\n    x\n\n    # y\n\n# URL\nurl: x\n", "actions:\n- name: b\n  text: |\n    x\n\n    # y\n- name: a\n  list:\n    - new\n\n# URL\nurl: x\n"},
	{"actions:\n    -   name: a\n        list:\n        - old\n# off\n        - older\n", "actions:\n    -   name: a\n        list:\n        - old\n# off\n        - older\n        - new\n"},
	{"actions: [{é: \"]\\\"\", name: a, list: [it's, a#b, # ]\n  ]}]\n", "actions: [{é: \"]\\\"\", name: a, list: [it's, a#b, new # ]\n  ]}]\n"},
	{`{"actions":[{"name":"a","x":"} ]","list":[]}]}`, `{"actions":[{"name":"a","x":"} ]","list":[new]}]}`},
	{"actions:\n  - &b {name: b}\n  - {<<: *b, name: c}\n", "actions:\n  - &b {name: b}\n  - {<<: *b, name: c}\n" + merged},
	{"actions:\n  - {name: b, list: &l [new]}\n  - {name: a, list: *l}\n", "actions:\n  - {name: b, list: &l [new]}\n  - {name: a, list: *l}\n"},
	{"actions:\n  - {name: a, list: &l [old]}\n  - {name: b, list: *l}\n", "error: cannot edit actions.a.list safely"},
	{"actions:\n  - &b {name: b, list: [old]}\n  - {<<: *b, name: a}\n", "error: cannot edit actions.a.list safely"},
	{"actions:\n  - name: b\n    text: |+\n      x\n\n", "error: cannot edit actions safely"},
	{"actions:\n  - {name: a, list: text}\n", `error: :2: actions.a.list is "text"`},
}

func TestMergeKeepsTheText(t *testing.T) {
	for _, c := range merges {
		d := &document{text: c[0]}
		err := d.mergeYAML("actions", merged, nil)
		if want, fails := strings.CutPrefix(c[1], "error: "); fails {
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%q: got %v, want an error with %q", c[0], err, want)
			}
		} else if err != nil || d.text != want {
			t.Errorf("%q: %v\n got %q\nwant %q", c[0], err, d.text, want)
		}
	}
}

func FuzzMerge(f *testing.F) {
	for _, c := range merges {
		f.Add(c[0])
	}
	f.Fuzz(func(t *testing.T, text string) {
		d := &document{text: text}
		if _, err := yamlfile.Parse("", []byte(text)); err != nil || d.mergeYAML("actions", merged, nil) != nil {
			return
		}
		if once := d.text; d.mergeYAML("actions", merged, nil) != nil || d.text != once {
			t.Errorf("a repeat changes %q to %q", once, d.text)
		}
	})
}

func TestCommitIsWholeOrUndone(t *testing.T) {
	const old = byteOrderMark + "old\r\n"
	for _, tools := range []string{"tools.yaml", "issuer.yaml/cannot-be-made"} {
		dir := t.TempDir()
		in := func(name string) string { return filepath.Join(dir, name) }
		expect.OK(t, os.WriteFile(in("dotfile"), []byte(old), 0o600))
		expect.OK(t, os.Chmod(in("dotfile"), 0o640)) //nolint:gosec // A mode that neither a new nor a temporary file has.
		expect.OK(t, os.Symlink("dotfile", in(ConfigName)))
		a := &addition{
			config: &document{path: in(ConfigName)}, policy: &document{path: in("policy.cedar")}, ignore: &document{path: in(ignoreName)},
			tools: &document{path: in(tools)}, secrets: []File{{Name: "password"}},
		}
		expect.OK(t, a.config.read())
		for _, d := range a.documents() {
			d.insert(len(d.text), "new\n")
		}
		wantText, wantFiles := old+"new\r\n", 6
		if err := a.commit(); tools == "tools.yaml" {
			expect.OK(t, err)
		} else if wantText, wantFiles = old, 2; err == nil {
			t.Fatal("a file was made inside a file")
		}
		text, err := os.ReadFile(in("dotfile"))
		expect.OK(t, err)
		info, err := os.Stat(in("dotfile"))
		expect.OK(t, err)
		if files, _ := os.ReadDir(dir); string(text) != wantText || len(files) != wantFiles || info.Mode() != 0o640 {
			t.Errorf("with %s, the config is %q with mode %v, among %v", tools, text, info.Mode(), files)
		}
	}
}
