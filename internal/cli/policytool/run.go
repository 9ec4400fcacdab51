package policytool

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/store"
	"github.com/jitissuer/jit-issuer/issuer"
)

// Result is how one case went.
type Result struct {
	File string `json:"file"`
	// Line is the case's, or that of the step which failed.
	Line int    `json:"line"`
	Name string `json:"name,omitempty"`
	// Failure is empty if the case passed.
	Failure string `json:"failure,omitempty"`
	// Got is the answer that was not expected.
	Got *Outcome `json:"got,omitempty"`
}

// Test runs the cases in the files, each up to its first failure. A fault in any
// file is an error, and then nothing runs.
func Test(ctx context.Context, cfg *config.Config, paths []string) (results []Result, err error) {
	var cases []*testCase
	for _, path := range paths {
		read, faults := readCases(cfg, path)
		cases, err = append(cases, read...), errors.Join(err, faults)
	}
	if err != nil {
		return nil, err
	}
	dryRun, err := openDryRunIssuer(ctx, cfg)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, dryRun.close()) }()
	for _, c := range cases {
		dryRun.store.set(c.Time)
		r := &caseRun{dryRunIssuer: dryRun, calls: map[string]*call{}, result: Result{Name: c.Name}}
		r.result.File, r.result.Line = c.at.Place()
		switch err := r.runSession(ctx, nil, c.Who, &c.sessionSpec); {
		case err == nil:
			_, r.result.Line = c.at.Place()
		case refusal.Of(err) != nil || errors.As(err, new(caseFailure)):
			r.result.Failure = err.Error()
		default:
			return nil, err
		}
		results = append(results, r.result)
	}
	return results, nil
}

// caseFailure is an error that fails one case. Any other error, unless it is a refusal, stops the whole test.
type caseFailure string

func (f caseFailure) Error() string { return string(f) }

// caseRun is the state of one case while it runs.
type caseRun struct {
	*dryRunIssuer
	calls  map[string]*call
	asked  int
	result Result
}

// call is a request that a step has made, kept so that later steps can repeat, release, approve or refuse it.
type call struct {
	turn binding.Token
	ask  issuer.Ask
	last Outcome
}

func (r *caseRun) runSession(ctx context.Context, parent *binding.Token, who Who, s *sessionSpec) error {
	token, err := r.open(ctx, parent, who, s.Scope.toLimits(), s.Seen)
	if err != nil {
		return err
	}
	var turn binding.Token
	for i, st := range s.steps {
		_, r.result.Line = st.at.Place()
		switch {
		case st.Turn != nil:
			turn, err = r.nextTurn(ctx, token, issuer.TurnRequest{Intent: st.Turn.Intent.toLimits(), Seen: st.Turn.Seen})
		case i == 0:
			turn, err = r.nextTurn(ctx, token, issuer.TurnRequest{})
		}
		if err == nil && st.Turn == nil {
			err = r.runStep(ctx, turn, st)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *caseRun) runStep(ctx context.Context, turn binding.Token, st *step) (err error) {
	switch c := r.calls[st.Repeat+st.Release+st.Approve+st.Refuse]; {
	case st.SubAgent != nil:
		return r.runSession(ctx, &turn, Who{Agent: st.SubAgent.Agent}, &st.SubAgent.sessionSpec)
	case st.Wait > 0:
		r.store.set(r.store.Now().Add(st.Wait))
	case st.Repeat != "":
		return r.expect(ctx, c, st)
	case st.Release != "" && c.last.token.IsZero():
		return caseFailure(st.Release + " has no lease to release")
	case st.Release != "":
		_, err = r.Release(ctx, c.last.token.Reveal(), 0)
	case st.Approve+st.Refuse != "" && c.last.approval == "":
		return caseFailure(st.Approve + st.Refuse + " is not waiting for an approval")
	case st.Approve+st.Refuse != "":
		_, err = r.Answer(ctx, c.last.approval,
			issuer.Answer{Approve: st.Approve != "", By: "test", Entitled: func(*store.Approval) bool { return true }})
	default:
		r.asked++
		c = &call{
			turn: turn, ask: issuer.Ask{Call: binding.Call{Type: st.Ask, Args: st.Args}, CallID: strconv.Itoa(r.asked)},
		}
		r.calls[st.As] = c
		return r.expect(ctx, c, st)
	}
	return err
}

// deliberateDenials are the reasons that "expect: deny" accepts when it names no reason. With any other, such as that
// of a misspelt action, the case would pass whatever the policy said.
var deliberateDenials = []refusal.Reason{
	refusal.PolicyDenied, refusal.OutsideScope, refusal.OutsideIntent, refusal.BudgetSpent, refusal.ConflictingLease,
	refusal.ApprovalDenied, refusal.ClaimMismatch,
}

func (r *caseRun) expect(ctx context.Context, c *call, st *step) error {
	got, err := r.ask(ctx, c.turn, c.ask)
	if err != nil {
		return err
	}
	switch {
	case got.Verdict == allow && c.last.Verdict == allow: // A repeat has the same lease, and no decision of its own.
		got = c.last
	case got.Verdict != allow:
		got.token = c.last.token
	}
	c.last = got
	var want string
	switch missing := slices.IndexFunc(st.Rule, func(rule string) bool { return !slices.Contains(got.Rules, rule) }); {
	case got.Verdict != st.Expect:
		want = st.Expect
	case st.Reason != "" && got.Reason != st.Reason:
		want = "the reason " + st.Reason
	case st.Expect == deny && st.Reason == "" && !slices.Contains(deliberateDenials, refusal.Reason(got.Reason)):
		want = "a denial by the policy, a limit or a person (name any other with reason)"
	case missing >= 0:
		want = "rule " + st.Rule[missing]
	case st.at.At("ttl").Given() && got.ttl != st.TTL:
		want = "a ttl of " + st.TTL.String()
	default:
		return nil
	}
	r.result.Got = &got
	return caseFailure(fmt.Sprintf("%.300s: expected %s, got %s", c.ask.Call, want, got))
}
