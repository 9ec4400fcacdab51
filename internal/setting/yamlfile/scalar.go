package yamlfile

import (
	"encoding"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/jitissuer/jit-issuer/internal/setting"
)

var (
	decimalInteger = regexp.MustCompile(`^(0|-?[1-9][0-9]*)$`)
	number         = regexp.MustCompile(`^[0-9.]+$`)
)

func isTextUnmarshaler(t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

func isScalar(t reflect.Type) bool {
	zero := reflect.Zero(t)
	return isTextUnmarshaler(t) || t.Kind() == reflect.String || t.Kind() == reflect.Bool || zero.CanInt() || zero.CanUint() || zero.CanFloat()
}

func (n Node) decodeScalar(v reflect.Value) {
	switch {
	case n.empty():
		n.Errorf("has no value; write one, or remove the key")
	case n.is(yaml.MappingNode):
		n.Errorf(`must be one value, not keys with values; quote text that holds braces or ": "`)
	case n.is(yaml.SequenceNode):
		n.Errorf("must be one value, not a list; quote text that starts with a bracket")
	default:
		n.Report(n.setScalar(v, n.yaml.Value))
	}
}

func (n Node) setScalar(v reflect.Value, text string) (err error) {
	switch target := v.Addr().Interface().(type) {
	case *time.Duration:
		*target, err = parseDuration(text)
	case *time.Time:
		if *target, err = time.Parse(time.RFC3339, text); err != nil {
			err = fmt.Errorf("%s is not a time with its zone; write it as 2026-01-31T09:00:00Z", quote(text))
		}
	case *netip.Prefix:
		*target, err = parseNetwork(text)
	case *setting.File:
		*target, err = n.absolutePath(text)
	case encoding.TextUnmarshaler:
		err = target.UnmarshalText([]byte(text))
	default:
		err = setBasicKind(v, text)
	}
	return err
}

func setBasicKind(v reflect.Value, text string) error {
	digits := strings.ReplaceAll(text, "_", "")
	switch {
	case v.Kind() == reflect.String:
		v.SetString(text)
	case v.Kind() == reflect.Bool:
		switch strings.ToLower(text) {
		case "true", "yes", "on", "1":
			v.SetBool(true)
		case "false", "no", "off", "0":
			v.SetBool(false)
		default:
			return fmt.Errorf("%s is neither true nor false; write one of those", quote(text))
		}
	case v.CanFloat():
		f, err := strconv.ParseFloat(digits, v.Type().Bits())
		if err != nil || !number.MatchString(strings.TrimPrefix(digits, "-")) {
			return fmt.Errorf("%s is not a number; write it as 0.5", quote(text))
		}
		v.SetFloat(f)
	case !decimalInteger.MatchString(digits):
		// YAML readers disagree on whether 010 is eight or ten.
		return fmt.Errorf("%s is not a whole number; write digits only, with no leading zero", quote(text))
	default:
		// The text is known to be a whole number, so scanning fails only if it does not fit v's type.
		if _, err := fmt.Sscanf(digits, "%d", v.Addr().Interface()); err != nil {
			return fmt.Errorf("%s is out of range; write a number nearer to zero", quote(text))
		}
	}
	return nil
}

// quote shortens and quotes a value for a message. It redacts a password first, since shortening could cut off the @
// that passwordPattern recognises it by.
func quote(text string) string {
	return fmt.Sprintf("%.60q", passwordPattern.ReplaceAllString(text, "$1$3[redacted]$2"))
}

func parseDuration(text string) (time.Duration, error) {
	if seconds, err := time.ParseDuration(text + "s"); err == nil && number.MatchString(text) {
		if seconds > 0 && seconds%time.Minute == 0 {
			return 0, fmt.Errorf("%s has no unit; write %ss or %dm", text, text, seconds/time.Minute)
		}
		return 0, fmt.Errorf("%s has no unit; write %ss for seconds or %sm for minutes", text, text, text)
	}
	if count, inDays := strings.CutSuffix(text, "d"); inDays {
		if days, err := strconv.ParseUint(count, 10, 16); err == nil {
			return 0, fmt.Errorf("%s is in days, and the longest unit is h; write %dh", text, 24*days)
		}
	}
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 {
		return 0, fmt.Errorf("%s is not a duration; write it as 90s, 15m or 12h", quote(text))
	}
	return d, nil
}

func parseNetwork(text string) (netip.Prefix, error) {
	network, err := netip.ParsePrefix(text)
	if addr, addrErr := netip.ParseAddr(text); addrErr == nil {
		network, err = addr.Unmap().Prefix(addr.Unmap().BitLen())
	}
	switch {
	case err != nil:
		return netip.Prefix{}, fmt.Errorf("%s is not an address or a network; write it as 10.0.0.7 or 10.0.0.0/8", quote(text))
	case network != network.Masked():
		return netip.Prefix{}, fmt.Errorf("%s could mean one address or its network; write %s or %s",
			text, network.Addr(), network.Masked())
	}
	return network, nil
}

func (n Node) absolutePath(path string) (setting.File, error) {
	switch {
	case path == "":
		return "", nil
	case strings.ContainsAny(path, "\r\n") || strings.Contains(path, "-----BEGIN"):
		// Opening it would fail with an error that quotes it, and it may be a private key.
		return "", errors.New("looks like a file's text, and not its path; save the text in a file, and name that")
	case strings.HasPrefix(path, "~/"):
		return "", errors.New("~ is not expanded; write the full path")
	case n.line != overrideLine && !filepath.IsAbs(path):
		path = filepath.Join(n.file.dir, path)
	}
	path, err := filepath.Abs(path)
	return setting.File(path), err
}
