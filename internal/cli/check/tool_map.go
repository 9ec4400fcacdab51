package check

import (
	"path/filepath"

	"github.com/jitissuer/jit-issuer/internal/harness/toolmap"
	"github.com/jitissuer/jit-issuer/internal/server"
)

// toolMap reads the tool map as a run with a login would get it. A fault there stops everyone's agents.
func (c checker) toolMap(f *findings) {
	if c.cfg.Login == nil {
		return
	}
	path := filepath.Join(filepath.Dir(c.cfg.Path), toolmap.FileName)
	sent, err := server.ToolMapForLogins(c.cfg)
	if err == nil && sent == "" {
		f.add(Skipped, "there is no %s, so a run with a login gets no mapped tools", path)
		return
	}
	if err == nil {
		_, err = toolmap.Read(path) // Its faults have the file's own line numbers.
	}
	if err == nil {
		_, err = toolmap.Parse(path+", without its agents", []byte(sent))
	}
	f.addOutcome(err, "%s can be given to runs with a login", path)
}
