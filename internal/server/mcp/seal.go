package mcp

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"

	"github.com/go-json-experiment/json"
)

// seal returns a value as text that only unseal, given the same scope, can read.
func (s *Server) seal(value any, scope ...string) string {
	plain, _ := json.Marshal(value) // The callers' values always encode.
	sealed, _ := s.Sealer.Seal(plain, "mcp "+digest(scope...))
	return base64.RawURLEncoding.EncodeToString(sealed)
}

func (s *Server) unseal(text string, value any, scope ...string) bool {
	sealed, err := base64.RawURLEncoding.DecodeString(text)
	if err != nil {
		return false
	}
	plain, err := s.Sealer.Unseal(sealed, "mcp "+digest(scope...))
	return err == nil && json.Unmarshal(plain, value) == nil
}

// digest hashes a list of texts. Lists that differ only in where one text ends get different digests.
func digest(parts ...string) string {
	all := sha256.New()
	for _, part := range parts {
		one := sha256.Sum256([]byte(part))
		all.Write(one[:])
	}
	return hex.EncodeToString(all.Sum(nil))
}
