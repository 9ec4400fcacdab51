package mcpimport

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/cli/scaffold"
	"github.com/jitissuer/jit-issuer/internal/confine"
	"github.com/jitissuer/jit-issuer/internal/pins"
)

// systemGaps returns the parts of confinement that this system lacks.
func systemGaps() []confine.Gap {
	plan, _ := confine.Prepare(confine.Policy{}) // Only paths can conflict.
	return plan.Gaps
}

// plan chooses a server's backend: an identical one that exists already, or else a new one with a free name.
func (im *importer) plan(s *Server, gaps []confine.Gap) (err error) {
	if s.upstream, err = upstreamOf(s.entry, im.Options); err != nil {
		return err
	}
	var gapNames []string
	for _, gap := range gaps {
		gapNames = append(gapNames, gap.Name)
	}
	for n := 1; ; n++ {
		s.Backend, s.driver = withNumber(nameFrom(s.Name, 24), n), im.Drivers["gateway"]()
		s.section, s.secrets = s.upstream.section(s.Backend, gapNames, im.AllowPlainHTTP)
		if err := s.section.decode(im.dir, s.driver); err != nil {
			return err
		}
		// Names that differ only in case would share their files on a Mac.
		earlier := slices.IndexFunc(im.Servers, func(other *Server) bool {
			return other.Left == "" && strings.EqualFold(other.Backend, s.Backend)
		})
		existing := slices.IndexFunc(im.cfg.Backends, func(b config.Backend) bool {
			return strings.EqualFold(b.Name, s.Backend)
		})
		absent, differing := im.compareFiles(s.secrets)
		switch {
		case earlier >= 0 && reflect.DeepEqual(im.Servers[earlier].section, s.section) &&
			reflect.DeepEqual(im.Servers[earlier].upstream, s.upstream):
			s.duplicateOf, s.Known = im.Servers[earlier], true
			return nil
		case earlier >= 0 || differing > 0: // The name or its secret files are taken, so try the next number.
		case existing < 0 && im.hasPinsIn(s.section.MCP.Pins):
		case existing < 0:
			return nil
		case len(absent) == 0 && reflect.DeepEqual(im.cfg.Backends[existing].Driver, s.driver):
			s.Known = true
			return nil
		}
	}
}

// hasPinsIn reports whether a backend keeps its pins in that file, as one that was renamed does.
func (im *importer) hasPinsIn(name string) bool {
	return slices.ContainsFunc(mcpBackends(im.cfg), func(b config.Backend) bool {
		return strings.EqualFold(string(b.Driver.(pins.Driver).PinsFile()), filepath.Join(im.dir, name))
	})
}

// compareFiles returns those of files that do not exist, and counts those that have another text.
func (im *importer) compareFiles(files []scaffold.File) (absent []scaffold.File, differing int) {
	for _, file := range files {
		if text, err := os.ReadFile(filepath.Join(im.dir, file.Name)); errors.Is(err, os.ErrNotExist) {
			absent = append(absent, file)
		} else if !bytes.Equal(text, file.Text) {
			differing++
		}
	}
	return absent, differing
}
