package server

import (
	"bytes"
	"fmt"
	"os"

	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/setting"
)

// configFiles is the config file and the policy file, as read at one moment.
type configFiles struct{ config, policy fileSnapshot }

// fileSnapshot is one file at one moment. If the file cannot be read, only path is set; config.Load reports why.
type fileSnapshot struct {
	path string
	text []byte
	info os.FileInfo
}

func readConfigFiles(cfg *config.Config) configFiles {
	read := func(path string) fileSnapshot {
		text, _ := setting.File(path).Read()
		info, _ := os.Stat(path)
		return fileSnapshot{path, bytes.TrimSpace(text), info}
	}
	return configFiles{read(cfg.Path), read(string(cfg.PolicyFile))}
}

func (f configFiles) equal(other configFiles) bool {
	return f.config.equal(other.config) && f.policy.equal(other.policy)
}

func (f fileSnapshot) equal(other fileSnapshot) bool {
	return (f.info == nil) == (other.info == nil) && bytes.Equal(f.text, other.text)
}

// checkNotTruncated refuses a file that now holds only the start of its running text, as a stalled writer or a full
// disk leaves it. The first half of a file can be valid, and allow more than the whole. A policy may lose its tail
// unless that leaves it empty, or the tail had a forbid or an annotation.
func (f configFiles) checkNotTruncated(running configFiles) error {
	const advice = "%s was cut short in place, so it may be half-written; if it is complete, send SIGHUP, or rename a copy over it"
	if len(f.config.removedTail(running.config)) > 0 {
		return fmt.Errorf(advice, f.config.path)
	}
	lost := f.policy.removedTail(running.policy)
	emptied := len(lost) > 0 && len(f.policy.text) == 0
	if emptied || bytes.Contains(lost, []byte("forbid")) || bytes.Contains(lost, []byte("@")) {
		return fmt.Errorf(advice, f.policy.path)
	}
	return nil
}

// removedTail returns the rest of the old text, if the same file now holds only its start.
func (f fileSnapshot) removedTail(old fileSnapshot) []byte {
	if tail, isPrefix := bytes.CutPrefix(old.text, f.text); isPrefix && os.SameFile(f.info, old.info) {
		return tail
	}
	return nil
}
