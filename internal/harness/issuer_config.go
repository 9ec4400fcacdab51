package harness

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/internal/harness/toolmap"
	"github.com/jitissuer/jit-issuer/internal/server"
)

// issuersToolMap is what messages call the tool map that comes with a login.
const issuersToolMap = "the issuer's tool map"

// loadIssuerConfig sets o.issuer: from the issuer itself if there is a login, and otherwise from any config.
func (o *RunOptions) loadIssuerConfig(ctx context.Context) (err error) {
	if o.Login == nil {
		o.issuer = server.ForHarness(o.Config)
		for name, action := range o.issuer.Actions {
			if o.URL != "" { // That issuer may have other backends than the config.
				action.GitOrigin, action.GitForge = "", ""
				o.issuer.Actions[name] = action
			}
		}
		return nil
	}
	o.URL = o.Login.URL
	if o.issuer, err = o.Login.Harness(ctx); err != nil {
		return err
	}
	return checkIssuerConfig(o.issuer)
}

// checkIssuerConfig refuses values that an issuer sent and that no valid config could hold. It matters for the
// addresses, which go into git's settings.
func checkIssuerConfig(issuer api.Harness) error {
	if time.Duration(issuer.IdleTimeout) < time.Second {
		return fmt.Errorf("the issuer says that sessions are idle after %v, which is too short", time.Duration(issuer.IdleTimeout))
	}
	for name, action := range issuer.Actions {
		badOrigin := action.GitOrigin != "" && !gitOriginPattern.MatchString(action.GitOrigin)
		badForge := action.GitForge != "" && !toolmap.IsForge(action.GitForge)
		if badOrigin || badForge {
			return fmt.Errorf("the issuer gives git, for the action %.80q, "+
				"something that is not an address such as https://github.com", name)
		}
	}
	return nil
}

// addIssuersTools gives a tool map that has no tools those of the login's issuer. Profiles name paths and arguments, so
// none is ever taken from an issuer.
func (o *RunOptions) addIssuersTools(file *toolmap.File) error {
	if len(file.Tools)+len(file.Scope) > 0 || o.issuer.ToolMap == "" {
		return nil
	}
	o.toolsName = issuersToolMap
	sent, err := toolmap.Parse(issuersToolMap, []byte(o.issuer.ToolMap))
	file.Tools, file.Scope = sent.Tools, sent.Scope
	return err
}

// loadTools reads the tool map: the user's file if there is one, and what the issuer adds to that.
func (o *RunOptions) loadTools() (file toolmap.File, err error) {
	optional := o.ToolsFile == ""
	if optional && o.Config != nil {
		o.ToolsFile = filepath.Join(filepath.Dir(o.Config.Path), toolmap.FileName)
	}
	o.toolsName = o.ToolsFile
	if _, statErr := os.Stat(o.ToolsFile); !optional || !errors.Is(statErr, fs.ErrNotExist) {
		if file, err = toolmap.Read(o.ToolsFile); err != nil {
			return file, err
		}
	}
	err = o.addIssuersTools(&file)
	return file, err
}

// serverTools returns the actions that stand for tools of the MCP servers behind the issuer.
func (o *RunOptions) serverTools() []string {
	return slices.DeleteFunc(o.allActions(), func(name string) bool { return !o.issuer.Actions[name].ServerTool })
}

func (o *RunOptions) allActions() []string { return slices.Sorted(maps.Keys(o.issuer.Actions)) }
