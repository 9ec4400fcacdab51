package git

import (
	"errors"
	"fmt"
	"slices"
)

// pathGuard proves that commits leave the protected paths alone. Comparing only the ends of a push would not do: a commit
// in the middle can be checked out and run, and a later push could build on it.
type pathGuard struct {
	*history
	paths *pathRules
}

// changeError says that a commit changes a protected path.
type changeError struct {
	commit objectID
	path   string
}

func (e *changeError) Error() string {
	return fmt.Sprintf("commit %.12s changes %.200q, which is protected; push a history without that change", e.commit, e.path)
}

// check checks each commit that tip has and the trusted commits do not. That the forge has a commit already counts for
// nothing, since anyone can put one there with a pull request.
func (g *pathGuard) check(tip objectID, trusted []objectID) error {
	old, err := g.walk(trusted, nil)
	if err != nil {
		return err
	}
	added, err := g.walk([]objectID{tip}, old.all)
	if err != nil {
		return err
	}
	if len(added.missing) > 0 {
		return needCommits(append(added.missing, old.missing...))
	}
	if err := g.compareAll(added.held); err != nil {
		return err
	}
	for _, id := range added.held {
		err := g.checkCommit(id)
		if _, changes := errors.AsType[*changeError](err); changes {
			// Git also sends commits that the forge has, when it does not know the tips that lead to them. So this one
			// may yet turn out to be trusted.
			if _, unknown := g.isAncestor(id, trusted); unknown != nil {
				return unknown
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// compareAll compares each commit with its parents, all at once. That fetches the forge's trees in a few requests,
// where checking one commit after another would take some for each.
func (g *pathGuard) compareAll(ids []objectID) error {
	var sides []objectID
	for _, id := range ids {
		for _, parent := range g.commits[id].parents {
			sides = append(sides, id, parent)
		}
	}
	trees, err := g.treesOf(sides...)
	if err != nil {
		return err
	}
	var pairs [][2]objectID
	for pair := range slices.Chunk(trees, 2) {
		pairs = append(pairs, [2]objectID(pair))
	}
	_, err = g.paths.difference(g.history, pairs...) // Whether a difference is allowed depends on the commit.
	return err
}

func (g *pathGuard) treesOf(ids ...objectID) (trees []objectID, err error) {
	if err := g.get(ids, "deepen 1"); err != nil {
		return nil, err
	}
	for _, id := range ids {
		c, err := g.load(id)
		if err != nil {
			return nil, err
		}
		trees = append(trees, c.tree)
	}
	return trees, nil
}

func (g *pathGuard) checkCommit(id objectID) error {
	parents := g.commits[id].parents
	if len(parents) == 0 {
		return g.checkSame(id, objectID{})
	}
	// kept are the parents whose protected paths the commit has, and dropped are the others.
	var kept, dropped []objectID
	var change error
	for _, parent := range parents {
		err := g.checkSame(id, parent)
		if _, changes := errors.AsType[*changeError](err); changes {
			dropped, change = append(dropped, parent), err
		} else if err != nil {
			return err
		} else {
			kept = append(kept, parent)
		}
	}
	if len(kept) == 0 {
		return change
	}
	// A merge may take over what one side changed, if the other changed nothing. It may not undo a change.
	for _, parent := range dropped {
		bases, err := g.mergeBases(kept[0], parent)
		if err != nil {
			return err
		}
		if len(bases) == 0 {
			bases = []objectID{{}}
		}
		for _, base := range bases {
			err := g.checkSame(parent, base)
			if undone, ok := errors.AsType[*changeError](err); ok {
				return &changeError{id, undone.path}
			} else if err != nil {
				return err
			}
		}
	}
	return nil
}

// checkSame returns a *changeError if two commits differ in a protected path. If other is zero, it has no files.
func (g *pathGuard) checkSame(id, other objectID) error {
	trees, err := g.treesOf(slices.DeleteFunc([]objectID{id, other}, objectID.IsZero)...)
	if err != nil {
		return err
	}
	trees = append(trees, objectID{})
	path, err := g.paths.difference(g.history, [2]objectID(trees))
	if path != "" {
		return &changeError{id, path}
	}
	return err
}
