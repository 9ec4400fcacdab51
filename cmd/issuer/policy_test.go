package main

import (
	"os"
	"path/filepath"
	"regexp"

	"github.com/rogpeppe/go-internal/testscript"
)

func init() {
	docs, _ := filepath.Abs("../../docs") // The working folder exists.
	// examples PAGE LANGUAGE FILE writes a page's blocks in that language to a file.
	scriptCommands["examples"] = func(ts *testscript.TestScript, _ bool, args []string) {
		var text []byte
		for _, m := range regexp.MustCompile("(?s)```"+args[1]+"\n(.*?)```").FindAllStringSubmatch(ts.ReadFile(filepath.Join(docs, args[0])), -1) {
			text = append(text, m[1]...)
		}
		if len(text) == 0 {
			ts.Fatalf("%s has no %s block", args[0], args[1])
		}
		ts.Check(os.WriteFile(ts.MkAbs(args[2]), text, 0o600))
	}
}
