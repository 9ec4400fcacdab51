package httpapi

import (
	"github.com/go-chi/chi/v5"

	"github.com/jitissuer/jit-issuer/binding"
)

func (a *API) mountApprovals(chi.Router) {}

// mayAdminister reports whether someone from an admin provider may read and revoke.
func (a *API) mayAdminister(binding.Identity) bool { return true }
