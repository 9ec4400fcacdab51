package cli

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/jitissuer/jit-issuer/internal/printable"
)

// largestPage is the most that the issuer lists in one reply.
const largestPage = 1000

// listing describes a command that lists items of type T from GET /v1/admin/{the command's name}, in pages of type
// P.
type listing[P, T any] struct {
	// noun is what the items are called in messages, and their key in JSON output.
	noun string
	// filters maps the name of each flag, which is also the route's query parameter, to its help text.
	filters map[string]string
	items   func(P) (items []T, next, warning string)
	show    func(io.Writer, []T) error
}

// asTable shows a listing with a row for each item.
func asTable[T any](header string, row func(T) []string) func(io.Writer, []T) error {
	return func(w io.Writer, items []T) error {
		_, err := io.WriteString(w, tableText(header, items, row))
		return err
	}
}

const (
	principalHelp = "only this principal's, written provider:subject"
	agentHelp     = "only this agent's, written provider:subject"
	sessionHelp   = "only this session's, and its sub-agents'"
)

// command adds the listing's flags and its RunE to cmd.
func (l listing[P, T]) command(cmd *cobra.Command) *cobra.Command {
	for name, help := range l.filters {
		cmd.Flags().String(name, "", help)
	}
	limit := cmd.Flags().Int("limit", 50, "the most to list, newest first; 0 for all")
	cursor := cmd.Flags().String("cursor", "", "go on from where an earlier listing stopped")
	cmd.Args = cobra.NoArgs
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		items, next, err := l.fetch(cmd, *limit, *cursor)
		switch out := cmd.OutOrStdout(); {
		case err != nil:
			return err
		case wantsJSON(cmd):
			return printJSON(out, map[string]any{l.noun: items, "next": next})
		case len(items) == 0:
			_, err = fmt.Fprintf(out, "No %s.\n", l.noun)
			return err
		default:
			err = l.show(out, items)
		}
		if next != "" {
			cmd.PrintErrf("There are more: add --cursor %s, or --limit 0 for all.\n", printable.Line(next))
		}
		return err
	}
	return cmd
}

// fetch reads pages from cursor on, until it has limit items, or all of them if limit is 0. next is "" if none are
// left.
func (l listing[P, T]) fetch(cmd *cobra.Command, limit int, cursor string) (all []T, next string, err error) {
	if limit < 0 {
		return nil, "", errors.New("--limit is negative; write how many to list, or 0 for all")
	}
	if err := checkNames(cmd); err != nil {
		return nil, "", err
	}
	admin, err := adminClient(cmd)
	if err != nil {
		return nil, "", err
	}
	query := url.Values{}
	for name := range l.filters {
		if value := cmd.Flag(name).Value.String(); value != "" {
			query.Set(name, value)
		}
	}
	all = []T{} // So that JSON shows an empty list, and not null.
	for {
		size := largestPage
		if limit > 0 {
			size = min(size, limit-len(all))
		}
		query.Set("limit", strconv.Itoa(size))
		if cursor != "" {
			query.Set("cursor", cursor)
		}
		var page P
		if err := admin.Do(cmd.Context(), http.MethodGet, "/v1/admin/"+cmd.Name(), query, nil, &page); err != nil {
			return nil, "", err
		}
		var items []T
		var warning string
		items, cursor, warning = l.items(page)
		printWarning(cmd, warning)
		all = append(all, items...)
		if cursor == "" || limit > 0 && len(all) >= limit {
			return all, cursor, nil
		}
	}
}
