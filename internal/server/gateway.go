package server

import "context"

func (s *Server) mountGateway(context.Context) error { return nil }
