package mcp

import (
	"slices"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jitissuer/jit-issuer/backends"
)

// pageSize is large, because some clients read only the first page.
const pageSize = 500

// listTools returns a page of the tools that the caller's turn could be allowed to call, by name.
func (s *Server) listTools(req *request, params *sdk.ListToolsParams) (sdk.Result, error) {
	token := req.caller.Token
	outlook, err := s.Issuer.Outlook(req.ctx, req.caller)
	if err != nil {
		req.stream.refuse(err)
		return nil, err
	}
	req.stream.checked()
	c := s.catalogue()
	rest := c.names
	if params != nil && params.Cursor != "" {
		var first string
		if !s.unseal(params.Cursor, &first, "cursor", token.Session) {
			return nil, &jsonrpc.Error{Code: jsonrpc.CodeInvalidParams, Message: "The cursor is not from a list of this session; start without one."}
		}
		at, _ := slices.BinarySearch(rest, first)
		rest = rest[at:]
	}
	// A turn's list changes with the config and with the servers behind the issuer, so it is never fresh.
	page := &sdk.ListToolsResult{Tools: []*sdk.Tool{}, Cacheable: sdk.Cacheable{CacheScope: "private"}}
	// One tool more than a page shows that there is a next page.
	for len(rest) > 0 && len(page.Tools) <= pageSize {
		var names []string
		var actions []backends.Action
		var choices []map[string][]any
		for ; len(rest) > 0 && len(page.Tools)+len(names) <= pageSize; rest = rest[1:] {
			action := c.byName[rest[0]]
			if allowed, possible := outlook.Choices(action.Name); possible {
				names, actions, choices = append(names, rest[0]), append(actions, action), append(choices, allowed)
			}
		}
		described := s.describe(req.ctx, token.Principal, actions...)
		for n, action := range actions {
			if free := described[action.Name]; free != nil {
				page.Tools = append(page.Tools, toolOf(names[n], &action.Action, free, choices[n]))
			}
		}
	}
	if len(page.Tools) > pageSize {
		page.Tools, page.NextCursor = page.Tools[:pageSize], s.seal(page.Tools[pageSize].Name, "cursor", token.Session)
	}
	return page, nil
}
