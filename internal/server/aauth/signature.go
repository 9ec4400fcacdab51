package aauth

import (
	"bytes"
	"crypto/sha256"
	"crypto/sha512"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/dunglas/httpsfv"
)

const (
	maxFieldBytes = 16 << 10
	maxComponents = 32
)

var (
	bodyComponents     = []string{"content-type", "content-digest"}
	requiredComponents = append([]string{"@method", "@authority", "@path", "signature-key"}, bodyComponents...)
)

// signature is a request's signature, read but not yet verified.
type signature struct {
	token string
	// base is the text that was signed (RFC 9421 §2.5), and value is the signature over it.
	base, value []byte
	created     time.Time
	// expires is zero if the signer set none.
	expires time.Time
}

// readSignature takes the scheme and authority from origin and never from the
// request, so that a signature meant for another server fails here.
func readSignature(r *http.Request, origin url.URL) (sig signature, err error) {
	var label string
	label, sig.token, err = readSignatureKey(r.Header)
	if err != nil {
		return sig, err
	}
	inputs, err := headerDictionary(r.Header, "Signature-Input")
	if err != nil {
		return sig, err
	}
	values, err := headerDictionary(r.Header, "Signature")
	if err != nil {
		return sig, err
	}
	member, _ := inputs.Get(label)
	input, isList := member.(httpsfv.InnerList)
	sig.value = byteSequence(values, label)
	if !isList || sig.value == nil {
		return sig, errorf(invalidRequest,
			"Signature-Input needs a list, and Signature a byte sequence, under the label of Signature-Key")
	}
	if sig.created, err = timeParameter(input.Params, "created"); err != nil {
		return sig, err
	}
	if _, set := input.Params.Get("expires"); set {
		if sig.expires, err = timeParameter(input.Params, "expires"); err != nil {
			return sig, err
		}
	}
	sig.base, err = signatureBase(r, origin, input)
	return sig, err
}

func readSignatureKey(h http.Header) (label, token string, err error) {
	keys, err := headerDictionary(h, "Signature-Key")
	if err != nil {
		return "", "", err
	}
	if len(keys.Names()) != 1 {
		return "", "", errorf(invalidRequest, "Signature-Key must have exactly one member")
	}
	label = keys.Names()[0]
	member, _ := keys.Get(label)
	item, _ := member.(httpsfv.Item)
	if scheme, _ := item.Value.(httpsfv.Token); scheme != "jwt" {
		return "", "", errorf("unsupported_scheme", "the scheme of Signature-Key must be jwt")
	}
	parameter, _ := item.Params.Get("jwt")
	token, _ = parameter.(string)
	if token == "" {
		return "", "", errorf(invalidRequest, "Signature-Key needs the token as the string parameter jwt")
	}
	return label, token, nil
}

func headerDictionary(h http.Header, name string) (*httpsfv.Dictionary, error) {
	value, err := headerValue(h, name)
	if err != nil {
		return nil, err
	}
	d, err := httpsfv.UnmarshalDictionary([]string{value})
	if err != nil {
		return nil, errorf(invalidRequest, "%s is not a structured dictionary (RFC 9651)", name)
	}
	return d, nil
}

func headerValue(h http.Header, name string) (string, error) {
	lines := h.Values(name)
	value := strings.Join(lines, ", ")
	if len(lines) == 0 || len(value) > maxFieldBytes {
		return "", errorf(invalidRequest, "the header %.40q is missing, or longer than %d KiB", name, maxFieldBytes>>10)
	}
	return value, nil
}

// byteSequence returns a member that is a byte sequence, or nil.
func byteSequence(d *httpsfv.Dictionary, name string) []byte {
	member, _ := d.Get(name)
	item, _ := member.(httpsfv.Item)
	value, _ := item.Value.([]byte)
	return value
}

func timeParameter(params *httpsfv.Params, name string) (time.Time, error) {
	value, _ := params.Get(name)
	seconds, ok := value.(int64)
	if !ok || seconds < 0 {
		return time.Time{}, errorf(invalidInput, "Signature-Input needs %s as a whole number of seconds since 1970", name)
	}
	return time.Unix(seconds, 0).UTC(), nil
}

// signatureBase builds the text that the signature covers (RFC 9421 §2.5). It refuses components with parameters.
func signatureBase(r *http.Request, origin url.URL, input httpsfv.InnerList) ([]byte, error) {
	if len(input.Items) > maxComponents {
		return nil, errorf(invalidInput, "the signature covers more than %d components", maxComponents)
	}
	var base []byte
	var covered []string
	for _, item := range input.Items {
		name, _ := item.Value.(string)
		if name == "" || name != strings.ToLower(name) || len(item.Params.Names()) > 0 || slices.Contains(covered, name) {
			return nil, errorf(invalidInput, "each covered component must be a string in lower case, named once, without parameters")
		}
		value, err := componentValue(r, origin, name)
		if err != nil {
			return nil, err
		}
		base, covered = fmt.Appendf(base, "%q: %s\n", name, value), append(covered, name)
	}
	for _, name := range requiredComponents {
		if !slices.Contains(covered, name) {
			return nil, errorf(invalidInput, "the signature must cover %s", name)
		}
	}
	parameters, err := httpsfv.Marshal(httpsfv.List{input})
	if err != nil {
		return nil, errorf(invalidInput, "the parameters of Signature-Input cannot be serialised")
	}
	return append(base, `"@signature-params": `+parameters...), nil
}

func componentValue(r *http.Request, origin url.URL, name string) (string, error) {
	switch name {
	case "@method":
		return r.Method, nil
	case "@scheme":
		return origin.Scheme, nil
	case "@authority":
		return origin.Host, nil
	case "@path":
		return r.URL.EscapedPath(), nil
	case "@query":
		return "?" + r.URL.RawQuery, nil
	}
	if name[0] == '@' {
		return "", errorf(invalidInput, "the component %.40q is not supported", name)
	}
	return headerValue(r.Header, name)
}

func (sig signature) checkTimes(now time.Time) error {
	switch {
	case now.Sub(sig.created).Abs() > maxClockSkew:
		return errorf(InvalidSignature,
			"created must be within 60 s of the issuer's time, %d; sign again, and check the clock", now.Unix())
	case !sig.expires.IsZero() && !now.Before(sig.expires):
		return errorf(InvalidSignature, "the signature has expired; sign again")
	}
	return nil
}

// checkDigest compares Content-Digest (RFC 9530) with the body. It needs a SHA-256 or SHA-512 digest, and checks
// both if both are sent.
func checkDigest(h http.Header, body []byte) error {
	digests, err := headerDictionary(h, "Content-Digest")
	if err != nil {
		return err
	}
	short, long := sha256.Sum256(body), sha512.Sum512(body)
	checked := false
	for name, want := range map[string][]byte{"sha-256": short[:], "sha-512": long[:]} {
		if _, sent := digests.Get(name); !sent {
			continue
		}
		checked = true
		if !bytes.Equal(byteSequence(digests, name), want) {
			return errorf(InvalidSignature, "Content-Digest is not that of the body")
		}
	}
	if !checked {
		return errorf(InvalidSignature, "Content-Digest needs sha-256 or sha-512")
	}
	return nil
}
