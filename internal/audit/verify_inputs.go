package audit

import (
	"bufio"
	"bytes"
	"crypto/ecdsa"
	"errors"
	"fmt"
	"io"
	"iter"
	"regexp"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-json-experiment/json"
)

const maxLineBytes = 4 << 20

var compactJWS = regexp.MustCompile(`^[\w-]+\.[\w-]+\.[\w-]+$`)

// ReadCheckpoints yields the checkpoints in a file that has one on each line, or
// in a copy of the stream. A file without any is an error.
func ReadCheckpoints(r io.Reader) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		lines := bufio.NewScanner(r)
		lines.Buffer(nil, maxLineBytes)
		found := false
		for n := 1; lines.Scan(); n++ {
			line := bytes.TrimSpace(bytes.TrimPrefix(lines.Bytes(), []byte("\ufeff")))
			if bytes.HasPrefix(line, []byte("{")) {
				// A crash can leave half a line in a stream, which is then sent again.
				var streamed checkpointLine
				_ = json.Unmarshal(line, &streamed)
				line = []byte(streamed.Checkpoint)
			}
			if len(line) == 0 {
				continue
			}
			if !compactJWS.Match(line) {
				yield("", fmt.Errorf("line %d of the checkpoint file is not a checkpoint; "+
					"give it what issuer audit checkpoint printed", n))
				return
			}
			found = true
			if !yield(string(line), nil) {
				return
			}
		}
		if err := lines.Err(); err != nil {
			yield("", fmt.Errorf("reading the checkpoint file: %w", err))
		} else if !found {
			yield("", errors.New("the checkpoint file holds no checkpoint; make one with: issuer audit checkpoint"))
		}
	}
}

// ParsePublicKeys reads a JSON Web Key Set, for whoever verifies without the issuer's key files.
func ParsePublicKeys(jwks []byte) (Verifier, error) {
	var set jose.JSONWebKeySet
	keys := publicKeys{}
	if json.Unmarshal(jwks, &set) == nil {
		for _, key := range set.Keys {
			if public, ok := key.Key.(*ecdsa.PublicKey); ok {
				keys[key.KeyID] = public
			}
		}
	}
	if len(keys) == 0 {
		return nil, errors.New("it is not a set of the issuer's public keys; make one with: issuer keys list --jwks")
	}
	return keys, nil
}

type publicKeys map[string]*ecdsa.PublicKey

func (keys publicKeys) Verify(typ, token string, claims any) error {
	jws, err := jose.ParseSignedCompact(token, []jose.SignatureAlgorithm{jose.ES256})
	if err != nil {
		return errors.New("it is not a signed JWT")
	}
	header := jws.Signatures[0].Protected
	if got, _ := header.ExtraHeaders[jose.HeaderType].(string); got != typ {
		return fmt.Errorf("its typ is not %s", typ)
	}
	key := keys[header.KeyID]
	if key == nil {
		return fmt.Errorf("its key %.40q is not in the key set", header.KeyID)
	}
	payload, err := jws.Verify(key)
	if err != nil {
		return errors.New("its signature is wrong")
	}
	return json.Unmarshal(payload, claims)
}
