package cli

import (
	"encoding/json"
	"fmt"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/internal/test/custombackend"
)

func init() {
	// is-json FILE requires the file to be one JSON value.
	scriptCommands["is-json"] = func(ts *testscript.TestScript, _ bool, args []string) {
		if !json.Valid([]byte(ts.ReadFile(args[0]))) {
			ts.Fatalf("%s is not JSON", args[0])
		}
	}
}

// folderDriver is a type of backend whose setup makes a folder for each action.
type folderDriver struct{ backends.Driver }

func newFolderDriver() backends.Driver { return &folderDriver{custombackend.Drivers(nil)["custom"]()} }

func (folderDriver) Setup(actions []backends.Action) ([]backends.Step, error) {
	text := "#!/bin/sh\n"
	for _, action := range actions {
		text += "mkdir -p made/" + action.Name + "\n"
	}
	return []backends.Step{{Name: "make.sh", Title: "Run it with sh; don't `exit 1` \x1b[2J", Text: text}}, nil
}

func (folderDriver) Remove(actions []backends.Action) ([]backends.Step, error) {
	title := fmt.Sprintf("Removes the folders, with %d in use", len(actions))
	return []backends.Step{{Name: "remove.sh", Title: title, Text: "#!/bin/sh\nrm -r made\n"}}, nil
}
