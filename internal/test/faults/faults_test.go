package faults_test

import (
	"flag"
	"slices"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/faults"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
	"github.com/jitissuer/jit-issuer/internal/test/vaulttest"
)

var (
	seed      = flag.Uint64("seed", 1, "decides the load and the faults")
	kills     = flag.Int("kills", 16, "how often to kill a replica, on each store")
	faultGoal = flag.Int("faults", 200, "how many faults the storm injects, half on each store")
	soakFor   = flag.Duration("soak", 3*time.Second, "the length of the soak")
	mutate    = flag.Bool("mutate", false, "break each invariant in the source, and expect the suite to fail")
	program   = flag.String("replica", "", "a build of ./replica to test instead of the source")
	cli       = flag.String("issuer", "", "a build of the issuer command to test instead of the source")
)

const (
	cliPackage     = "./cmd/issuer"
	replicaPackage = "./internal/test/faults/replica"
	// clustersAtOnce leaves room for those that are waiting. Even an idle one polls its store.
	clustersAtOnce = 6
	// pace is the time between the starts of two tasks.
	pace = 150 * time.Millisecond
)

func TestFaults(t *testing.T) {
	shared := services{
		program: *program, cli: *cli, postgres: testenv.StartPostgres(t, "max_connections=400"),
		logins: vaulttest.StartOn(t, testenv.StartPostgres(t, "max_connections=600"), testenv.StartVault(t)),
	}
	if shared.cli == "" {
		shared.cli = testenv.Build(t, cliPackage)
	}
	if shared.program == "" {
		shared.program = testenv.Build(t, replicaPackage)
	}
	both, postgres, sqlite := []string{storePostgres, storeSQLite}, []string{storePostgres}, []string{storeSQLite}
	// The flood would starve any other scenario.
	t.Run("hostile_agent/sqlite", func(t *testing.T) { floodAsHostileAgent(t, layout{services: shared, store: storeSQLite}) })
	// t.Parallel would give a core to each scenario that only waits for a time-out.
	var running errgroup.Group
	running.SetLimit(clustersAtOnce)
	defer running.Wait() //nolint:errcheck // Scenarios fail through t.
	for _, scenario := range []struct {
		name   string
		stores []string
		run    func(*testing.T, layout)
	}{
		{"kills", both, killUnderLoad},
		{"storm", both, storm},
		{"refresh_killed_strict", postgres, killRefreshes(strict)},
		{"refresh_killed_grace", postgres, killRefreshes(withGrace)},
		{"refresh_once", postgres, refreshOnce},
		{"disconnect_killed", postgres, killDisconnections},
		{"killed_and_paused", postgres, killOneAndPauseOne},
		{"paused_after_mint", postgres, pauseAfterMint},
		{"store_restarted", postgres, restartStore},
		{"vault_sealed", postgres, sealVault},
		{"replies_lost", both, loseReplies},
		{"backend_hangs", both, hangBackend},
		{"disk_full", both, fillDisk},
		{"filesystem_full", sqlite, fillFilesystem},
		{"power_lost", sqlite, losePower},
		{"failover_in_sync", postgres, failOverInSync},
		{"failover_behind", postgres, failOverBehind},
		{"partition_15", postgres, partitionOn(15)},
		{"partition_18", postgres, partitionOn(18)},
		{"stopped_in_the_dark", postgres, stopInTheDark},
		{"upgrade", postgres, upgradeUnderLoad},
		{"clocks_apart", postgres, withClocks(-15*time.Second, 0, 15*time.Second)},
		{"database_ahead", postgres, withClocks(30*time.Second, 30*time.Second, 30*time.Second)},
		{"database_behind", postgres, withClocks(-30*time.Second, -30*time.Second, -30*time.Second)},
		{"soak", both, soak},
	} {
		for _, store := range scenario.stores {
			running.Go(func() error {
				t.Run(scenario.name+"/"+store, func(t *testing.T) { scenario.run(t, layout{services: shared, store: store}) })
				return nil
			})
		}
	}
}

// backendsAt returns the backends whose leases pass a step.
func backendsAt(step faults.Step) []string {
	if step == faults.AfterHandleCommit {
		return []string{"db", "keybox", "crm"}
	}
	return []string{"db", "keybox", "crm", "github", "aws", "gateway"}
}

