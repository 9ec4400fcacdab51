package faults_test

import (
	"sync"
	"testing"
	"time"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/store"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/faults"
)

// beforeReply is the step at which the provider has done what was asked, and the replica has yet to hear of it.
const beforeReply faults.Step = "before the provider's reply"

// killDuring kills a replica at a step of what act sets off.
func (c *accountCluster) killDuring(r *replica, step faults.Step, act func()) {
	var acting sync.WaitGroup
	defer acting.Wait()
	if step == beforeReply {
		awaitHeld, release := c.holdReply()
		acting.Go(act)
		awaitHeld()
		r.kill()
		release(false)
		return
	}
	r.arm(faults.Order{Verb: faults.Kill, Step: step})
	acting.Go(act)
	r.hear(step)
	r.reap()
}

// killRefreshes kills one replica at each step of a refresh, while the other two run.
func killRefreshes(grace bool) func(*testing.T, layout) {
	return func(t *testing.T, l layout) {
		c := startAccountCluster(t, l)
		c.grace.Store(grace)
		bystander := c.person("of a bystander")
		for n, step := range []faults.Step{faults.AfterClaimCommit, beforeReply, faults.BeforeRefreshCommit, faults.AfterRefreshCommit} {
			p, victim, before := c.person(step), c.replicas[n%len(c.replicas)], c.refreshes.Load()
			p.expire()
			c.killDuring(victim, step, func() { p.call(victim.only()) })
			bystander.gets(c.ctx, success)

			replyLost, requests := step == beforeReply || step == faults.BeforeRefreshCommit, int32(1)
			if replyLost {
				requests = 2
			}
			switch {
			case grace:
				p.awaitRefresh()
			case replyLost: // This call comes while the dead replica has the claim.
				p.gets(c.ctx, connectAgain)
			default:
				p.gets(c.ctx, success)
			}
			if got := c.refreshes.Load() - before; got != requests {
				t.Errorf("%s: the provider got %d requests, want %d", step, got, requests)
			}
			victim.start()
			if replyLost && !grace {
				p.mustConnectAgain()
			} else {
				p.keepsGrant()
			}
		}
		bystander.keepsGrant()
		c.conclude()
	}
}

// refreshOnce has all that might make two replicas send one refresh token, short of a crash.
func refreshOnce(t *testing.T, l layout) {
	c := startAccountCluster(t, l)
	for _, scenario := range []func(*accountCluster){callTogether, replySlowly, pauseWithClaim, loseRefreshReplies, disconnectAfterLostReply} {
		if !t.Failed() {
			scenario(c)
		}
	}
	c.conclude()
}

// makesOneRefresh requires that of run, and that the grant is kept.
func (p *person) makesOneRefresh(run func()) {
	p.t.Helper()
	before := p.refreshes.Load()
	p.expire()
	run()
	if n := p.refreshes.Load() - before; n != 1 {
		p.t.Errorf("%s: the provider got %d refresh requests", p.about, n)
	}
	p.keepsGrant()
}

func callTogether(c *accountCluster) {
	p := c.person("of 50 calls at once")
	callers := make([]person, 50)
	for n := range callers {
		lease, err := p.turn.Acquire(c.ctx, client.Call{Action: profile})
		expect.OK(c.t, err)
		callers[n] = *p
		callers[n].lease = lease
	}
	p.makesOneRefresh(func() {
		var calls sync.WaitGroup
		for n, caller := range callers {
			calls.Go(func() { caller.gets(c.replicas[n%len(c.replicas)].only(), success) })
		}
		calls.Wait()
	})
}

func replySlowly(c *accountCluster) {
	p := c.person("of a slow reply")
	p.makesOneRefresh(func() {
		awaitHeld, release := c.holdReply()
		var calls sync.WaitGroup
		for _, r := range c.replicas {
			calls.Go(func() { p.gets(r.only(), success) })
		}
		awaitHeld()
		// By then another replica would have taken over a claim that was not renewed, and sent the token again.
		late := p.stored().NotBefore.Add(2500 * time.Millisecond)
		c.await("the claim's first life to pass", func() bool { return c.state.Now().After(late) })
		release(true)
		calls.Wait()
	})
}

