package git

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/go-git/go-git/v5/plumbing"
)

const (
	// maxWanted bounds the objects that one request asks of the forge.
	maxWanted = 10000
	// maxTagDepth bounds a chain of tags of tags.
	maxTagDepth = 8
)

// deepenSteps are how many generations of commits each round asks of the forge. A check that needs more fails.
var deepenSteps = []int{1, 32, 512, 4096, 4096}

// history answers questions about the commits of a push and those before it. It holds only a part of the repository,
// so an answer may be that more is needed.
type history struct {
	*objects
	forge   *forge
	commits map[objectID]commit
	links   int
}

func newHistory(held *objects, forge *forge) *history {
	return &history{objects: held, forge: forge, commits: map[objectID]commit{}}
}

// needCommits is the error of a question that cannot be answered without these commits.
type needCommits []objectID

func (needCommits) Error() string {
	return "the gateway cannot prove that it is allowed from the history that it reads; fetch, and build on a newer commit"
}

// withEnoughHistory repeats check with ever more of the forge's history, until it needs no more.
func (h *history) withEnoughHistory(check func() error) error {
	for _, depth := range deepenSteps {
		err := check()
		missing, needsMore := errors.AsType[needCommits](err)
		if !needsMore {
			return err
		}
		if err := h.get(missing, "deepen "+strconv.Itoa(depth)); err != nil {
			return err
		}
	}
	return check()
}

// get fetches those of the objects that are not held.
func (h *history) get(ids []objectID, more ...string) error {
	missing := map[objectID]bool{}
	for _, id := range ids {
		if !h.has(id) {
			missing[id] = true
		}
	}
	switch {
	case len(missing) == 0:
		return nil
	case len(missing) > maxWanted:
		return errTooComplex
	}
	return h.forge.fetch(h.objects, slices.Collect(maps.Keys(missing)), more...)
}

// load returns a commit that is held.
func (h *history) load(id objectID) (commit, error) {
	if c, ok := h.commits[id]; ok {
		return c, h.work(1 + len(c.parents))
	}
	c, err := h.commit(id)
	if err != nil {
		return c, err
	}
	h.commits[id] = c
	h.links += len(c.parents)
	if h.links > 2*maxObjects {
		return c, errTooComplex
	}
	return c, nil
}

// peel returns the commit that an object is, or that it tags.
func (h *history) peel(id objectID) (_ objectID, err error) {
	for range maxTagDepth {
		if err := h.get([]objectID{id}, "deepen 1"); err != nil {
			return id, err
		}
		if h.index[id].kind == plumbing.CommitObject {
			return id, nil
		}
		if h.index[id].kind != plumbing.TagObject {
			break
		}
		if id, _, err = h.tagTarget(id); err != nil {
			return id, err
		}
	}
	return id, fmt.Errorf("%s is not a commit, so its paths cannot be checked", id)
}

// ancestry is some commits, and as many of their ancestors as are known.
type ancestry struct {
	all map[objectID]bool
	// held are those that could be read, children before parents where there is no merge. missing are the others.
	held, missing []objectID
}

// walk returns the ancestry of tips. It leaves out the commits in stop, and does not go past them.
func (h *history) walk(tips []objectID, stop map[objectID]bool) (a ancestry, err error) {
	a.all = map[objectID]bool{}
	for next := slices.Clone(tips); len(next) > 0; next = next[1:] {
		id := next[0]
		if a.all[id] || stop[id] {
			continue
		}
		a.all[id] = true
		if !h.has(id) {
			a.missing = append(a.missing, id)
			continue
		}
		c, err := h.load(id)
		if err != nil {
			return a, err
		}
		a.held, next = append(a.held, id), append(next, c.parents...)
	}
	return a, nil
}

// isAncestor reports whether one of the tips is that commit, or comes after it.
func (h *history) isAncestor(id objectID, tips []objectID) (bool, error) {
	before, err := h.walk([]objectID{id}, nil)
	if err != nil {
		return false, err
	}
	// Nothing that comes before the commit can lead to it.
	delete(before.all, id)
	rest, err := h.walk(tips, before.all)
	switch {
	case err != nil || rest.all[id]:
		return err == nil, err
	case len(rest.missing) > 0:
		return false, needCommits(append(rest.missing, before.missing...))
	}
	return false, nil
}

// mergeBases returns the newest commits that a and b both have. It may return older ones too, but leaves out none.
func (h *history) mergeBases(a, b objectID) ([]objectID, error) {
	ofA, err := h.walk([]objectID{a}, nil)
	if err != nil {
		return nil, err
	}
	ofB, err := h.walk([]objectID{b}, nil)
	if err != nil {
		return nil, err
	}
	common := ofA.all
	maps.DeleteFunc(common, func(id objectID, _ bool) bool { return !ofB.all[id] })
	missing := slices.Concat(ofA.missing, ofB.missing)
	if slices.ContainsFunc(missing, func(id objectID) bool { return !common[id] }) {
		return nil, needCommits(missing)
	}
	newest := maps.Clone(common)
	for id := range common {
		for _, parent := range h.commits[id].parents {
			delete(newest, parent)
		}
	}
	return slices.Collect(maps.Keys(newest)), nil
}
