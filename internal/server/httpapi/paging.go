package httpapi

import (
	"cmp"
	"net/http"
	"net/url"
	"strconv"

	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/store"
)

const (
	defaultPageSize = 100
	maxPageSize     = 1000
)

// readPage returns a listing's query, in which only the named filters are allowed, and the page to read from the
// store. The page's limit is one more than was asked for, which tells cutPage whether another page follows.
func readPage(r *http.Request, filters ...string) (url.Values, store.Page, error) {
	query, err := readQuery(r, append(filters, "limit", "cursor")...)
	if err != nil {
		return nil, store.Page{}, err
	}
	limit := defaultPageSize
	if text := query.Get("limit"); text != "" {
		limit, err = strconv.Atoi(text)
		if err != nil || limit < 1 || limit > maxPageSize {
			return nil, store.Page{}, refusal.New(refusal.InvalidRequest, "limit must be from 1 to %d.", maxPageSize)
		}
	}
	return query, store.Page{Before: query.Get("cursor"), Limit: limit + 1}, nil
}

// cutPage drops the extra record that readPage asked for. next is the cursor of the following page, or "" if there
// is none.
func cutPage[T any](records []T, page store.Page, id func(T) string) (cut []T, next string) {
	if len(records) < page.Limit {
		return records, ""
	}
	cut = records[:page.Limit-1]
	return cut, id(cut[len(cut)-1])
}

// passes reports whether a record with value passes one filter of a listing. Every record passes one that is not given.
func passes(query url.Values, filter, value string) bool {
	return cmp.Or(query.Get(filter), value) == value
}
