package git_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
)

// The gateway sees a part of the history, and must decide as git does, which sees all.
func fastForwardAsGitDecides(r *repo) {
	const commits = 120
	random := rand.New(rand.NewPCG(1, 2)) //nolint:gosec // It is seeded on purpose.
	var script strings.Builder
	for i := 1; i <= commits; i++ {
		fmt.Fprintf(&script, "commit refs/heads/agent/%d\ncommitter A <a@example.com> %d +0000\ndata 0\n", i, random.IntN(1000)*commits+i)
		for _, key := range []string{"from", "merge"} {
			if i > 1 && (key == "from" || random.IntN(4) == 0) {
				fmt.Fprintf(&script, "%s refs/heads/agent/%d\n", key, max(1, i-1-random.IntN(5)))
			}
		}
	}
	r.local("git fast-import --quiet <<END\n" + script.String() + "END")
	// The forge has the first half, and the rest comes in packs.
	r.person(fmt.Sprintf("git fetch -q ../agent 'refs/heads/agent/*:refs/heads/agent/*'; git push -q origin $(seq -f agent/%%g %d)", commits/2))
	lease, verdicts := r.lease("push"), map[bool]int{}
	for _, n := range random.Perm(commits / 2)[:24] {
		ref := fmt.Sprint("refs/heads/agent/", n+1)
		old, tip := r.id(ref), r.id(fmt.Sprint("agent/", 1+random.IntN(commits)))
		want := r.local("git merge-base --is-ancestor "+old+" "+tip+" && echo yes || true") != ""
		pack := r.local(fmt.Sprintf("(echo %s; seq -f ^agent/%%g %d) | git pack-objects --revs --stdout", tip, commits/2))
		_, reply := r.send(lease, http.MethodPost, "git-receive-pack", strings.NewReader(update(old, tip, ref)+pack))
		if strings.Contains(reply, "ok "+ref) != want || !want && !strings.Contains(reply, "may not force-push") {
			r.t.Errorf("%s to %s: git says %v, and the gateway %q", old, tip, want, reply)
		}
		verdicts[want]++
	}
	if verdicts[true] < 5 || verdicts[false] < 5 {
		r.t.Errorf("the cases are one-sided: %v", verdicts)
	}
}
