package demo

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/server"
	"github.com/jitissuer/jit-issuer/internal/server/console"
	"github.com/jitissuer/jit-issuer/internal/sleep"
	"github.com/jitissuer/jit-issuer/secret"
	"github.com/jitissuer/jit-issuer/tokens"
)

// deleteAction adds an action that needs approval, so that the console has something to approve.
var deleteAction = backends.Scaffold{
	Actions: "  - {name: thread.delete, description: Delete one mail thread., backend: mail, args: [{name: thread, type: string}]}\n",
	Policy:  "@id(\"ask-before-deleting\") @approval\npermit (principal, action == Action::\"thread.delete\", resource);\n",
}

// agentTask is a task that a sample agent repeats.
type agentTask struct {
	principal, agent, task string
	actions                []string
	// leaseTime is how long the agent keeps a turn's first credential. It keeps the second twice as long, and so on.
	leaseTime time.Duration
}

var agentTasks = []agentTask{
	{"alice", "mailbot", "Triage the support inbox", []string{"thread.read", "thread.read", "thread.forward"}, 2 * time.Second},
	{"bob", "scheduler", "Find a time for the review", []string{"contacts.read", "thread.read", "thread.forward"}, 5 * time.Second},
	{"carol", "janitor", "Clear out old newsletters", []string{"thread.read", "thread.delete"}, time.Second},
}

// ConsoleLink returns a one-time link to the issuer's admin console.
func (s *Servers) ConsoleLink() (secret.Value, error) {
	keys, err := tokens.OpenKeyring(server.KeysDir(s.Config), time.Now)
	if err != nil {
		return secret.Value{}, err
	}
	return console.Link(s.Config.URL, keys, "host:demo", time.Now()), nil
}

// RunAgents keeps a few sample agents at work until ctx ends, to give the console something to show. An agent that is
// refused or revoked starts again later. Any other error stops that agent, and is returned at the end.
func (s *Servers) RunAgents(ctx context.Context) error {
	errs := make([]error, len(agentTasks))
	var wg sync.WaitGroup
	for i, e := range agentTasks {
		wg.Go(func() {
			for errs[i] == nil && ctx.Err() == nil {
				if err := s.runAgentTask(ctx, e); ctx.Err() == nil && client.Reason(err) == "" {
					errs[i] = err
				}
				_ = sleep.For(ctx, 10*time.Second) // The loop ends with ctx.
			}
		})
	}
	wg.Wait()
	return errors.Join(errs...)
}

func (s *Servers) runAgentTask(ctx context.Context, e agentTask) error {
	session, err := s.openSession(ctx, e.principal, e.agent, client.SessionOptions{Task: e.task})
	if err != nil {
		return err
	}
	for n := 1; n <= 6; n++ {
		turn, err := session.OpenTurn(ctx, client.TurnOptions{Ref: fmt.Sprint("message ", n)})
		if err != nil {
			return err
		}
		for i, action := range e.actions {
			call := client.Call{Action: action, Args: client.Args{}}
			for _, arg := range s.Config.Catalogue[action].Args {
				call.Args[arg.Name] = map[string]string{"thread": fmt.Sprint(100 + 10*n + i), "to": "team@example.com"}[arg.Name]
			}
			// A refusal is there to be seen in the console. If the session has ended, the next OpenTurn fails.
			_ = turn.Do(ctx, call, func(ctx context.Context, _ *client.Lease) error {
				return sleep.For(ctx, e.leaseTime*time.Duration(i+1))
			})
		}
	}
	_, err = session.Complete(ctx)
	return err
}
