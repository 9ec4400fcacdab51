package server

import (
	"bytes"
	"fmt"
	"os"

	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/setting"
)

// sources is the two files at one moment.
type sources struct{ config, policy source }

// source is empty but for its path if the file cannot be read; the load says why.
type source struct {
	path string
	text []byte
	info os.FileInfo
}

func readSources(cfg *config.Config) sources {
	read := func(path string) source {
		text, _ := setting.File(path).Read()
		info, _ := os.Stat(path)
		return source{path, bytes.TrimSpace(text), info}
	}
	return sources{read(cfg.Path), read(string(cfg.PolicyFile))}
}

func (f sources) equal(other sources) bool {
	return f.config.equal(other.config) && f.policy.equal(other.policy)
}

func (f source) equal(other source) bool {
	return (f.info == nil) == (other.info == nil) && bytes.Equal(f.text, other.text)
}

// checkWhole refuses what a stalled writer or a full disk leaves behind, since
// the first half of a file can be valid and allow more than the whole.
func (f sources) checkWhole(running sources) error {
	const advice = "%s was cut short in place, so it may be half-written; if it is complete, send SIGHUP, or rename a copy over it"
	if len(f.config.lostTail(running.config)) > 0 {
		return fmt.Errorf(advice, f.config.path)
	}
	if lost := f.policy.lostTail(running.policy); len(lost) > 0 && (len(f.policy.text) == 0 || bytes.Contains(lost, []byte("forbid")) || bytes.Contains(lost, []byte("@"))) {
		return fmt.Errorf(advice, f.policy.path)
	}
	return nil
}

// lostTail returns the rest of the old text, if the same file now holds only its start.
func (f source) lostTail(old source) []byte {
	if tail, isStart := bytes.CutPrefix(old.text, f.text); isStart && os.SameFile(f.info, old.info) {
		return tail
	}
	return nil
}
