package mcpimport

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/tailscale/hujson"

	"github.com/jitissuer/jit-issuer/internal/lazy"
)

// errorPosition matches the part of the parser's error that quotes nothing of the file, which may hold secrets.
var errorPosition = lazy.Regexp(`line \d+, column \d+`)

// jsonFormat is JSON, in which VS Code and Cursor also allow comments and trailing commas.
type jsonFormat struct{}

// serverList is one object of servers in a parsed file.
type serverList struct {
	name, project string
	servers       *hujson.Object
}

func parseLists(text []byte) (*hujson.Value, []serverList, error) {
	// The parser wants a last comment to end its line.
	root, err := hujson.Parse(append(slices.Clip(text), '\n'))
	if err != nil {
		return nil, nil, fmt.Errorf("the JSON is faulty at %s; mend it", errorPosition().FindString(err.Error()))
	}
	var lists []serverList
	add := func(name, project string, parent *hujson.Value, key string) {
		if servers := objectAt(parent, key); servers != nil {
			lists = append(lists, serverList{name, project, servers})
		}
	}
	if top, ok := root.Value.(*hujson.Object); ok {
		var names []string
		for _, member := range top.Members {
			names = append(names, nameOf(member))
		}
		slices.Sort(names)
		if len(slices.Compact(names)) != len(top.Members) {
			return nil, nil, errors.New("a member is repeated at its top; keep one")
		}
	}
	for _, key := range []string{"mcpServers", "servers", "mcp/servers"} {
		add(key, "", &root, key)
	}
	if projects := objectAt(&root, "projects"); projects != nil {
		for _, member := range projects.Members {
			add("projects "+nameOf(member), nameOf(member), &member.Value, "mcpServers")
		}
	}
	return &root, lists, nil
}

func objectAt(parent *hujson.Value, path string) *hujson.Object {
	value := parent.Find("/" + path)
	if value == nil {
		return nil
	}
	object, _ := value.Value.(*hujson.Object)
	return object
}

func nameOf(member hujson.ObjectMember) string { return member.Name.Value.(hujson.Literal).String() }

func (jsonFormat) entries(text []byte) (entries []Entry, err error) {
	_, lists, err := parseLists(text)
	for _, list := range lists {
		seen := map[string]bool{}
		for _, member := range list.servers.Members {
			e, plain := Entry{Name: nameOf(member), list: list.name, project: list.project}, member.Value.Clone()
			plain.Standardize()
			if seen[e.Name] || json.Unmarshal(plain.Pack(), &e.Keys) != nil {
				return nil, fmt.Errorf("the server %.80q is given twice, repeats a member, "+
					"or is not an object in UTF-8; mend it", e.Name)
			}
			seen[e.Name] = true
			entries = append(entries, e)
		}
	}
	return entries, err
}

func (jsonFormat) replace(text []byte, remove []Entry, command []string) ([]byte, error) {
	root, lists, err := parseLists(text)
	if err != nil {
		return nil, err
	}
	own, err := json.Marshal(struct {
		Type    string   `json:"type"`
		Command string   `json:"command"`
		Args    []string `json:"args"`
	}{"stdio", command[0], command[1:]}, jsontext.SpaceAfterColon(true), jsontext.SpaceAfterComma(true))
	if err != nil {
		return nil, err
	}
	for _, list := range lists {
		list.replace(own, lineEnd(text), func(name string) bool {
			return slices.ContainsFunc(remove, func(e Entry) bool { return e.list == list.name && e.Name == name })
		})
	}
	return bytes.TrimSuffix(root.Pack(), []byte("\n")), nil
}

// replace puts own in the place of the first server that is removed, and keeps the comments between the servers.
func (l serverList) replace(own hujson.Literal, newline string, isRemoved func(name string) bool) {
	old := l.servers.Members
	if len(old) == 0 {
		return
	}
	hasOwn := slices.ContainsFunc(old, func(member hujson.ObjectMember) bool { return nameOf(member) == issuerEntryName })
	trailingComma := old[len(old)-1].Value.AfterExtra != nil
	var kept []hujson.ObjectMember
	var comments hujson.Extra
	// after puts the comments of servers that have gone before what follows them.
	after := func(next hujson.Extra) hujson.Extra {
		if comments != nil && !bytes.HasPrefix(bytes.TrimLeft(next, " \t\r"), []byte("\n")) {
			comments = append(comments, newline...) // The last may reach to the end of its line.
		}
		next, comments = append(comments, next...), nil
		return next
	}
	for _, member := range old {
		switch {
		case !isRemoved(nameOf(member)):
		case !hasOwn:
			member.Name.Value, member.Value.Value, hasOwn = hujson.String(issuerEntryName), own, true
		default:
			if strings.TrimSpace(string(member.Name.BeforeExtra)) != "" {
				comments = bytes.TrimRight(after(member.Name.BeforeExtra), " \t\r\n")
			}
			continue
		}
		member.Name.BeforeExtra = after(member.Name.BeforeExtra)
		kept = append(kept, member)
	}
	// The parser marks a trailing comma by text, even an empty one, after the last value.
	if last := &kept[len(kept)-1].Value; trailingComma && last.AfterExtra == nil {
		last.AfterExtra = hujson.Extra{}
	} else if !trailingComma {
		l.servers.AfterExtra, last.AfterExtra = slices.Concat(last.AfterExtra, l.servers.AfterExtra), nil
	}
	l.servers.Members, l.servers.AfterExtra = kept, after(l.servers.AfterExtra)
}
