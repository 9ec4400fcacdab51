// Package agents drives the real Claude Code and Codex under issuer run, against a scripted model. Its tests run in a
// network namespace that has only loopback. Each agent runs as a user who is not root, with a new home, an empty
// environment and a made-up key.
package agents
