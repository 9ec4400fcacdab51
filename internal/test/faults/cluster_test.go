package faults_test

import (
	"bytes"
	"context"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
	"github.com/jitissuer/jit-issuer/internal/test/vaulttest"
)

const (
	// patience bounds a hang. Nothing here is a test of speed.
	patience = 3 * time.Minute
	poll     = 25 * time.Millisecond

	storeSQLite   = "sqlite"
	storePostgres = "postgres"

	// backendCalls is low, so that a hanging backend soon fills its slots.
	backendCalls = 4
)

// environment is all that an issuer process inherits.
var environment = []string{"AWS_EC2_METADATA_DISABLED=true"}

// services are what a cluster runs on. Scenarios share those that they do not break.
type services struct {
	program, cli string
	// logins mints database logins, in a PostgreSQL of its own.
	logins *vaulttest.Stack
	// postgres holds the stores.
	postgres *testenv.Postgres
}

// layout describes a cluster.
type layout struct {
	services
	store string
	// clocks has, for each PostgreSQL replica, how far ahead the database's clock seems to it.
	clocks [3]time.Duration
	// yaml is added to the config file.
	yaml string
	// stock runs the issuer command instead of the suite's program, with the default limits.
	stock bool
	// linked puts a proxy between each replica and PostgreSQL.
	linked bool
	// standby, if set, is the store's second host.
	standby *testenv.Postgres
	// briefAWS makes AWS leases last two minutes.
	briefAWS bool
}

// cluster is one issuer on SQLite or three on PostgreSQL, and all that its clients have seen.
type cluster struct {
	layout
	standIns
	t        *testing.T
	ctx      context.Context
	cancel   context.CancelFunc
	dice     *dice
	site     *servertest.Site
	database string
	crm      crm
	replicas []*replica
	// prunes is true if retention may remove a session as soon as it ends.
	prunes bool

	// http reaches a replica chosen at random, and loses some replies while lossy is set.
	http      *http.Client
	transport *http.Transport
	lossy     atomic.Bool
	load      load
	armed     armed
	// answers is signalled when a client gets an answer.
	answers chan struct{}

	mu      sync.Mutex
	tasks   []*task
	secrets map[secretPrefix]bool
	// public is all that must hold no secret: logs, refusals and receipts.
	public bytes.Buffer
	log    bytes.Buffer
	counts map[string]int
	// struck counts the faults by kind.
	struck map[string]int
}

func startCluster(t *testing.T, l layout) *cluster {
	c := newCluster(t, l)
	for _, r := range c.replicas {
		r.start()
	}
	return c
}

// emptyCluster returns a cluster that has no site yet.
func emptyCluster(t *testing.T, l layout) *cluster {
	name := fnv.New64a()
	_, _ = name.Write([]byte(t.Name())) // A hash never fails.
	ctx, cancel := context.WithCancel(context.Background())
	c := &cluster{
		layout: l, t: t, ctx: ctx, cancel: cancel, dice: newDice(*seed, name.Sum64()),
		transport: &http.Transport{MaxIdleConnsPerHost: 64}, answers: make(chan struct{}, answersPerFault),
		secrets: map[secretPrefix]bool{}, counts: map[string]int{}, struck: map[string]int{},
	}
	c.load.plan, c.load.schedule = c.dice.fork(), c.dice.fork()
	c.http = &http.Client{Transport: c}
	return c
}

// newCluster returns a cluster with the suite's catalogue, whose replicas have yet to be started.
func newCluster(t *testing.T, l layout) *cluster {
	c := emptyCluster(t, l)
	c.crm = makeCRM(t, l.logins.Postgres)
	c.startStandIns()
	yaml := c.catalogueYAML() + l.yaml
	if !l.stock {
		yaml += fmt.Sprintf("limits: {backend_calls: %d}\n", backendCalls)
	}
	for _, secret := range []string{servertest.MailSecret, l.postgres.Password, c.crm.password, c.upstreamSecret} {
		c.keepSecret(secret)
	}
	c.makeSite(servertest.Options{YAML: yaml, Policy: policy, Files: map[string]string{"upstream-secret": c.upstreamSecret}})
	return c
}

