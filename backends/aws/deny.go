package aws

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// pruneMargin is how long a Deny outlasts its credential: dropped early, it would revive it.
const pruneMargin = time.Minute

// term is one value in the deny policy, after a letter for its kind.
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

// terms returns the term that would stop w's session at each level.
func (w wish) terms() [3]term {
	return [3]term{
		sessionLevel: term(sessionKind + tagValue(w.Session)),
		turnLevel:    term(turnKind + tagValue(turnName(w.Session, w.Turn))),
		leaseLevel:   term(leaseKind + "*:" + w.Lease),
	}
}

// denial holds Unix milliseconds.
type denial struct {
	// Since is when IAM was seen to hold the term, or 0.
	Since int64 `json:"s"`
	// Until is when the last session that relies on it is dead.
	Until int64 `json:"u"`
}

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

// frameSize is the policy without its values. Room is kept for all three statements,
// so that folding never needs more than it frees.
func frameSize() int { return len(denied{leaseKind: {}, turnKind: {}, sessionKind: {}}.document()) }

// plan returns the terms for a policy of at most room characters, and whether some wishes
// were left out. A term of old leaves only when its sessions are dead or a wider one
// takes them over, so a new wish never costs a revocation that was already reported.
func plan(old denied, wishes []wish, room int, now time.Time) (next denied, full bool) {
	p := planner{denied: denied{}, free: room - frameSize()}
	for t, d := range old {
		if !prunable(d.Until, now) {
			p.denied[t] = d
			p.free -= t.size()
		}
	}
	wishes = slices.DeleteFunc(slices.Clone(wishes), func(w wish) bool { return prunable(w.Dead.UnixMilli(), now) })
	// Those that would live longest gain most from a place.
	slices.SortFunc(wishes, func(a, b wish) int { return cmp.Or(b.Dead.Compare(a.Dead), cmp.Compare(a.Lease, b.Lease)) })
	if p.place(wishes) {
		return p.denied, false
	}
	p.fold(wishes, sessionLevel, func(w wish) bool { return w.SessionEnded })
	p.fold(wishes, turnLevel, func(w wish) bool { return w.TurnEnded })
	full = !p.place(wishes)
	return p.denied, full
}

type planner struct {
	denied denied
	free   int
}

// place gives each wish a term, and reports whether all have one.
func (p *planner) place(wishes []wish) bool {
	all := true
	for _, w := range wishes {
		terms := w.terms()
		t := terms[leaseLevel]
		if i := slices.IndexFunc(terms[:], p.has); i >= 0 {
			t = terms[i]
		} else if t.size() <= p.free {
			p.free -= t.size()
		} else {
			all = false
			continue
		}
		p.keep(t, w.Dead.UnixMilli())
	}
	return all
}

func (p *planner) has(t term) bool {
	_, ok := p.denied[t]
	return ok
}

func (p *planner) keep(t term, until int64) {
	d := p.denied[t]
	d.Until = max(d.Until, until)
	p.denied[t] = d
}

// fold replaces the terms of each ended session or turn by one, where that is no
// longer than a term for each lease, and fits.
func (p *planner) fold(wishes []wish, level int, ended func(wish) bool) {
	groups := map[term][]wish{}
	for _, w := range wishes {
		if terms := w.terms(); !slices.ContainsFunc(terms[:level+1], p.has) {
			groups[terms[level]] = append(groups[terms[level]], w)
		}
	}
	for _, wide := range slices.Sorted(maps.Keys(groups)) {
		members := groups[wide]
		narrow, freed, unfolded := denied{}, 0, 0
		for _, w := range members {
			terms := w.terms()
			unfolded += terms[leaseLevel].size()
			for _, t := range terms[level+1:] {
				if _, counted := narrow[t]; p.has(t) && !counted {
					narrow[t] = p.denied[t]
					freed += t.size()
				}
			}
		}
		if !slices.ContainsFunc(members, ended) || wide.size() > unfolded || wide.size() > p.free+freed {
			continue
		}
		p.free += freed - wide.size()
		p.keep(wide, members[0].Dead.UnixMilli())
		for t, d := range narrow {
			p.keep(wide, d.Until)
			delete(p.denied, t)
		}
	}
}
