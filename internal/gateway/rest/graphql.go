package rest

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/jitissuer/jit-issuer/internal/lazy"
	"github.com/jitissuer/jit-issuer/internal/setting"
)

// GraphQL is one operation, sent as a POST of JSON.
type GraphQL struct {
	Query         string         `yaml:"query" doc:"The query or mutation. It has no placeholders: arguments go in variables."`
	OperationName string         `yaml:"operation_name" doc:"The operationName that a request must have; none by default."`
	Variables     map[string]any `yaml:"variables" doc:"The variables that a request must have, with {placeholders} for arguments."`
}

// graphQLToken matches, at the start of a text, what GraphQL ignores and then one token. It only decides which texts
// stand for the grant's: the upstream always gets the grant's own.
var graphQLToken = lazy.Regexp(`^(?:[ \t\r\n,\x{feff}]|#[^\r\n]*)*("""(?s:\\"""|.)*?"""|"(?:\\.|[^"\\])*"|[\w-]+|(?s:.))?`)

// nextToken returns the first token of text, which is empty at the end, and what follows it.
func nextToken(text string) (token, rest string) {
	match := graphQLToken().FindStringSubmatch(text)
	return match[1], text[len(match[0]):]
}

// namesAfter returns the tokens of a query that follow one of markers.
func namesAfter(query string, markers ...string) (names []string) {
	previous := ""
	for token, rest := nextToken(query); token != ""; token, rest = nextToken(rest) {
		if slices.Contains(markers, previous) {
			names = append(names, token)
		}
		previous = token
	}
	return names
}

func (g *Request) compileGraphQL() error {
	q := g.GraphQL
	first, _ := nextToken(q.Query)
	switch {
	case g.Method != "" || g.Body != nil || g.MCP != nil:
		return setting.Errorf("graphql", "takes the place of method, body and mcp; remove those")
	case first == "":
		return setting.Errorf("graphql.query", "is missing; write the query as the client sends it")
	case q.OperationName != "" && !slices.Contains(namesAfter(q.Query, "query", "mutation", "subscription"), q.OperationName):
		return setting.Errorf("graphql.operation_name", "the query has no operation %.80q", q.OperationName)
	}
	names := slices.Sorted(maps.Keys(q.Variables))
	for i, part := range g.Free {
		// Servers also take a query from the URL, or by its id from other members.
		variable, isVariable := strings.CutPrefix(part, "body.variables.")
		if isVariable {
			name, _, _ := strings.Cut(variable, ".")
			names = append(names, name)
		} else if !strings.HasPrefix(part, "header.") {
			return setting.Errorf(fmt.Sprintf("free[%d]", i),
				"could choose another query; free only body.variables.NAME and header.NAME")
		}
	}
	declared := namesAfter(q.Query, "$")
	for _, name := range names {
		if !slices.Contains(declared, name) {
			return setting.Errorf("graphql.variables", "the query has no variable $%.80s; check the spelling", name)
		}
	}
	variables, err := g.compileValue("graphql.variables", q.Variables)
	body := map[string]any{"query": queryText(q.Query), "variables": variables}
	g.body, g.fixed.Method, g.fixed.GraphQL, g.fixed.IgnoreEmpty = body, http.MethodPost, true, []string{"body.variables"}
	if q.OperationName != "" {
		body["operationName"] = queryText(q.OperationName)
	} else {
		g.fixed.IgnoreEmpty = append(g.fixed.IgnoreEmpty, "body.operationName")
	}
	return err
}

// queryText is a string of a compiled body that has no placeholders.
type queryText string

// matchGraphQL compares two JSON strings as GraphQL, in which spaces, commas and comments mean nothing.
func matchGraphQL(want, got jsontext.Value) error {
	var granted, sent string
	if json.Unmarshal(want, &granted) != nil || got.Kind() != '"' || json.Unmarshal(got, &sent) != nil {
		return errors.New("body.query must be the grant's GraphQL query, as a string")
	}
	// No layout is this loose, and the bound keeps the search for tokens short.
	if len(sent) > 4*len(granted)+4096 {
		return errors.New("body.query must be the grant's GraphQL query, and is far longer")
	}
	for granted != sent {
		var wanted, token string
		expected := granted
		wanted, granted = nextToken(granted)
		token, sent = nextToken(sent)
		if token != wanted {
			return fmt.Errorf("body.query must be the grant's GraphQL query, and differs where that goes on with %.60q",
				strings.Join(strings.Fields(expected), " "))
		}
	}
	return nil
}
