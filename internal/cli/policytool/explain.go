package policytool

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/claim"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/issuer"
	"github.com/jitissuer/jit-issuer/tokens"
)

// maxTurn is the highest turn number that can be explained, since every turn before it has to be opened.
const maxTurn = 1000

// Request is one call, in a session with no scope and a turn with no intent.
type Request struct {
	Who
	// Parents are the agents above a sub-agent, nearest first.
	Parents []string
	Action  string
	// Args are written NAME=VALUE, once for each item of a list.
	Args []string
	Seen []string
	Turn int
	Time time.Time
	// TTL is zero for the action's default.
	TTL time.Duration
}

// Explanation is a decision, with the rules behind it and the grant that the call would get.
type Explanation struct {
	// Call has canonical arguments.
	Call binding.Call `json:"call"`
	Outcome
	// RuleTexts holds each of the rules by name.
	RuleTexts   map[string]string `json:"rule_texts,omitempty"`
	Backend     string            `json:"backend"`
	BackendType string            `json:"backend_type"`
	Grant       json.RawMessage   `json:"grant,omitempty"`
	// SessionPolicy is the IAM document, on AWS.
	SessionPolicy json.RawMessage `json:"session_policy,omitempty"`
}

// policyWriter is implemented by a grant, such as AWS's, whose backend turns the rendered grant and the lease's expiry
// into a policy document.
type policyWriter interface {
	SessionPolicy(effective json.RawMessage, expires time.Time) (json.RawMessage, error)
}

// Explain decides one request. A denial is returned as an Explanation, not as an error.
func Explain(ctx context.Context, cfg *config.Config, req Request) (e Explanation, err error) {
	if err := req.check(cfg); err != nil {
		return e, err
	}
	action, err := cfg.Catalogue.Find(req.Action)
	if err != nil {
		return e, err
	}
	e.Call.Type, e.Backend = action.Name, action.Backend
	i := slices.IndexFunc(cfg.Backends, func(b config.Backend) bool { return b.Name == action.Backend })
	e.BackendType = cfg.Backends[i].Type
	asked, err := parseArgs(action, req.Args)
	if err != nil {
		return e, err
	}
	// If the claims refuse the call, the dry run says so too.
	e.Call.Args, err = claim.Canonical(action, asked, req.Claims)
	switch {
	case refusal.Of(err) != nil:
		e.Call.Args = asked
	case err != nil:
		return e, err
	}
	dryRun, err := openDryRunIssuer(ctx, cfg)
	if err != nil {
		return e, err
	}
	defer func() { err = errors.Join(err, dryRun.close()) }()
	dryRun.store.set(req.Time)
	turn, err := dryRun.openTurnFor(ctx, req)
	if err != nil {
		return e, err
	}
	if e.Outcome, err = dryRun.ask(ctx, turn, issuer.Ask{Call: e.Call, CallID: "explain", TTL: req.TTL}); err != nil {
		return e, err
	}
	e.Grant, e.RuleTexts = e.grant, map[string]string{}
	for _, name := range e.Rules {
		e.RuleTexts[name] = cfg.Policy.Text(name)
	}
	grant := cfg.Actions[slices.IndexFunc(cfg.Actions, func(a backends.Action) bool { return a.Name == action.Name })].Grant
	if writer, ok := grant.(policyWriter); ok && e.Grant != nil {
		e.SessionPolicy, err = writer.SessionPolicy(e.Grant, dryRun.store.Now().Add(e.ttl))
	}
	return e, err
}

func (req *Request) check(cfg *config.Config) error {
	faults := []error{req.Who.check(cfg), checkTime(req.Time)}
	for _, parent := range req.Parents {
		faults = append(faults, checkName(cfg, tokens.Agent, "parent", parent))
	}
	if req.Turn < 1 || req.Turn > maxTurn {
		faults = append(faults, setting.Errorf("turn", "%d is out of range; write 1 to %d", req.Turn, maxTurn))
	}
	return errors.Join(faults...)
}

// openTurnFor opens a session for each agent of req, from the topmost parent down, and returns the token of the turn in
// which the last one asks.
func (s *dryRunIssuer) openTurnFor(ctx context.Context, req Request) (binding.Token, error) {
	var parent *binding.Token
	for depth, agent := range slices.Backward(append([]string{req.Agent}, req.Parents...)) {
		session, err := s.open(ctx, parent,
			Who{Principal: req.Principal, Groups: req.Groups, Claims: req.Claims, Agent: agent}, nil, req.Seen)
		req.Seen = nil // Only the topmost session declares labels: its children share them.
		var turn binding.Token
		for err == nil && (turn.Turn == 0 || depth == 0 && turn.Turn < req.Turn) {
			turn, err = s.nextTurn(ctx, session, issuer.TurnRequest{})
		}
		if err != nil {
			return binding.Token{}, err
		}
		parent = &turn
	}
	return *parent, nil
}

func parseArgs(action *binding.Action, pairs []string) (binding.Args, error) {
	args := binding.Args{}
	for _, pair := range pairs {
		name, text, ok := strings.Cut(pair, "=")
		arg := action.Arg(name)
		switch {
		case !ok:
			return nil, fmt.Errorf("%.80q is not an argument; write NAME=VALUE", pair)
		case arg == nil:
			args[name] = text // Canonical refuses it, and lists the valid names.
			continue
		case args[name] != nil && !arg.List:
			return nil, fmt.Errorf("%s is given twice, and is not a list", name)
		}
		value, err := arg.Parse(text)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		if earlier, ok := args[name].([]any); ok {
			value = append(earlier, value.([]any)...)
		}
		args[name] = value
	}
	return args, nil
}
