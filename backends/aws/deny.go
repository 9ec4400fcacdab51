package aws

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"time"
)

// pruneMargin is how long a Deny is kept after its credential has lapsed. Removing it too early would make the
// credential work again.
const pruneMargin = time.Minute

// term is one condition value in the deny policy, prefixed with a letter for its kind. It denies the STS session of
// one lease, or those of a whole turn, or those of a whole issuer session.
type term string

const (
	leaseKind   = "l"
	turnKind    = "t"
	sessionKind = "s"
)

var termKinds = []struct{ kind, operator, key string }{
	// A session's userid is the role's id, a colon and the session's name.
	{leaseKind, "StringLike", "aws:userid"},
	{turnKind, "StringEquals", "aws:PrincipalTag/" + turnTag},
	{sessionKind, "StringEquals", "aws:PrincipalTag/" + sessionTag},
}

// size counts the value with its quotes and comma.
func (t term) size() int { return len(t[1:]) + 3 }

// The levels at which a session can be denied, widest first.
const (
	sessionLevel = iota
	turnLevel
	leaseLevel
)

// terms returns, for each level, the term that would deny req's STS session.
func (req denyRequest) terms() [3]term {
	return [3]term{
		sessionLevel: term(sessionKind + tagValue(req.Session)),
		turnLevel:    term(turnKind + tagValue(turnName(req.Session, req.Turn))),
		leaseLevel:   term(leaseKind + "*:" + req.Lease),
	}
}

// denial says for what time a term is in the policy, in Unix milliseconds.
type denial struct {
	// Since is when IAM was first seen to have the term, or 0 if it has not been yet.
	Since int64 `json:"s"`
	// Until is when the last STS session that the term denies has lapsed.
	Until int64 `json:"u"`
}

// denied is the content of our inline policy on one role.
type denied map[term]denial

func prunable(until int64, now time.Time) bool {
	return now.After(time.UnixMilli(until).Add(pruneMargin))
}

// document returns the policy, or "" if there is nothing to deny.
func (d denied) document() string {
	values := map[string][]string{}
	for _, t := range slices.Sorted(maps.Keys(d)) {
		values[string(t[:1])] = append(values[string(t[:1])], string(t[1:]))
	}
	var statements []statement
	for _, k := range termKinds {
		if len(values[k.kind]) > 0 {
			statements = append(statements, denyAllWhen(k.operator, k.key, values[k.kind]...))
		}
	}
	if len(statements) == 0 {
		return ""
	}
	return document(statements...)
}

// recoverFrom rebuilds d when the role's policy is not the one last recorded. It clears each Since, because no term is
// known to be in force any more. It also keeps the policy's terms that neither d nor a request accounts for: the store
// may have lost those revocations. Their deadlines were lost too, so they stay for as long as a session can last.
func (d denied) recoverFrom(policy string, requests []denyRequest, now time.Time) denied {
	var parsed struct{ Statement []statement }
	_ = json.Unmarshal([]byte(policy), &parsed) // A policy in another form has none of our terms.
	recovered := denied{}
	for _, s := range parsed.Statement {
		for _, k := range termKinds {
			for _, value := range s.Condition[k.operator][k.key] {
				if s.Effect == "Deny" {
					recovered[term(k.kind+value)] = denial{Until: now.Add(longestSession).UnixMilli()}
				}
			}
		}
	}
	for _, req := range requests {
		if t := req.terms()[leaseLevel]; recovered[t].Until != 0 {
			recovered[t] = denial{Until: req.Dead.UnixMilli()}
		}
	}
	for t, known := range d {
		recovered[t] = denial{Until: known.Until}
	}
	return recovered
}

// emptyPolicySize is the size of the policy without any term. It counts all three statements, used or not, so that
// merging terms never needs space for a new statement.
func emptyPolicySize() int {
	return len(denied{leaseKind: {}, turnKind: {}, sessionKind: {}}.document())
}

// plan returns the terms for a policy of at most room characters, and whether some requests were left out. A term of
// old is removed only when its sessions have lapsed or a wider term replaces it, so a new request never undoes a
// revocation that was already reported.
func plan(old denied, requests []denyRequest, room int, now time.Time) (next denied, full bool) {
	p := planner{denied: denied{}, free: room - emptyPolicySize()}
	for t, d := range old {
		if !prunable(d.Until, now) {
			p.denied[t] = d
			p.free -= t.size()
		}
	}
	requests = slices.DeleteFunc(slices.Clone(requests), func(req denyRequest) bool {
		return prunable(req.Dead.UnixMilli(), now)
	})
	// If not all fit, deny first the credentials that would otherwise live longest.
	slices.SortFunc(requests, func(a, b denyRequest) int {
		return cmp.Or(b.Dead.Compare(a.Dead), cmp.Compare(a.Lease, b.Lease))
	})
	if p.assignTerms(requests) {
		return p.denied, false
	}
	p.merge(requests, sessionLevel, func(req denyRequest) bool { return req.SessionEnded })
	p.merge(requests, turnLevel, func(req denyRequest) bool { return req.TurnEnded })
	full = !p.assignTerms(requests)
	return p.denied, full
}

// planner holds the terms chosen so far, and how many characters of the policy are still free.
type planner struct {
	denied denied
	free   int
}

// assignTerms covers each request with an existing term, or else with a new term for its lease if that fits. It
// reports whether all are covered.
func (p *planner) assignTerms(requests []denyRequest) bool {
	all := true
	for _, req := range requests {
		terms := req.terms()
		t := terms[leaseLevel]
		if i := slices.IndexFunc(terms[:], p.has); i >= 0 {
			t = terms[i]
		} else if t.size() <= p.free {
			p.free -= t.size()
		} else {
			all = false
			continue
		}
		p.keepUntil(t, req.Dead.UnixMilli())
	}
	return all
}

func (p *planner) has(t term) bool {
	_, ok := p.denied[t]
	return ok
}

func (p *planner) keepUntil(t term, until int64) {
	d := p.denied[t]
	d.Until = max(d.Until, until)
	p.denied[t] = d
}

// merge saves space: it replaces the terms of an ended session or turn, as level says, by one term for all of it. It
// does so only where that term fits, and is no longer than the leases' own terms together.
func (p *planner) merge(requests []denyRequest, level int, ended func(denyRequest) bool) {
	groups := map[term][]denyRequest{}
	for _, req := range requests {
		if terms := req.terms(); !slices.ContainsFunc(terms[:level+1], p.has) {
			groups[terms[level]] = append(groups[terms[level]], req)
		}
	}
	for _, wide := range slices.Sorted(maps.Keys(groups)) {
		members := groups[wide]
		narrow, freed, unmerged := denied{}, 0, 0
		for _, req := range members {
			terms := req.terms()
			unmerged += terms[leaseLevel].size()
			for _, t := range terms[level+1:] {
				if _, counted := narrow[t]; p.has(t) && !counted {
					narrow[t] = p.denied[t]
					freed += t.size()
				}
			}
		}
		if !slices.ContainsFunc(members, ended) || wide.size() > unmerged || wide.size() > p.free+freed {
			continue
		}
		p.free += freed - wide.size()
		p.keepUntil(wide, members[0].Dead.UnixMilli())
		for t, d := range narrow {
			p.keepUntil(wide, d.Until)
			delete(p.denied, t)
		}
	}
}
