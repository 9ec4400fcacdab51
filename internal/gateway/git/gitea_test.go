package git_test

import (
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

func TestRealGitAgainstGitea(t *testing.T) {
	w := start(t)
	for name, test := range map[string]func(*repo){
		"clone and fetch":             cloneAndFetch,
		"only the granted refs":       onlyTheGrantedRefs,
		"fast-forward only":           fastForwardOnly,
		"what a grant can allow":      whatAGrantCanAllow,
		"shallow and large":           shallowAndLarge,
		"an empty repository":         anEmptyRepository,
		"limits":                      limits,
		"audit":                       audit,
		"revocation":                  revocation,
		"requests written by hand":    requestsWrittenByHand,
		"protected paths":             protectedPaths,
		"protected paths by stealth":  protectedPathsByStealth,
		"protected paths and merges":  protectedPathsAndMerges,
		"a person's own account":      aPersonsOwnAccount,
		"a stale clone":               aStaleClone,
		"fast-forward as git decides": fastForwardAsGitDecides,
		"the newest git": func(r *repo) {
			r.path = filepath.Dir(w.forge.Git) + ":" + r.path
			cloneAndFetch(r)
			r.allowed("guarded", "git pull -q; commit b; git push origin HEAD:agent/a; commit b; git push origin HEAD:agent/a")
			r.refused("guarded", "git commit -q --amend -m Other; git push -f origin HEAD:agent/a", "may not force-push")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(w.newRepo(t))
		})
	}
}

func cloneAndFetch(r *repo) {
	// So many refs make git compress its request.
	r.person("for i in $(seq 30); do commit b; git tag v$i; done; git push -q --tags origin main")
	r.allowed("fetch", `git clone -q $URL ../whole; git -c protocol.version=0 clone -q $URL ../old; git clone -q --filter=blob:none $URL ../partial
		git clone -q --depth 1 "$(echo $URL | sed 's,acme/api,Acme/API,; s/.git$//')" ../shallow; git -C ../shallow fetch -q --unshallow
		for clone in whole old partial shallow; do git -C ../$clone fsck; test $(git -C ../$clone rev-list --count HEAD) = 33; test -s ../$clone/b; done`)
	lease := r.lease("fetch")
	r.with(lease, 128, "git push origin HEAD:agent/a", "remote: ", "it may fetch, and not push")
	other := r.newRepo(r.t)
	other.with(lease, 128, "git fetch", "the repository must be "+r.name)
}

func onlyTheGrantedRefs(r *repo) {
	r.allowed("push", "commit b; git push origin HEAD:agent/a HEAD:agent/deep/b; commit b; git push --atomic origin HEAD:agent/a HEAD:agent/c")
	for _, ref := range []string{"main", "refs/heads/agents", "refs/tags/agent/v1", "refs/for/main/topic", "refs/replace/" + r.id("HEAD~1")} {
		r.refused("push", "git push origin HEAD:"+ref, "may push only to refs/heads/agent/*")
	}
	r.refused("push", "git push origin HEAD:agent/d HEAD:main", "not sent, since refs/heads/main was refused", "may push only to")
	r.refused("push", "git push origin HEAD:agent/gw_"+strings.Repeat("A", 26), "looks like a token")
	r.with(r.lease("push"), 1, "git push origin $(seq -f HEAD:agent/many/%g 257)", "more than 256 refs")
	r.allowed("push", "git push origin HEAD:agent/x-access-token; git ls-remote origin", "refs/heads/agent/x-access-token")
	r.refused("push", "git push origin :agent/a", "may not delete")
	r.refused("push", "git push -o repo.private=false origin HEAD:agent/d", `the push option "repo.private"`)
	r.with(r.lease("push"), 1, "git push --signed origin HEAD:agent/d", "does not support --signed")
	var at struct{ Private bool }
	if r.forge.API(r.t, http.MethodGet, "/repos/"+r.name, nil, &at); !at.Private {
		r.t.Error("the repository has become public")
	}
}

func fastForwardOnly(r *repo) {
	r.allowed("push", "git push origin HEAD:agent/behind; git checkout -qb agent/a; commit b; commit b; git push -u origin agent/a")
	r.refused("push", "git push -f origin HEAD~1:agent/a", "may not force-push") // Its pack is empty.
	r.refused("push", "git commit -q --amend -m Other; git push -f", "may not force-push")
	r.refused("push", "git checkout -q --orphan new; commit b; git push -f origin HEAD:agent/a", "may not force-push")
	// Git takes only the parents that follow the tree.
	r.refused("push", `id=$(git cat-file commit HEAD | sed "/^committer/a parent $(git rev-parse origin/agent/a)" | git hash-object -w --literally -t commit --stdin)
		git push -f origin $id:agent/a`, "may not force-push")

	// The proof of these needs the forge's history.
	r.person("for i in $(seq 40); do commit c; done; git push -q")
	r.allowed("push", "git fetch -q; git push origin origin/main:refs/heads/agent/behind")
	r.refused("push", "git push -f origin origin/main:refs/heads/agent/a", "may not force-push")
	r.allowed("push", "git checkout -qB agent/a origin/agent/a; git merge -q --no-edit origin/main; git push origin agent/a")
}