// makeSite writes the config of each replica, and has them killed when the test ends.
func (c *cluster) makeSite(opts servertest.Options) {
	t, l := c.t, c.layout
	c.site = servertest.New(t, opts)
	config, err := os.ReadFile(c.site.ConfigPath)
	expect.OK(t, err)
	t.Cleanup(func() {
		c.cancel()
		for _, r := range c.replicas {
			r.kill()
		}
		c.stopLoad()
		c.load.running.Wait()
		c.transport.CloseIdleConnections()
		for _, k := range c.credentials() {
			k.hangUp()
		}
		if log := c.log.Bytes(); t.Failed() {
			t.Logf("seed %d; the replicas' log ends:\n%s", *seed, log[max(0, len(log)-3000):])
		}
	})

	c.replicas = []*replica{{cluster: c}}
	if l.store == storePostgres {
		c.makeDatabase()
		c.replicas = []*replica{{cluster: c}, {cluster: c}, {cluster: c}}
	}
	for n, r := range c.replicas {
		r.config, r.program = fmt.Sprintf("replica-%d.yaml", n), l.program
		if l.stock {
			r.program = l.cli
		}
		if l.linked && l.store == storePostgres {
			r.link = startLink(c, l.postgres.Addr)
		}
		c.site.Write(t, r.config, string(config)+c.storeSetting(r.link, l.clocks[n]))
	}
	// The issuer command has no keybox.
	var plain strings.Builder
	for line := range strings.Lines(string(config)) {
		if !strings.Contains(line, "name: keybox") {
			plain.WriteString(line)
		}
	}
	c.site.Write(t, "issuer.yaml", plain.String()+c.storeSetting(nil, 0))
}

// makeDatabase makes the store's. Replicas take their time from clock_timestamp(), which
// this database shadows with one that adds an offset.
func (c *cluster) makeDatabase() {
	c.database = c.postgres.NewDatabase(c.t)
	c.postgres.Exec(c.t, c.database, `CREATE FUNCTION public.clock_timestamp() RETURNS timestamptz LANGUAGE sql
		AS $$ SELECT pg_catalog.clock_timestamp() + current_setting('faults.ahead')::interval $$`)
}

// storeSetting returns a line of the config. The link may be nil.
func (c *cluster) storeSetting(through *link, ahead time.Duration) string {
	if c.store == storeSQLite {
		return ""
	}
	url := c.postgres.URL(c.database) + "&pool_max_conns=6"
	if !c.stock {
		url += "&connect_timeout=60" // A replica exits if its first connection fails, as on a busy machine.
	}
	if through != nil {
		url = strings.Replace(url, c.postgres.Addr, through.addr, 1)
	}
	if c.standby != nil {
		url = strings.Replace(url, c.postgres.Addr, c.postgres.Addr+","+c.standby.Addr, 1) + "&target_session_attrs=read-write"
	}
	if ahead != 0 {
		url += fmt.Sprintf("&search_path=public,pg_catalog&faults.ahead=%.0fs", ahead.Seconds())
	}
	return fmt.Sprintf("store: %q\n", url)
}

// command runs the issuer command on the cluster's config, and returns its output.
func (c *cluster) command(args ...string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(c.ctx, patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, c.cli, append(args, "--config", c.site.ConfigPath)...) //nolint:gosec // The suite's own program.
	cmd.Env = environment
	return cmd.CombinedOutput()
}

// broke fails the test for a breach of one of the invariants in docs/internals/fault-suite.md.
func (c *cluster) broke(invariant int, format string, args ...any) {
	c.t.Helper()
	if c.ctx.Err() == nil && c.count(fmt.Sprint("breaches of ", invariant)) <= 5 {
		c.t.Errorf("invariant %d: %s", invariant, fmt.Sprintf(format, args...))
	}
}

func (c *cluster) count(what string) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.counts[what]++
	return c.counts[what]
}

func (c *cluster) counted(what string) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.counts[what]
}

// retry repeats try until it passes, and else returns its last error. It gives up
// at once in a test that has failed.
func (c *cluster) retry(try func() error) error {
	deadline := time.Now().Add(patience)
	for pause := poll; ; pause = min(pause+poll, 10*poll) {
		if err := try(); err == nil || c.t.Failed() || c.ctx.Err() != nil || time.Now().After(deadline) {
			return err
		}
		time.Sleep(pause)
	}
}

// await is retry for a scenario's own goroutine, where giving up is a failure.
func (c *cluster) await(what string, done func() bool) {
	c.t.Helper()
	err := c.retry(func() error {
		if done() {
			return nil
		}
		return fmt.Errorf("gave up waiting for %s", what)
	})
	if err != nil {
		c.t.Error(err)
	}
}

// dice is a seeded source that goroutines may share.
type dice struct {
	mu     sync.Mutex
	source *rand.Rand
}

func newDice(seed, stream uint64) *dice {
	return &dice{source: rand.New(rand.NewPCG(seed, stream))} //nolint:gosec // Being repeatable is the point.
}

func (d *dice) below(n int) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.source.IntN(n)
}

func (d *dice) oneIn(n int) bool                       { return d.below(n) == 0 }
func (d *dice) upTo(limit time.Duration) time.Duration { return time.Duration(d.below(int(limit))) }

// fork returns dice whose rolls do not depend on how goroutines are scheduled.
func (d *dice) fork() *dice {
	d.mu.Lock()
	defer d.mu.Unlock()
	return newDice(d.source.Uint64(), d.source.Uint64())
}

func pick[T any](d *dice, from ...T) T { return from[d.below(len(from))] }
