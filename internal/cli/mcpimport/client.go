// Package mcpimport puts MCP servers behind the issuer: it reads them from a client's config, moves their secrets into
// the issuer's files, pins their tools, and writes actions and a policy for those. It also reviews pins that have gone
// stale.
package mcpimport

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
)

const (
	// issuerEntryName is the issuer's own entry in a client's config.
	issuerEntryName = "issuer"
	// maxClientBytes leaves room for ~/.claude.json, which also keeps a history.
	maxClientBytes = 64 << 20
	byteOrderMark  = "\ufeff"
)

// Entry is one server in a client's config, before its variables are expanded.
type Entry struct {
	Name string
	// Keys is its settings, as the client's JSON or TOML has them.
	Keys map[string]any
	// list names the list of servers that it is in. project is the folder that it is for, if any.
	list, project string
}

// format reads and edits one kind of config, given without a byte order mark.
type format interface {
	entries(text []byte) ([]Entry, error)
	// replace removes entries, and adds the issuer's to each of their lists that lacks it. It changes nothing else.
	replace(text []byte, remove []Entry, command []string) ([]byte, error)
}

// Client is the config file of an MCP client.
type Client struct {
	// Path is absolute.
	Path    string
	Entries []Entry
	format  format
}

// ReadClient reads the config of Claude Code, Claude Desktop, Cursor, VS Code or Codex.
func ReadClient(path string) (*Client, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	c := &Client{Path: path, format: jsonFormat{}}
	if strings.EqualFold(filepath.Ext(path), ".toml") {
		c.format = tomlFormat{}
	}
	_, text, err := c.read()
	if err != nil {
		return nil, err
	}
	if c.Entries, err = c.entries(text); err != nil {
		return nil, err
	}
	if len(c.Entries) == 0 {
		return nil, fmt.Errorf("%s has no servers under mcpServers, servers or mcp_servers; name a client's MCP config",
			path)
	}
	return c, nil
}

// read returns the file's text, and the byte order mark before it if there is one.
func (c *Client) read() (mark, text []byte, _ error) {
	file, err := os.Open(c.Path)
	if err != nil {
		return nil, nil, err
	}
	defer file.Close()
	all, err := io.ReadAll(io.LimitReader(file, maxClientBytes+1))
	switch {
	case err != nil:
		return nil, nil, err
	case len(all) > maxClientBytes:
		return nil, nil, fmt.Errorf("%s is larger than %d MiB; check that it is the right file", c.Path, maxClientBytes>>20)
	case bytes.HasPrefix(all, []byte("\xff\xfe")) || bytes.HasPrefix(all, []byte("\xfe\xff")):
		return nil, nil, fmt.Errorf("%s is saved as UTF-16; save it as UTF-8", c.Path)
	}
	text = bytes.TrimPrefix(all, []byte(byteOrderMark))
	return all[:len(all)-len(text)], text, nil
}

func (c *Client) entries(text []byte) ([]Entry, error) {
	if len(bytes.TrimSpace(text)) == 0 {
		return nil, nil
	}
	entries, err := c.format.entries(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", c.Path, err)
	}
	for i := range entries {
		if entries[i].project == "" {
			entries[i].project = c.project()
		}
	}
	return entries, nil
}

// project returns the folder that the config belongs to. For one of the user's own, that is the working folder.
func (c *Client) project() string {
	home, _ := os.UserHomeDir() // Without one, no folder is it.
	dir := filepath.Dir(c.Path)
	switch {
	case filepath.Base(c.Path) == ".mcp.json":
		return dir
	case slices.Contains([]string{".vscode", ".cursor", ".codex"}, filepath.Base(dir)) && filepath.Dir(dir) != home:
		return filepath.Dir(dir)
	}
	dir, _ = os.Getwd() // Without it, no relative path is found.
	return dir
}

// without returns the file as it would be with command in the place of some entries. It reads the file again, since a
// client may write to it at any time, and checks that the result has just the servers that it should.
func (c *Client) without(remove []Entry, command []string) ([]byte, error) {
	mark, text, err := c.read()
	if err != nil {
		return nil, err
	}
	now, err := c.entries(text)
	if err != nil {
		return nil, err
	}
	among := func(all []Entry) func(Entry) bool {
		return func(e Entry) bool {
			return slices.ContainsFunc(all, func(other Entry) bool { return reflect.DeepEqual(e, other) })
		}
	}
	if i := slices.IndexFunc(remove, func(e Entry) bool { return !among(now)(e) }); i >= 0 {
		return nil, fmt.Errorf("the server %q in %s has changed meanwhile; run this again", remove[i].Name, c.Path)
	}
	edited, err := c.format.replace(text, remove, command)
	var after []Entry
	if err == nil {
		after, err = c.entries(edited)
	}
	kept := slices.DeleteFunc(now, among(remove))
	after = slices.DeleteFunc(after, func(e Entry) bool { return e.Name == issuerEntryName && !among(kept)(e) })
	if err == nil && (len(after) != len(kept) || len(slices.DeleteFunc(after, among(kept))) > 0) {
		err = errors.New("its layout is unusual")
	}
	if err != nil {
		return nil, fmt.Errorf("cannot edit %s safely: %w", c.Path, err)
	}
	return slices.Concat(mark, edited), nil
}

// lineEnd returns the line end that a text uses.
func lineEnd(text []byte) string {
	if bytes.Contains(text, []byte("\r\n")) {
		return "\r\n"
	}
	return "\n"
}