func whatAGrantCanAllow(r *repo) {
	r.allowed("rewrite", "commit b; git push origin HEAD:work; git commit -q --amend -m Other; git push -f -o topic=x origin HEAD:work; git push origin :work", "[deleted]")
	r.refused("rewrite", "git push -o other origin HEAD:work", "push option")
	r.refused("rewrite", "git push -f origin $(git rev-list --max-parents=0 HEAD):main", `".github", which is protected`)
	r.refused("rewrite", "git push origin :main", "may not delete the branch that holds")
	r.allowed("tag", "git tag -am One v1; git tag v2 HEAD~1; git push origin v1 v2")
	r.refused("tag", "commit b; git tag -f v2; git push -f origin v2", "may not move a tag")
	r.refused("tag", "commit .github/x; git tag -am Three v3; git push origin v3", "protected")
	r.refused("tag", "git tag v4 HEAD^{tree}; git push origin v4", "is not a commit")
}

func shallowAndLarge(r *repo) {
	r.allowed("guarded", "git clone -q --depth 1 $URL ../shallow; cd ../shallow; commit b; git push origin HEAD:agent/shallow")
	r.person("commit c; git push -q")
	// The clone no longer knows main, so it sends the commit at which it is cut.
	r.allowed("guarded", "cd ../shallow; git reset -q --hard origin/main; commit d; git push origin HEAD:agent/stale")
	// Over 1 MiB, git sends a probe and then chunks. The second file is a delta of the first.
	lease := r.lease("once")
	r.with(lease, 0, "head -c 3000000 /dev/urandom >big; commit big; cp big big2; commit big2; commit big; git push origin HEAD:agent/big")
	r.with(lease, 1, "commit big; git push origin HEAD:agent/big", "[remote rejected]", "has had all the requests")
	r.refused("push", "git push origin HEAD:refs/heads/large", "may push only to")
	r.allowed("push", "git push origin HEAD:agent/big") // Git would have made this pack thin.
	r.person("git fetch -q; git fsck; git diff --quiet origin/agent/big " + r.id("HEAD"))
}

func anEmptyRepository(r *repo) {
	r.name += "-empty"
	r.forge.API(r.t, http.MethodPost, "/user/repos", map[string]any{"name": strings.TrimPrefix(r.name, "acme/"), "private": true}, nil)
	r.allowed("fetch", "git clone $URL ../new; git -c protocol.version=0 clone $URL ../old", "an empty repository")
	r.with(r.lease("guarded"), 1, "git push origin HEAD:agent/a", changesCI)
	r.allowed("guarded", "cd ../new; commit a; git push $URL HEAD:agent/a", "[new branch]")
}

func limits(r *repo) {
	r.allowed("small", "head -c 50000 /dev/urandom >a; commit a; git push origin HEAD:agent/a")
	r.refused("small", "head -c 200000 /dev/urandom >a; commit a; git push origin HEAD:agent/a", "larger than 100000 bytes (git.max_pack_bytes)")
	r.refused("small", "git reset -q --hard HEAD~1; head -c 2000000 /dev/zero >a; commit a; git push origin HEAD:agent/a", "git.max_inflated_bytes")
	r.refused("small", "git reset -q --hard HEAD~1; head -c 400000 /dev/zero >a; commit a; commit a; commit a; git push origin HEAD:agent/a", "git.max_inflated_bytes")
}

func audit(r *repo) {
	lease, first := r.lease("rewrite"), r.id("HEAD")
	r.with(lease, 0, "git push origin HEAD:one; commit b; git push origin HEAD:one HEAD:two")
	r.with(lease, 1, "git push origin HEAD:refs/tags/v1")
	r.forge.API(r.t, http.MethodPost, "/repos/"+r.name+"/branch_protections", map[string]any{"rule_name": "main"}, nil)
	r.with(lease, 1, "git push origin HEAD:main", "hook declined")
	second, got := r.id("HEAD"), r.audit(r.t, lease)
	for _, want := range []string{
		fmt.Sprintf("lease.used push %s refs/heads/one %s..%s\n", r.name, first, second),
		fmt.Sprintf("lease.used push %s refs/heads/two %s..%s\n", r.name, zero, second),
		fmt.Sprintf("lease.result push %s refs/heads/two %s..%s: accepted by the forge\n", r.name, zero, second),
		fmt.Sprintf("lease.result push %s refs/heads/main %s..%s: rejected by the forge: ", r.name, first, second),
		fmt.Sprintf("denied push %s refs/tags/v1 %s..%s: ", r.name, zero, second),
	} {
		if !strings.Contains(got, want) {
			r.t.Errorf("the audit log lacks %q:\n%s", want, got)
		}
	}
	if strings.Count(got, "denied") != 1 || strings.Contains(got+r.Log(), r.forge.Token) || strings.Contains(got+r.Log(), lease.Token.Reveal()) {
		r.t.Errorf("want one refusal and no secret:\n%s", got)
	}
}

func update(old, new, ref string) string {
	return packet(old+" "+new+" "+ref+"\x00 report-status") + "0000"
}

