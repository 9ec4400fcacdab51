package server

import "context"

func (s *Server) mountConsole(context.Context) error { return nil }
