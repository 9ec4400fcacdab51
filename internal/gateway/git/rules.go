package git

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jitissuer/jit-issuer/internal/gateway/protocol"
)

// allowsCommands makes the checks that need no object, so that most refusals cost little.
func (s *Scope) allowsCommands(p *pushRequest) error {
	for _, u := range p.updates {
		var why error
		switch {
		case !matchesAny(s.Push, u.ref):
			why = fmt.Errorf("this lease may push only to %.300s", strings.Join(s.Push, " or "))
		case protocol.WithoutTokens(u.ref) != u.ref:
			why = errors.New("the name looks like a token, so the audit log could not show it")
		case u.new.IsZero() && !s.Delete:
			why = errors.New("this lease may not delete a ref")
		case strings.HasPrefix(u.ref, tags) && !u.old.IsZero() && !s.Force:
			why = errors.New("this lease may not move a tag")
		default:
			continue
		}
		return &refError{u, why}
	}
	for _, option := range p.options {
		if !matchesAny(s.PushOptions, option) {
			return fmt.Errorf("the push option %.60q is not among [%.300s]", capabilityName(option), strings.Join(s.PushOptions, ", "))
		}
	}
	return nil
}

// allowsObjects checks what each update would do to the repository. held has the objects of the push.
func (s *Scope) allowsObjects(updates []update, held *objects, forge *forge) error {
	var names []string
	var tips []objectID
	for _, u := range updates {
		names, tips = append(names, u.ref), append(tips, u.new)
	}
	if err := held.checkAllReachable(tips); err != nil {
		return err
	}
	if s.Base != "" {
		names = append(names, s.Base)
	}
	refs, err := forge.refs(names)
	if err != nil {
		return err
	}
	h := newHistory(held, forge)
	for _, u := range updates {
		if err := s.allowsUpdate(u, refs[u.ref], refs[s.Base], h); err != nil {
			return &refError{u, err}
		}
	}
	return nil
}

// allowsUpdate checks one update of a ref that is now at current. The forge checks again that it is still there.
func (s *Scope) allowsUpdate(u update, current ref, base ref, h *history) error {
	isBase := u.ref == s.Base || u.ref == base.target
	switch {
	case current.target != "":
		return errors.New("the ref is symbolic at the forge, so the push would move another")
	case current.id != u.old:
		// A forge deletes a ref whatever old says, and the audit log must have the true one.
		return errors.New("the ref has moved at the forge; fetch first")
	case u.new.IsZero() && isBase:
		return errors.New("this lease may not delete the branch that holds the protected paths")
	case u.new.IsZero():
		return nil
	}
	if !s.Force && !u.old.IsZero() {
		if err := h.withEnoughHistory(func() error { return checkFastForward(h, u) }); err != nil {
			return err
		}
	}
	if len(s.Protect) == 0 {
		return nil
	}
	tip, err := h.peel(u.new)
	if err != nil {
		return err
	}
	trusted := []objectID{base.id}
	if !strings.HasPrefix(u.ref, tags) {
		trusted = append(trusted, u.old)
	}
	trusted = slices.DeleteFunc(trusted, objectID.IsZero)
	guard := &pathGuard{history: h, paths: newPathRules(s.Protect)}
	if !u.old.IsZero() && isBase && s.Force {
		// The base's earlier commits are trusted, so without this it could be wound back to other protected files.
		if err := h.withEnoughHistory(func() error { return guard.checkSame(tip, u.old) }); err != nil {
			return err
		}
	}
	return h.withEnoughHistory(func() error { return guard.check(tip, trusted) })
}

func checkFastForward(h *history, u update) error {
	contains, err := h.isAncestor(u.old, []objectID{u.new})
	if err == nil && !contains {
		return errors.New("this lease may not force-push; merge or add a commit instead, or push to a new branch")
	}
	return err
}
