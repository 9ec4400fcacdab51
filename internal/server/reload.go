package server

import "context"

func (s *Server) watchConfig(context.Context) error { return nil }
