package harness_test

import (
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/harness"
)

func TestGitInASubfolderAWorktreeAndASubmodule(t *testing.T) {
	t.Parallel()
	u := developer(t)
	u.sh(0, `git init -q ~/lib; git -C ~/lib commit -q --allow-empty -m Lib; git init -q; mkdir sub; touch sub/a top
		git -c protocol.file.allow=always submodule -q add ~/lib; git add -A; git commit -qm First; git worktree add -q ~/code/tree`)
	const work = "echo $PWD >../top; git commit -qam Changed; git switch -qc new-$$; git gc -q; git log --oneline"
	u.agent("cd sub; $RUN", work, "Changed")
	u.denied("cd sub; $RUN", "touch ~/code/new", "cat ~/code/tree/top")
	u.agent("cd ~/code/tree/sub; $RUN", work, "Changed")
	u.denied("cd ~/code/tree/sub; $RUN", "cat ~/code/app/top")
	u.agent("cd lib; $RUN", "touch b; git add b; git commit -qm Inner; git log --oneline", "Inner")
	u.denied("cd lib; $RUN", "cat ../top", "cat ../.git/HEAD")
	u.agent("mv ~/code/tree ~/code/moved; cd ~/code/moved; $RUN", "true", "git worktree repair")
	u.denied("git init -q ~; mkdir ~/plain; cd ~/plain; $RUN", "cat ~/.gitconfig", "cat ~/.git/HEAD")
}

func TestReadKeepsTheGitFolderOfAWorktreeOrASubmoduleReadOnly(t *testing.T) {
	t.Parallel()
	u := developer(t)
	u.sh(0, `git init -q ~/lib; git -C ~/lib commit -q --allow-empty -m Lib; git init -q; mkdir sub; touch sub/a top
		git -c protocol.file.allow=always submodule -q add ~/lib; git add -A; git commit -qm First; git worktree add -q ~/code/tree; mkdir lib/sub`)
	const inWorktree, inSubmodule = "cd ~/code/tree/sub; $RUN --read ..", "cd lib/sub; $RUN --read .."
	u.agent(inWorktree, "git status; git log --oneline", "First")
	u.denied(inWorktree, "git branch new", "echo >../top", "cat ~/code/app/top")
	u.agent(inSubmodule, "git log --oneline", "Lib")
	u.denied(inSubmodule, "git branch new", "cat ~/code/app/.git/HEAD")
}

func TestGitSettingsCarryOverWithoutSecrets(t *testing.T) {
	t.Parallel()
	u := developer(t)
	u.files("~/.gitconfig", `[user]
	name = "Alice \"Al\" A"
	email = alice@example.com
[includeIf "gitdir:~/code/"]
	path = .gitconfig-work
[core]
	hooksPath = ~/hooks
[commit]
	gpgSign
[alias]
	who = "log -1 --format='%an <%ae>'"
	call = "!curl -H 'Authorization: Bearer `+planted+`'"
[safe]
	directory = /one
	directory = /two
[credential]
	helper = "!echo password=`+planted+`"
[http]
	extraHeader = "X-Login: `+planted+`"
[github]
	token = `+planted+`
[url "https://`+planted+`@git.example.com/"]
	insteadOf = https://git.example.com/
[url "git@git.example.com:"]
	insteadOf = https://git.example.com/
[url "https://mirror.example.com/"]
	insteadOf = short:
`, "~/.gitconfig-work", "[user]\nemail = alice@work.example.com\n", "~/dotfiles/ignore", ".env\n", "~/dotfiles/other", planted,
		"~/.config/git/attributes", "*.bin binary\n", "~/.config/git/config", "[pull]\nrebase = true\n",
		"~/hooks/pre-commit", "#!/bin/sh\necho hook ran\n", ".env", "", "code", "")
	u.sh(0, "git init -q; ln -s ~/dotfiles/ignore ~/.config/git/ignore")
	out := u.agent("$RUN", `git add -A; git commit -qm One; git who; echo "[$(git ls-files)]"; git check-attr binary a.bin; git config --list
		git ls-remote --get-url short:a; git ls-remote --get-url https://git.example.com/a`,
		`Alice "Al" A <alice@work.example.com>`, "[code]", "binary: set", "hook ran", "will not be signed", "pull.rebase=true",
		"safe.directory=/one\nsafe.directory=/two", "https://mirror.example.com/a\nhttps://git.example.com/a")
	if strings.Contains(out, "warning") {
		t.Error(out)
	}
	u.denied("$RUN", "cat ~/.gitconfig", "cat ~/dotfiles/other", "echo >~/hooks/pre-commit", "echo >~/dotfiles/ignore")
	u.agent("git config --global core.excludesFile '~/ignored'; echo notes >~/ignored; $RUN", "git check-ignore notes", "notes")
	u.agent("$RUN --hide ~/ignored", "git status", "core.excludesfile does not carry over")
	u.agent("git config commit.gpgSign true; $RUN", "git commit -q --no-gpg-sign --allow-empty -m Two", "--no-gpg-sign")
}

func TestSSHRemotes(t *testing.T) {
	t.Parallel()
	u, hub, _ := githubUser(t)
	host, _, _ := strings.Cut(hub.Host, ":")
	// Should a remote not be rewritten, this ssh connects to nothing.
	u.standIn("ssh", "echo ssh was run >&2; exit 255")
	u.agent("$RUN", "git clone git@"+host+":acme/api.git; git clone ssh://git@"+host+"/acme/api.git again; cd api; git commit --allow-empty -m Pushed; git push")
	u.sh(128, "$RUN git clone git@git.example.com:acme/api.git other", "ssh was run", "use an https remote")
	u.agent("mkdir ~/.ssh; $RUN --expose ~/.ssh", "git -C api remote -v", "git@"+host+":acme/api.git (push)")
}

func TestTheGHShimAsksForAForksUpstream(t *testing.T) {
	t.Parallel()
	u, hub, _ := githubUser(t)
	u.sh(0, "git init -q; git remote add origin "+hub.CloneURL("acme/web")+"; git remote add upstream "+hub.CloneURL("acme/api"))
	u.sh(0, "$RUN --scope issues.read --arg repo=acme/api gh auth token")
	u.sh(harness.StatusDenied, "$RUN --scope issues.read --arg repo=acme/web gh auth token", "outside_scope")
}
