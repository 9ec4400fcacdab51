package workspace

import (
	"cmp"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/jitissuer/jit-issuer/internal/confine"
)

// goSettings returns what `go env -w` has saved.
func (s *setup) goSettings() map[string]string {
	if os.Getenv("GOENV") == "off" {
		return map[string]string{}
	}
	return s.readGoEnv("$GOENV")
}

// defaultGoProxy returns the default of the Go on PATH. It is empty if that is a shim, whose installation is not known.
func (s *setup) defaultGoProxy() string {
	program, _ := exec.LookPath("go") // There may be none.
	return s.readGoEnv(filepath.Join(s.resolve(program), "../../go.env"))["GOPROXY"]
}

func (s *setup) readGoEnv(path string) map[string]string {
	values := map[string]string{}
	for line := range strings.Lines(s.readSettings(path)) {
		if name, value, _ := strings.Cut(strings.TrimSpace(line), "="); value != "" {
			values[name] = value
		}
	}
	return values
}

// setUpGo lets Go read the user's modules, if it has been given a module cache of its own.
func (s *setup) setUpGo() {
	if !confine.Within(s.Env["GOMODCACHE"], s.cache) {
		return
	}
	// Otherwise the cache is read-only, and not even its owner can remove it.
	s.setVar("GOFLAGS", strings.TrimSpace(s.Env["GOFLAGS"]+" -modcacherw"))
	saved := s.goSettings()
	paths := filepath.SplitList(cmp.Or(os.Getenv("GOPATH"), saved["GOPATH"], userPath("$GOPATH")))
	// Only code from before modules needs the user's GOPATH, and a list breaks $(go env GOPATH)/bin.
	if mode := s.Env["GO111MODULE"]; mode == "off" || mode == "auto" {
		s.setVar("GOPATH", strings.Join(append([]string{s.Env["GOPATH"]}, paths...), string(filepath.ListSeparator)))
	}
	modules := cmp.Or(os.Getenv("GOMODCACHE"), saved["GOMODCACHE"])
	if modules == "" && len(paths) > 0 {
		modules = filepath.Join(paths[0], "pkg", "mod")
	}
	proxies := s.Env["GOPROXY"]
	if proxies == "" {
		proxies = s.defaultGoProxy()
	}
	if downloads := filepath.Join(modules, "cache", "download"); proxies != "" && s.grantRead(downloads) {
		s.setVar("GOPROXY", withFallback(proxies, (&url.URL{Scheme: "file", Path: downloads}).String()))
	}
}

// withFallback puts a proxy after the others in a GOPROXY list, for when they fail. Before them, its old list of
// versions would decide what @latest is.
func withFallback(list, proxy string) string {
	if list == "off" {
		return proxy + ",off"
	}
	if list == "direct" {
		return list
	}
	for _, last := range []string{",direct", "|direct", ",off", "|off"} {
		if others, ok := strings.CutSuffix(list, last); ok {
			return others + "|" + proxy + last
		}
	}
	return list + "|" + proxy
}
