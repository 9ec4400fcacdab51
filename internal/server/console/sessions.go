package console

import (
	"maps"
	"slices"
	"strings"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/store"
)

type sessionRow struct {
	*store.Session
	Leases int
}

func (c *console) sessions(v *visit) (err error) {
	data := struct {
		Search, Action, State    string
		Actions                  []string
		Rows                     []sessionRow
		Older                    string
		Live, LiveLeases, Unsure int
	}{Search: strings.TrimSpace(v.query("q")), Action: v.query("action"), State: v.query("state"),
		Actions: slices.Sorted(maps.Keys(v.cfg.Catalogue))}
	read := c.Store.Read(v.r.Context())
	sessions, err := read.Sessions(store.SessionFilter{
		Search: data.Search, Action: data.Action, Live: data.State == "", Ended: data.State == "ended",
		Page: store.Page{Before: v.query("before"), Limit: pageSize + 1},
	})
	if err != nil {
		return err
	}
	sessions, data.Older = cutPage(v, sessions, pageSize, func(s *store.Session) string { return s.ID })
	for _, s := range sessions {
		leases, err := read.CountLeases(store.LeaseFilter{Prefix: s.ID})
		if err != nil {
			return err
		}
		data.Rows = append(data.Rows, sessionRow{s, leases})
	}
	if data.Live, err = read.CountSessions(store.SessionFilter{Live: true}); err != nil {
		return err
	}
	if data.LiveLeases, err = read.CountLeases(store.LeaseFilter{States: []store.State{store.Pending, store.Active}}); err != nil {
		return err
	}
	unsure, err := c.Reader.Unsure(v.r.Context(), v.now, 0)
	if err != nil {
		return err
	}
	data.LiveLeases, data.Unsure = data.LiveLeases+unsure.Total, unsure.Total
	return c.show(v, "sessions", page{Title: "Sessions", Section: "sessions", Live: true, Data: data})
}

func (c *console) session(v *visit) (err error) {
	var data struct {
		sessionRow
		Labels   []string
		Held     store.Sample[*store.Lease]
		Timeline timeline
	}
	read := c.Store.Read(v.r.Context())
	if data.Session, err = read.Session(v.id()); err != nil {
		return refuseIfNotFound(err, "session", v.id())
	}
	family, err := read.Session(binding.RootID(data.ID))
	if err != nil {
		return err
	}
	data.Labels = slices.Sorted(maps.Keys(family.Seen))
	if data.Leases, err = read.CountLeases(store.LeaseFilter{Prefix: data.ID}); err != nil {
		return err
	}
	if data.Held, err = c.Reader.Held(v.r.Context(), store.Target{Session: data.ID}, v.now, previewRows); err != nil {
		return err
	}
	if data.Timeline, err = c.timeline(v, data.Session); err != nil {
		return err
	}
	live := !data.Ended() || data.Held.Total > 0
	return c.show(v, "session", page{Title: "Session " + data.ID, Section: "sessions", Live: live, Data: data})
}

func (c *console) lease(v *visit) (err error) {
	var data struct {
		*store.Lease
		// Issue is the audit record of the lease being issued, or nil if it is not within searchDepth.
		Issue *audit.Entry
	}
	if data.Lease, err = c.Store.Read(v.r.Context()).Lease(v.id()); err != nil {
		return refuseIfNotFound(err, "lease", v.id())
	}
	found, _, err := c.Reader.SearchAudit(v.r.Context(), store.AuditSearch{
		AuditFilter: store.AuditFilter{Session: data.Session, Lease: data.ID, Event: audit.LeaseIssued, Limit: 1}, Depth: searchDepth,
	})
	if err != nil {
		return err
	}
	if len(found) > 0 {
		data.Issue = &found[0]
	}
	return c.show(v, "lease", page{Title: "Lease " + data.ID, Section: "sessions", Live: mayWork(v.now, data.Lease), Data: data})
}
