package rest

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
)

// Scope is the requests that one lease allows. It is a protocol.Scope.
//
// A single request that uses only the keys of store format 1 is the embedded rule. All others are in Requests, so
// that an older replica, which would overlook some of their limits, finds no path and refuses the lease.
type Scope struct {
	rule
	Requests []entry `json:"requests,omitempty"`
}

// entry is one of a scope's requests.
type entry struct {
	rule
	MaxUses int `json:"max_uses,omitzero"`
}

// IsZero reports whether the scope allows nothing, as in the grant of another protocol.
func (s *Scope) IsZero() bool { return len(s.Paths) == 0 && len(s.Requests) == 0 }

// SignsLinks reports whether a lease of the scope needs a protocol.Call.LinkKey.
func (s *Scope) SignsLinks() bool {
	return slices.ContainsFunc(s.Requests, func(e entry) bool { return e.signsLinks() })
}

func (s *Scope) entries() []entry {
	if len(s.Requests) > 0 {
		return s.Requests
	}
	return []entry{{rule: s.rule}}
}

// matched is a request that a scope allows.
type matched struct {
	// entries are those that allow it and that it could be charged to, in order. out is what the first sends upstream.
	entries     []int
	out         request
	countsAsUse bool
}

// match finds the entries that allow a request. If none does, the error is that of the nearest.
func (s *Scope) match(in request, linkKey []byte) (m matched, err error) {
	entries := s.entries()
	faults := make([]error, len(entries))
	for i := range entries {
		out, countsAsUse, err := entries[i].allow(in, linkKey)
		if err != nil {
			faults[i] = err
			continue
		}
		if m.entries == nil {
			m.out, m.countsAsUse = out, countsAsUse
		}
		m.entries = append(m.entries, i)
		if entries[i].MaxUses == 0 || !countsAsUse {
			break
		}
	}
	switch {
	case m.entries != nil:
		return m, nil
	case len(entries) == 1:
		return m, faults[0]
	}
	i := nearest(entries, in)
	return m, fmt.Errorf("the nearest of its %d requests is number %d, %s %.200s, where %w",
		len(entries), i+1, entries[i].Method, entries[i].Paths[0], faults[i])
}

// allow is match for every kind of rule. It also says whether the request counts as a use.
func (r *rule) allow(in request, linkKey []byte) (out request, countsAsUse bool, err error) {
	switch {
	case r.Tool != "":
		return r.matchMCP(in)
	case r.signsLinks():
		out, err = r.matchLink(in, linkKey)
	default:
		out, err = r.match(in)
	}
	return out, true, err
}

// nearest returns the first of the entries that a refused request is most like.
func nearest(entries []entry, in request) (index int) {
	var best []int
	for i := range entries {
		if score := entries[i].similarity(in); slices.Compare(score, best) > 0 {
			index, best = i, score
		}
	}
	return index
}

// similarity scores a refused request against the rule, with what matters most first.
func (r *rule) similarity(in request) []int {
	point := map[bool]int{true: 1}
	sameMethod := point[in.method == r.Method]
	if _, err := r.matchPath(in.path); err != nil {
		return []int{0, sameSegments(r.Paths[0], in.path), sameMethod}
	}
	_, err := r.matchQuery(in.query)
	score := []int{1, sameMethod, point[err == nil], 0}
	query, _ := url.ParseQuery(in.query) // What cannot be read scores nothing.
	for name := range query {
		score[3] += point[r.Query[name] != nil || r.isFree("query."+name)]
	}
	if sameMethod == 1 && r.Body != nil && checkSyntax(in.body) == nil {
		score[3] += r.sameMembers("body", r.Body, in.body)
	}
	return score
}

// sameSegments counts the segments that two paths have in the same place, less those that only one has.
func sameSegments(granted, escaped string) int {
	path, _ := url.PathUnescape(escaped) // What cannot be read scores nothing.
	a, b := strings.Split(plainSlashes(granted), "/"), strings.Split(path, "/")
	count := min(len(a), len(b)) - max(len(a), len(b))
	for i := range min(len(a), len(b)) {
		if strings.EqualFold(a[i], b[i]) {
			count++
		}
	}
	return count
}

// sameMembers scores a point for each member of got that the rule names, and more if its value is right too.
func (r *rule) sameMembers(location string, want, got []byte) (score int) {
	fixed := object{}
	for name, value := range members(want) {
		fixed[name] = value
	}
	for name, value := range members(got) {
		part, wanted := memberLocation(location, name), fixed[name]
		delete(fixed, name) // A repeated member is compared once.
		if wanted != nil || r.isFree(part) {
			score++
		}
		if wanted.Kind() == '{' {
			score += r.sameMembers(part, wanted, value)
		} else if wanted != nil {
			if _, err := r.matchValue(part, wanted, value); err == nil {
				score += 2
			}
		}
	}
	return score
}
