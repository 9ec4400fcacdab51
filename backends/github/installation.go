package github

import (
	"context"
	"net/http"
	"strings"
)

// installation is the app as it is installed on one account.
type installation struct {
	ID      int64 `json:"id"`
	Account struct {
		Login string `json:"login"`
	} `json:"account"`
	Permissions permissions `json:"permissions"`
	SuspendedAt string      `json:"suspended_at"`
}

func (i installation) owner() string { return strings.ToLower(i.Account.Login) }

// allows returns nil if the installation can give these permissions, and otherwise an error that says why not.
func (i installation) allows(wanted permissions) error {
	if i.SuspendedAt != "" {
		return refused("the GitHub App is suspended on %s; an owner of that account can unsuspend it", i.owner())
	}
	if lacking := wanted.beyond(i.Permissions); len(lacking) > 0 {
		return refused("the GitHub App lacks a requested permission on %s (%v; requested %v); "+
			"add it to the app, and have an owner of %[1]s accept the change",
			i.owner(), lacking, wanted)
	}
	return nil
}

// findInstallation asks GitHub which installation serves s, and caches its id.
func (b *backend) findInstallation(ctx context.Context, s scope) (int64, error) {
	repository := s.Repositories[0]
	r, err := b.asApp(ctx, http.MethodGet, "/repos/"+repository+"/installation", nil)
	switch {
	case err != nil:
		return 0, err
	case r.status == http.StatusNotFound:
		return 0, refused("%s does not exist, or the GitHub App is not installed on it; "+
			"check the name, or add it to the app's installation", repository)
	case r.status == http.StatusMovedPermanently:
		return 0, refused("GitHub says that %s has moved; ask for it by its new name", repository)
	case r.status != http.StatusOK:
		return 0, r.unexpected("find the installation for " + repository)
	}
	var found installation
	if err := r.decode(&found); err != nil {
		return 0, err
	}
	// Repositories are sent without their owner, so another owner's installation
	// would read them as its own.
	if found.owner() != s.owner() {
		return 0, refused("GitHub says that %s belongs to another account; ask for it by its new name", repository)
	}
	b.installations.Store(s.owner(), found.ID)
	return found.ID, found.allows(s.Permissions)
}