// pauseWithClaim wakes a replica that has read a refresh token which another has spent since.
func pauseWithClaim(c *accountCluster) {
	p, sleeper := c.person("of a paused replica"), c.replicas[0]
	p.makesOneRefresh(func() {
		sleeper.arm(faults.Order{Verb: faults.Pause, Step: faults.AfterClaimCommit})
		var call sync.WaitGroup
		call.Go(func() { p.call(sleeper.only()) })
		sleeper.hear(faults.AfterClaimCommit)
		resume := sleeper.awaitPause()
		p.awaitRefresh()
		resume()
		call.Wait()
	})
}

func loseRefreshReplies(c *accountCluster) {
	for _, grace := range []bool{withGrace, strict} {
		c.grace.Store(grace)
		p := c.person("of a lost reply")
		p.expire()
		_, release := c.holdReply()
		release(false)
		before := c.refreshes.Load()
		p.call(c.ctx)
		p.awaitRefresh()
		if n := c.refreshes.Load() - before; n != 2 {
			c.t.Errorf("with one reply lost, the provider got %d refresh requests", n)
		}
		if grace {
			p.keepsGrant()
		} else {
			p.mustConnectAgain()
		}
	}
}

// disconnectAfterLostReply revokes a grant whose newest tokens the issuer has never seen.
func disconnectAfterLostReply(c *accountCluster) {
	c.grace.Store(withGrace)
	p := c.person("of a disconnection after a lost reply")
	p.expire()
	c.beforeReply.Store(new(func() bool { return false }))
	p.call(c.ctx)
	unseen := *c.newest.Load()
	if p.stored().Refreshes != 0 || !c.worksAtProvider(unseen) {
		c.t.Fatal("the reply was not lost")
	}
	expect.OK(c.t, p.disconnect(0))
	c.beforeReply.Store(nil)
	p.isDisconnected(unseen)
}

// isDisconnected requires that the disconnection finishes by itself, and that the provider's token is then dead.
func (p *person) isDisconnected(token string) {
	p.t.Helper()
	if _, err := p.turn.Acquire(p.ctx, client.Call{Action: profile}); client.Reason(err) != connectAgain {
		p.t.Errorf("%s: a new call got %v", p.about, err)
	}
	if got := p.call(p.ctx); got != connectAgain && got != leaseIsDead {
		p.t.Errorf("%s: the lease got %s", p.about, got)
	}
	p.await("the end of the disconnection "+p.about, func() bool { return p.stored().State == store.Disconnected })
	if a := p.stored(); a.Sealed != nil || a.Caveat != "" || !a.DueAt.IsZero() || p.worksAtProvider(token) {
		p.t.Errorf("%s: the token works, or the account is %+v", p.about, a)
	}
	for _, event := range []audit.Event{audit.AccountDisconnected, audit.AccountErased} {
		if records := p.auditPage("principal=" + p.principal + "&event=" + string(event)); len(records) != 1 {
			p.t.Errorf("%s: the audit log has %d of %s", p.about, len(records), event)
		}
	}
	p.connect() // It revives no lease.
	p.gets(p.ctx, leaseIsDead)
}

// killDisconnections runs one replica at a time, since any may take up a disconnection once it has begun.
func killDisconnections(t *testing.T, l layout) {
	c := newAccountCluster(t, l)
	bystander := c.person("of a bystander")
	for n, step := range []faults.Step{
		faults.BeforeDisconnectCommit, faults.AfterDisconnectCommit, faults.AfterClaimCommit, beforeReply, faults.BeforeErasureCommit, faults.AfterErasureCommit,
	} {
		p := c.person(step)
		token := *c.newest.Load()
		c.killDuring(c.replicas[n%len(c.replicas)], step, func() {
			if p.disconnect(time.Minute) == nil {
				t.Errorf("%s: the admin got an answer", step)
			}
		})
		c.replicas[(n+1)%len(c.replicas)].start()
		if step == faults.BeforeDisconnectCommit {
			p.gets(c.ctx, success)
			expect.OK(t, p.disconnect(0))
		}
		p.isDisconnected(token)
		bystander.gets(c.ctx, success)
	}
	bystander.keepsGrant()
	c.conclude()
}