// killUnderLoad kills at each step in turn, and one time in four at a random moment.
func killUnderLoad(t *testing.T, l layout) {
	c := startCluster(t, l)
	c.startLoad(pace)
	d := c.load.schedule
	for n := 0; n < *kills && !t.Failed(); n++ {
		r := pick(d, c.replicas...)
		if n%4 == 3 {
			// On a slow machine the kills would otherwise leave no time to deliver a login.
			logins := c.counted("delivered by db")
			c.await("a login", func() bool { return c.counted("delivered by db") > logins })
			time.Sleep(d.upTo(700 * time.Millisecond))
			r.kill()
			c.countFault("kill at random")
		} else {
			// Each round of the steps moves on by one backend.
			round, step := (n-n/4)/len(faults.Steps), faults.Steps[(n-n/4)%len(faults.Steps)]
			backends := backendsAt(step)
			r.killAt(step, backends[(slices.Index(faults.Steps, step)+round)%len(backends)])
		}
		r.start()
	}
	c.work(len(endings))
	c.judge()
}

// killOneAndPauseOne leaves one replica to finish the work of two. The paused one
// holds a session's lock, and a login that it is about to record.
func killOneAndPauseOne(t *testing.T, l layout) {
	c := startCluster(t, l)
	c.startLoad(pace)
	c.work(2)
	c.replicas[0].killAt(faults.BeforeRevoke, "db")
	resume := c.replicas[1].pauseAt(faults.BeforeIssueCommit, "db")
	c.stopLoad()
	c.awaitTakeOver()
	resume()
	c.startLoad(pace)
	c.work(len(endings))
	c.judge()
}

// pauseAfterMint wakes a replica that holds a key for a lease which the others have given up.
func pauseAfterMint(t *testing.T, l layout) {
	c := startCluster(t, l)
	c.startLoad(pace)
	resume := c.replicas[0].pauseAt(faults.AfterMint, "keybox")
	c.stopLoad()
	c.awaitTakeOver()
	resume()
	c.startLoad(pace)
	c.work(len(endings))
	c.judge()
}

// awaitTakeOver ends every task, since some wait for a paused replica, and sees
// the others end all leases without it.
func (c *cluster) awaitTakeOver() {
	tasks := c.allTasks()
	for _, t := range tasks {
		t.end((*task).complete)
	}
	c.await("the other replicas to end every lease", func() bool {
		leases, err := c.unended()
		return err == nil && len(leases) == 0
	})
	for _, t := range tasks {
		for _, k := range t.delivered() {
			k.mustBeDead("another replica ended it")
		}
	}
}

func restartStore(t *testing.T, l layout) {
	l.postgres = testenv.StartPostgres(t)
	c := startCluster(t, l)
	held := c.hold(0, c.actions()...)
	c.startLoad(pace)
	for range 2 {
		c.work(3)
		c.postgres.Stop()
		if _, err := held.acquire(c.ctx, callOf("mail", 1)); err == nil {
			c.broke(1, "a lease was granted while the store was down")
		}
		c.postgres.Start()
	}
	c.work(3)
	held.allMustWork()
	held.end((*task).complete)
	c.judge()
}

// loseReplies fails each step for two backends, while clients lose one reply in eight.
func loseReplies(t *testing.T, l layout) {
	c := startCluster(t, l)
	// A repeat, by a caller who heard nothing of a lease that did commit, must get a working credential.
	for _, action := range slices.DeleteFunc(c.actions(), func(action string) bool { return action == "signed" }) {
		caller, r := c.hold(0), c.replicas[0]
		r.arm(faults.Order{Verb: faults.Fail, Step: faults.AfterIssueCommit, Backend: action})
		caller.mustAcquire(r.only(), callOf(action, 0))
		r.hear("lose the reply")
		caller.end((*task).complete)
	}
	c.lossy.Store(true)
	c.startLoad(pace)
	for n, step := range faults.Steps {
		backends := backendsAt(step)
		for _, backend := range []string{backends[n%len(backends)], backends[(n+2)%len(backends)]} {
			pick(c.load.schedule, c.replicas...).order(faults.Order{Verb: faults.Fail, Step: step, Backend: backend})
		}
	}
	c.lossy.Store(false)
	c.judge()
}

func withClocks(ahead ...time.Duration) func(*testing.T, layout) {
	return func(t *testing.T, l layout) {
		l.clocks = [3]time.Duration(ahead)
		c := startCluster(t, l)
		for n, r := range c.replicas {
			before := time.Now()
			task, err := c.openTask(r.only(), time.Hour)
			expect.OK(t, err)
			if itsNow := task.session.ExpiresAt.Add(-time.Hour - ahead[n]); itsNow.Before(before.Add(-7*time.Second)) || itsNow.After(time.Now().Add(7*time.Second)) {
				t.Fatalf("replica %d does not run %v ahead", n, ahead[n])
			}
		}
		c.startLoad(pace)
		c.work(2 * len(endings))
		c.judge()
	}
}
