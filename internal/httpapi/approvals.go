package httpapi

import "github.com/go-chi/chi/v5"

func (a *API) mountApprovals(chi.Router) {}
