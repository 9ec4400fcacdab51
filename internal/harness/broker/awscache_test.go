package broker

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/harness/toolmap"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
)

// startCaching returns a broker that caches a lease's id in the place of its keys.
func startCaching(t *testing.T) (*Broker, Client) {
	t.Helper()
	b := &Broker{
		Tools:   toolmap.Map{"aws": contacts, "book": contacts},
		AWSKeys: func(l *client.Lease) (string, error) { return l.ID, nil },
	}
	c := Client{Dir: t.TempDir()}
	stop, err := b.Start(t.Context(), servertest.Start(t, servertest.Options{}).Session(t, client.SessionOptions{}), c.Dir)
	expect.OK(t, err)
	t.Cleanup(stop)
	return b, c
}

func cache(b *Broker, lease *client.Lease) {
	b.endWithResponse(liveTurn(b), lease)
	b.cacheAWSKeys(liveTurn(b), lease)
}

// cached returns what the cache holds and for how many seconds, or "" if there is none.
func cached(t *testing.T, dir string) (keys string, seconds int64) {
	t.Helper()
	text, err := os.ReadFile(filepath.Clean(filepath.Join(dir, awsCacheName)))
	if os.IsNotExist(err) {
		return "", 0
	}
	var from, to int64
	_, err = fmt.Sscan(string(text), &from, &to, &keys)
	expect.OK(t, err)
	return keys, to - from
}

func TestTheScriptPrintsOnlyFreshKeys(t *testing.T) {
	const keys, missed = `{"Key":"a\\n  b%s*"}`, "missed\n"
	now := time.Now().Unix()
	for name, c := range map[string]struct{ file, want string }{
		"fresh":             {fmt.Sprintln(now, now+3600, keys), keys + "\n"},
		"lapsed":            {fmt.Sprintln(now-2, now, keys), missed},
		"a clock set back":  {fmt.Sprintln(now+3600, now+3602, keys), missed},
		"an unfinished one": {fmt.Sprint(now, now+3600, " {"), missed},
		"nonsense":          {"a b c\n", missed},
		"none":              {"", missed},
	} {
		dir := t.TempDir()
		if c.file != "" {
			expect.OK(t, os.WriteFile(filepath.Join(dir, awsCacheName), []byte(c.file), 0o600))
		}
		out, err := exec.Command("/bin/sh", "-c", AWSCacheScript+"echo missed", "sh", dir).CombinedOutput() //nolint:gosec // The test's own folder.
		if err != nil || string(out) != c.want {
			t.Errorf("%s: got %q, %v", name, out, err)
		}
	}
}

func TestCachedKeysGoWithTheirTurn(t *testing.T) {
	b, c := startCaching(t)
	want := func(when, want string) {
		t.Helper()
		if got, _ := cached(t, c.Dir); got != want {
			t.Errorf("%s, the cache holds %q and not %q", when, got, want)
		}
	}
	_, err := c.ToolLease(t.Context(), book)
	expect.OK(t, err)
	want("after another tool's fetch", "")
	for _, end := range []func() error{
		func() error { return c.Prompt(t.Context(), "") },
		func() error { return c.Stop(t.Context()) },
	} {
		turn := liveTurn(b)
		lease, err := c.ToolLease(t.Context(), Use{Tool: "aws", Command: []string{"aws"}})
		expect.OK(t, err)
		want("after a fetch", lease.ID)
		expect.OK(t, end())
		want("after the turn", "")
		b.cacheAWSKeys(turn, lease.Lease)
		want("after a fetch that the turn's end overtook", "")
	}
}

func TestKeysAreCachedBrieflyAndNeverToTheirEnd(t *testing.T) {
	b, c := startCaching(t)
	for left, want := range map[time.Duration][2]int64{time.Hour: {2, 2}, 5 * time.Second: {0, 1}, -time.Second: {-1, 0}} {
		cache(b, &client.Lease{ID: "lease", ExpiresAt: time.Now().Add(left)})
		if keys, seconds := cached(t, c.Dir); keys != "lease" || seconds < want[0] || seconds > want[1] {
			t.Errorf("with %v left, %q is cached for %d s", left, keys, seconds)
		}
	}
}

func TestTheCacheIsPrivateAndFollowsNoLink(t *testing.T) {
	b, c := startCaching(t)
	elsewhere, moved := t.TempDir(), filepath.Join(t.TempDir(), "moved")
	expect.OK(t, os.Symlink(filepath.Join(elsewhere, "file"), filepath.Join(c.Dir, awsCacheName)))
	expect.OK(t, os.Rename(c.Dir, moved))
	expect.OK(t, os.Symlink(elsewhere, c.Dir))
	cache(b, &client.Lease{ID: "lease", ExpiresAt: time.Now().Add(time.Hour)})
	if written, err := os.ReadDir(elsewhere); err != nil || len(written) != 0 {
		t.Errorf("outside the broker's folder lie %v, %v", written, err)
	}
	info, err := os.Lstat(filepath.Join(moved, awsCacheName))
	expect.OK(t, err)
	if keys, _ := cached(t, moved); keys != "lease" || info.Mode() != 0o600 {
		t.Errorf("the cache holds %q, with mode %v", keys, info.Mode())
	}
}
