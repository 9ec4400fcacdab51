package mcpclient

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jitissuer/jit-issuer/internal/pins"
	"github.com/jitissuer/jit-issuer/internal/setting"
)

// isStale reports whether the tools must be listed again, to know them as they were at most that long ago.
func (c *conn) isStale(age time.Duration) bool {
	return c.listed == nil || c.toolsChanged.Load() || c.server.now().Sub(c.listedAt) >= age
}

// refresh lists the server's tools.
func (c *conn) refresh(ctx context.Context) error {
	bounded, stop := context.WithTimeout(ctx, listTimeout)
	defer stop()
	ctx, done := c.requestContext(bounded)
	defer done()
	c.toolsChanged.Store(false)
	began := c.server.now()
	if _, err := c.session.ListTools(ctx, &mcp.ListToolsParams{}); err != nil {
		return cmp.Or(bounded.Err(), err)
	}
	c.listedAt = began
	if c.server.pinFile != nil && !c.route.isPersonal() {
		c.server.pinFile.recordListing(c.listed, began)
	}
	return nil
}

// joinPages makes one result of all the pages of a list, and sets c.listed. The SDK keeps each result under its cursor
// for as long as the session lasts, and a server may make up new cursors for each list.
func (c *conn) joinPages(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
		params, isList := req.GetParams().(*mcp.ListToolsParams)
		if !isList {
			return next(ctx, method, req)
		}
		listed, all, before := pins.Set{}, &mcp.ListToolsResult{}, c.received.Load()
		for {
			result, err := next(ctx, method, req)
			if err != nil {
				return nil, err
			}
			if c.received.Load()-before > setting.MaxFileBytes {
				return nil, fmt.Errorf("the tools' definitions take more than %d MiB", setting.MaxFileBytes>>20)
			}
			if err := listed.Add(c.takeResult().Tools); err != nil {
				return nil, err
			}
			page := result.(*mcp.ListToolsResult)
			all.Tools, params.Cursor = append(all.Tools, page.Tools...), page.NextCursor
			if params.Cursor == "" {
				c.listed = listed
				return all, nil
			}
		}
	}
}