func revocation(r *repo) {
	lease, sibling := r.lease("push"), r.lease("push")
	pack := r.local("commit b; printf 'HEAD\n^HEAD~1\n' | git pack-objects --revs --stdout")
	// This push stalls in its pack, and must not hold the revocation up.
	body, rest := io.Pipe()
	answered := make(chan struct{})
	req, err := http.NewRequestWithContext(r.t.Context(), http.MethodPost, lease.Connection["url"]+"/"+r.name+".git/git-receive-pack", body)
	expect.OK(r.t, err)
	req.SetBasicAuth("x", lease.Token.Reveal())
	req.Header.Set("Expect", "100-continue")
	go func() {
		defer close(answered)
		if resp, err := http.DefaultClient.Do(req); err == nil { //nolint:gosec // The test's own server.
			_ = resp.Body.Close()
		}
	}()
	_, err = io.WriteString(rest, update(zero, r.id("HEAD"), "refs/heads/agent/late")+pack[:20])
	expect.OK(r.t, err)
	expect.OK(r.t, lease.Release(r.t.Context()))
	_, _ = io.WriteString(rest, pack[20:]) // The connection may be gone.
	expect.OK(r.t, rest.Close())
	<-answered
	testenv.Eventually(r.t, "the refusal", func() error {
		if got := r.audit(r.t, lease); !strings.Contains(got, "denied push") {
			return fmt.Errorf("the audit log has %s", got)
		}
		return nil
	})
	r.with(lease, 128, "git fetch", "lease has ended")
	r.with(sibling, 0, "git push origin HEAD:agent/a")
	if refs := r.refs(); strings.Contains(refs, "agent/late") {
		r.t.Error(refs)
	}
}

func requestsWrittenByHand(r *repo) {
	main := r.id("HEAD")
	r.allowed("push", "git push origin HEAD:agent/a; commit b; commit b")
	pack := func(revisions string) string {
		return r.local("printf '" + revisions + "' | git pack-objects --revs --stdout")
	}
	head, whole := r.id("HEAD"), pack(`HEAD\n^HEAD~2\n`)
	good := update(main, head, "refs/heads/agent/a")
	thin := r.local(`seq 9999 >b; commit b; commit b; printf 'HEAD\n^HEAD~1\n' | git pack-objects --revs --thin --stdout`)
	second := func(line string) string { return strings.TrimSuffix(good, "0000") + packet(line) + "0000" + whole }
	for _, c := range []struct{ body, want string }{
		{second(main + " " + head + " refs/heads/main"), "may push only to"},
		{second(main + " " + head + " refs/heads/agent/a"), "a ref twice"},
		{second(zero + " " + head + " refs/heads/agent/../main"), "not valid"},
		{second(zero + " " + head + " refs/heads/agent/b\x00push-options"), "not valid"},
		{second("shallow " + main), "no plain update"},
		{packet("push-cert\x00 report-status") + packet(main+" "+head+" refs/heads/main\n") + packet("push-cert-end\n") + "0000" + whole, "signed push"},
		{strings.TrimSuffix(good, "0000") + "0001" + whole, "not in git's format"},
		{packet(main+" "+head+" refs/heads/agent/a") + "0000" + whole, "ask for a report"},
		{update(r.id(head+"~1"), head, "refs/heads/agent/a") + whole, "has moved"},
		{update(main, r.id(head+"~1"), "refs/heads/agent/a") + whole, "belong to none of the pushed refs"},
		{good + whole + whole, "damaged"},
		{good + whole[:len(whole)-1], "damaged"},
		{good, "damaged"},
		{good + thin, "thin"},
		{good + pack(head+`\n^`+head+`~1\n`), "that the forge does not have"},
	} {
		r.refusesByHand("push", c.body, c.want)
	}
	r.refusesByHand("rewrite", update(head, zero, "refs/heads/agent/a"), "has moved")

	lease := r.lease("push")
	fetch := func(line string) io.Reader { return strings.NewReader(packet(line) + "0000") }
	for _, c := range []struct {
		method, path string
		body         io.Reader
		headers      []string
	}{
		{http.MethodGet, "HEAD", nil, nil},
		{http.MethodGet, "info/refs", nil, nil},
		{http.MethodGet, "info/refs?service=git-upload-archive", nil, nil},
		{http.MethodPost, "info/lfs/objects/batch", nil, nil},
		{http.MethodPost, "git-upload-pack", fetch("command=object-info"), nil},
		{http.MethodPost, "git-upload-pack", fetch("packfile-uris https"), nil},
		{http.MethodPost, "git-receive-pack", strings.NewReader(good + whole), []string{"Content-Encoding", "gzip"}},
	} {
		if status, reply := r.send(lease, c.method, c.path, c.body, c.headers...); status != http.StatusForbidden {
			r.t.Errorf("%s %s: %d %s", c.method, c.path, status, reply)
		}
	}
	if _, reply := r.send(lease, http.MethodPost, "git-receive-pack", strings.NewReader(good+whole)); !strings.Contains(reply, "ok refs/heads/agent/a") {
		r.t.Errorf("the push that the others were made from: %q", reply)
	}
}
