package git_test

import "strings"

const changesCI = `changes ".github/workflows", which is protected`

func protectedPaths(r *repo) {
	r.allowed("guarded", "git checkout -qb agent/a; commit src/a.go; commit .github/README.md; commit src/workflows/x; git push -u origin agent/a")
	for change, want := range map[string]string{
		"commit .github/workflows/ci.yml":                             changesCI,
		"commit .github/workflows/new.yml; commit b":                  changesCI,
		"git rm -qr .github; git commit -qm Remove":                   changesCI,
		"chmod +x .github/workflows/ci.yml; commit b":                 changesCI,
		"commit .github/workflows/new.yml; git revert --no-edit HEAD": changesCI,
		"commit .GitHub/Workflows./x.yml":                             `".GitHub/Workflows."`,
		"commit src/deep/er/CODEOWNERS":                               `"src/deep/er/CODEOWNERS"`,
		"commit CODEOWNERS":                                           `"CODEOWNERS"`,
		"ln -s src .GITHUB; commit b":                                 `".GITHUB"`,
		"git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),.Github; git commit -qm Sub": `".Github"`,
	} {
		r.refused("guarded", "git reset -q --hard origin/agent/a; git clean -qfd; "+change+"; git push origin HEAD:agent/a HEAD:agent/new", want)
	}
	r.allowed("guarded", "git reset -q --hard origin/agent/a; git clean -qfd; ln -s src link; commit b; git push")
	// Each of these commits needs other trees of the forge's.
	r.allowed("guarded", "for round in 1 2; do for i in $(seq 40); do commit p$i/src/x/f; done; git push -q; done")
}

func protectedPathsByStealth(r *repo) {
	// The forge has this commit, so a push of it needs no pack.
	r.person("git checkout -qb stranger; commit .github/workflows/steal.yml; commit b; git push -q origin stranger; git checkout -qb plain main; commit c; git push -q origin plain")
	r.allowed("guarded", "git fetch -q; git push origin HEAD:agent/a; git checkout -q origin/plain; commit d; git push origin HEAD:refs/heads/agent/stacked")
	r.refused("guarded", "git push origin origin/stranger:refs/heads/agent/a", changesCI)
	r.refused("guarded", "git checkout -q origin/stranger; commit e; git push origin HEAD:refs/heads/agent/b", changesCI)
	r.refused("guarded", "git checkout -q main; git merge -q --no-ff --no-edit origin/stranger; git push origin HEAD:agent/a", changesCI)
	r.refused("guarded", "git checkout -q --orphan new; git commit -qm Root; git push origin HEAD:agent/b", changesCI)
	r.allowed("guarded", "git checkout -q --orphan pages; git rm -qrf .; commit index.html; git push origin HEAD:agent/pages")

	// Trees that git itself would not write.
	const forged = `raw() { git rev-parse "$1" | perl -ne 'chomp; print pack "H*", $_'; }
		tree=$({ git cat-file tree origin/main; printf "$entry"; raw "$object"; } | git hash-object -w --literally -t tree --stdin)
		git push origin $(git commit-tree -p origin/main -m Forged $tree):refs/heads/agent/forged`
	r.refused("guarded", `entry='100644 .github/workflows/x.yml\0' object=origin/main:README.md; `+forged, "malformed")
	// The commit that these would hide has a workflow.
	const hide = `git checkout -q origin/main; commit .github/workflows/x.yml; object=HEAD; `
	for mode, want := range map[string]string{"644": "malformed", "100644": "in the place of a blob", "40000": "in the place of a tree"} {
		commit := r.local(`entry='` + mode + ` zz\0'; ` + hide + strings.Replace(forged, "git push origin", "echo", 1))[:len(zero)]
		pack := r.local("git rev-parse " + commit + " " + commit + "^{tree} HEAD HEAD^{tree} HEAD:.github HEAD:.github/workflows HEAD:.github/workflows/x.yml | git pack-objects --stdout")
		r.refusesByHand("guarded", update(zero, commit, "refs/heads/agent/forged")+pack, want)
	}
	r.refused("guarded", `entry="100644 $(printf %05000d 0)\0" object=origin/main:README.md; `+forged, "malformed")
	r.refused("guarded", `entry='40000 .github\0' object=origin/stranger:.github; `+forged, "malformed")
}

func protectedPathsAndMerges(r *repo) {
	r.allowed("guarded", "git checkout -qb agent/a; commit b; git push -u origin agent/a")
	r.person("commit c; commit .github/workflows/ci.yml; commit c; git push -q")
	r.refused("guarded", "git fetch -q; git merge -q --no-edit -s ours origin/main; git push", changesCI)
	r.refused("guarded", "git reset -q --hard origin/agent/a; git merge -q --no-commit origin/main; commit .github/workflows/ci.yml; git push", changesCI)
	r.allowed("guarded", "git reset -q --hard origin/agent/a; git merge -q --no-edit origin/main; commit b; git push")
	// A merge that names an early commit must not bring back its workflows.
	r.refused("guarded", "git push origin $(git commit-tree -p HEAD -p main -m Back main^{tree}):agent/a", changesCI)

	// What a person has changed on the agent's branch stays through a merge.
	r.person("git fetch -q; git checkout -q agent/a; commit .github/workflows/own.yml; git push -q; git checkout -q main; commit c; git push -q")
	r.allowed("guarded", "git pull -q; git merge -q --no-edit origin/main; git push")
}

// Git leaves out only what leads to a tip that it knows, so this clone sends main's history again, workflows and all.
func aStaleClone(r *repo) {
	r.person("for i in $(seq 40); do commit c; done; commit .github/workflows/ci.yml; git push -q")
	r.refused("guarded", "commit .github/workflows/ci.yml; git push origin HEAD:agent/a", changesCI)
	r.allowed("guarded", "git reset -q --hard HEAD~1; commit b; git push origin HEAD:agent/a")
}
