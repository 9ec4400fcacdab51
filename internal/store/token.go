package store

import (
	"crypto/sha256"
	"strings"
)

// TokenKey is the name under which a store knows an access token: its SHA-256, perhaps
// behind a prefix. It is a stored format.
type TokenKey []byte

// A token backend's JWT has its lease's id as its first claim. In base64, that is
// leaseClaim for {"jti":"l and then so many characters for the id's time.
const (
	leaseClaim = "eyJqdGkiOiJs"
	timeLength = 12
)

// KeyOf puts a token's time first where it can, so that new keys share a page of the
// index. A bare hash costs each exchange a page of its own.
func KeyOf(accessToken string) TokenKey {
	hash := sha256.Sum256([]byte(accessToken))
	_, claims, _ := strings.Cut(accessToken, ".")
	if id, ours := strings.CutPrefix(claims, leaseClaim); ours && len(id) >= timeLength {
		return append(TokenKey(id[:timeLength]), hash[:]...)
	}
	return hash[:]
}

// Hash returns the token's SHA-256.
func (k TokenKey) Hash() []byte { return k[len(k)-sha256.Size:] }
