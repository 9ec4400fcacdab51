package scaffold

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/cedar-policy/cedar-go"
	"github.com/cedar-policy/cedar-go/x/exp/ast"

	"github.com/jitissuer/jit-issuer/config"
)

// mergePolicy appends those of rules that the file lacks. One with the same id counts, since the user may have edited it.
func (d *document) mergePolicy(rules string) error {
	have, err := cedar.NewPolicyListFromBytes(d.path, []byte(d.text))
	if err != nil {
		return err
	}
	for text := range strings.SplitSeq(rules, "\n\n") {
		wanted, err := cedar.NewPolicyListFromBytes("the job's policy", []byte(text))
		if err != nil {
			return err
		}
		isWanted := func(rule *cedar.Policy) bool { return sameRule(rule, wanted[0]) }
		if len(wanted) > 0 && !slices.ContainsFunc(have, isWanted) {
			d.insert(len(d.text), "\n"+strings.TrimSpace(text)+"\n")
		}
	}
	return nil
}

func sameRule(a, b *cedar.Policy) bool {
	id := a.Annotations()["id"]
	return id != "" && id == b.Annotations()["id"] || bytes.Equal(a.MarshalCedar(), b.MarshalCedar())
}

// broadPermits warns of each permit that names no action, and so may allow a new one for more than its job.
func broadPermits(policy string, before, after *config.Config) (warnings []string) {
	rules, _ := cedar.NewPolicyListFromBytes("", []byte(policy)) // The config has loaded with it.
	for _, action := range after.Actions {
		// An action without arguments has nothing more to allow.
		if before.Catalogue[action.Name] != nil || len(action.Args) == 0 ||
			!slices.ContainsFunc(before.Backends, func(b config.Backend) bool { return b.Name == action.Backend }) {
			continue
		}
		for _, rule := range rules {
			_, anyAction := rule.AST().Action.(ast.ScopeTypeAll)
			backend, oneBackend := rule.AST().Resource.(ast.ScopeTypeEq)
			if rule.Effect() == cedar.Permit && anyAction && (!oneBackend || string(backend.Entity.ID) == action.Backend) {
				warnings = append(warnings,
					fmt.Sprintf("the permit at %s:%d names no action, so it also covers the new %s; "+
						"name its actions if it should not",
						before.PolicyFile, rule.Position().Line, action.Name))
			}
		}
	}
	return warnings
}
