package console

import (
	"cmp"
	"errors"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/store"
)

// searchDepth is how many audit records one search reads at most, unless the visitor asks to search them all.
const searchDepth = 40_000

func entryCursor(e audit.Entry) string { return strconv.FormatInt(e.ID, 10) }

func auditCursor(v *visit) (int64, error) {
	if v.query("before") == "" {
		return 0, nil
	}
	before, err := strconv.ParseInt(v.query("before"), 10, 64)
	if err != nil || before < 1 {
		return 0, refusal.New(refusal.InvalidRequest, "The address is damaged: before must be the number of a record.")
	}
	return before, nil
}

// auditFilter reads the search form, and returns the fields that were filled in.
func (c *console) auditFilter(v *visit) (f store.AuditFilter, form url.Values, err error) {
	form = url.Values{}
	for _, name := range []string{"principal", "agent", "action", "event", "session", "lease", "since", "until"} {
		if value := strings.TrimSpace(v.query(name)); value != "" {
			form.Set(name, value)
		}
	}
	f = store.AuditFilter{
		Principal: form.Get("principal"), Agent: form.Get("agent"), Action: form.Get("action"),
		Event: audit.Event(form.Get("event")), Session: form.Get("session"), Lease: form.Get("lease"),
	}
	f.Since, f.Until, err = api.ParsePeriod(form.Get("since"), form.Get("until"), v.now)
	if err := cmp.Or(f.Event.CheckFilter(), err); err != nil {
		return f, form, refusal.New(refusal.InvalidRequest, "Nothing was searched: %v.", err)
	}
	// The log is indexed by session and not by lease, so adding the lease's session makes the search fast.
	if f.Lease != "" && f.Session == "" {
		if l, err := c.Store.Read(v.r.Context()).Lease(f.Lease); err == nil {
			f.Session = l.Session
		} else if !errors.Is(err, store.ErrNotFound) {
			return f, form, err
		}
	}
	return f, form, nil
}

func (c *console) audit(v *visit) error {
	data := struct {
		Form    url.Values
		Events  []audit.Event
		Entries []audit.Entry
		// Unknown is set if nothing was found, and a name in the form has never had a session.
		Unknown *unknownName
		// Older, Deeper and AllRefused are URLs. Deeper repeats, without the limit, a search that stopped at
		// searchDepth. AllRefused widens a search for one kind of refusal.
		Problem, Older, Deeper, AllRefused string
		Depth                              int
	}{Events: audit.Events(), Depth: searchDepth}
	p := page{Title: "Audit log", Section: "audit", Data: &data}
	filter, form, err := c.auditFilter(v)
	data.Form = form
	if err == nil {
		filter.Before, err = auditCursor(v)
	}
	if refused := refusal.Of(err); refused != nil {
		data.Problem = refused.Message
		p.status = statusOf(refused.Reason)
		return c.show(v, "audit", p)
	}
	if err != nil {
		return err
	}
	filter.Limit = pageSize + 1
	search := store.AuditSearch{AuditFilter: filter, Depth: searchDepth}
	if v.query("depth") == "all" {
		search.Depth = 0
	}
	entries, resume, err := c.Reader.SearchAudit(v.r.Context(), search)
	if err != nil {
		return err
	}
	data.Entries, data.Older = cutPage(v, entries, pageSize, entryCursor)
	if resume != 0 {
		data.Deeper = v.urlWith("depth", "all")
	}
	if slices.Contains(audit.AnyRefusal.Selects(), filter.Event) {
		data.AllRefused = auditAddress(form, "event", "event", string(audit.AnyRefusal))
	}
	if len(entries) == 0 {
		if data.Unknown, err = c.unknownInSearch(v, form); err != nil {
			return err
		}
	}
	return c.show(v, "audit", p)
}

// unknownInSearch returns the unknown name in a search form, if any, with links to the same search for similar ones.
func (c *console) unknownInSearch(v *visit, form url.Values) (*unknownName, error) {
	return c.unknownName(v, form.Get("principal"), form.Get("agent"), func(typed, similar store.Name) string {
		return auditAddress(form, typed.Kind, similar.Kind, similar.Name)
	})
}

// auditAddress returns the address of a search, with one field taken out and one set.
func auditAddress(form url.Values, without, field, value string) string {
	form = maps.Clone(form)
	form.Del(without)
	form.Set(field, value)
	return root + "/audit?" + form.Encode()
}
