package git

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode"
)

const (
	maxUpdates     = 256
	maxShallow     = 10000
	maxPushOptions = 32
	maxLineBytes   = 1000
)

// update is one command of a push. A zero old creates the ref, and a zero new deletes it.
type update struct {
	old, new objectID
	ref      string
}

func (u update) String() string { return fmt.Sprintf("%s %s..%s", u.ref, u.old, u.new) }

// pushRequest is all of a push that comes before its pack.
type pushRequest struct {
	updates      []update
	capabilities []string
	options      []string
}

func (p *pushRequest) has(capability string) bool { return slices.Contains(p.capabilities, capability) }

// hasPack reports whether a pack follows, which it does unless every update deletes.
func (p *pushRequest) hasPack() bool {
	return slices.ContainsFunc(p.updates, func(u update) bool { return !u.new.IsZero() })
}

// readPushRequest reads up to the pack. It is stricter than git's own server, and skips no line that it does not know,
// since a signed push has its commands inside such lines. A request with no update is git's probe before a large push.
// With an error it returns as much as it has read.
func readPushRequest(r io.Reader) (*pushRequest, error) {
	p := &pushRequest{}
	for shallow := 0; ; {
		next, err := readPacket(r)
		line := next.line()
		switch {
		case err != nil || next.mark == delimiter || len(line) > maxLineBytes:
			return p, errPacket
		case next.mark == flush:
			return p, p.readOptions(r)
		case strings.HasPrefix(line, "shallow ") && len(p.updates) == 0 && shallow < maxShallow:
			// A shallow clone says where its history stops. These lines are dropped: the forge must have the rest, and
			// could otherwise be made to cut its own history there.
			shallow++
		default:
			if err := p.addUpdate(line); err != nil {
				return p, err
			}
		}
	}
}

func (p *pushRequest) addUpdate(line string) error {
	if len(p.updates) == 0 {
		var offered string
		line, offered, _ = strings.Cut(line, "\x00")
		p.capabilities = keepCapabilities(pushCapabilities, strings.Fields(offered))
		p.capabilities = slices.DeleteFunc(p.capabilities, func(c string) bool { return strings.Contains(c, "=") })
		if strings.Contains(offered, "object-format=sha256") {
			return errors.New("the gateway reads only repositories that use SHA-1")
		}
	}
	fields := strings.Split(line, " ")
	if len(fields) != 3 {
		return errors.New("it has a line that is no plain update of a ref, as a signed push has")
	}
	oldID, oldOK := parseID(fields[0])
	newID, newOK := parseID(fields[1])
	u := update{oldID, newID, fields[2]}
	switch {
	case !oldOK || !newOK || oldID.IsZero() && newID.IsZero():
		return errors.New("it has an update without its commits")
	case !isRefName(u.ref):
		return fmt.Errorf("it names a ref that is not valid, or is longer than %d bytes", maxRefBytes)
	case slices.ContainsFunc(p.updates, func(other update) bool { return other.ref == u.ref }):
		return errors.New("it updates a ref twice")
	case len(p.updates) == maxUpdates:
		return fmt.Errorf("it updates more than %d refs; push fewer at once", maxUpdates)
	}
	p.updates = append(p.updates, u)
	return nil
}

func (p *pushRequest) readOptions(r io.Reader) (err error) {
	if len(p.updates) > 0 && !p.has("report-status") && !p.has("report-status-v2") {
		return errors.New("it does not ask for a report, which the audit log needs")
	}
	if p.has("push-options") {
		p.options, err = readLines(r, maxPushOptions, maxLineBytes)
	}
	if slices.ContainsFunc(p.options, func(option string) bool { return strings.ContainsFunc(option, unicode.IsControl) }) {
		return errors.New("it has an option with a control character")
	}
	return err
}

// encode writes the request anew, so that the forge reads exactly what was checked.
func (p *pushRequest) encode() *message {
	var m message
	for i, u := range p.updates {
		line := fmt.Sprintf("%s %s %s", u.old, u.new, u.ref)
		if i == 0 {
			line += "\x00" + strings.Join(p.capabilities, " ")
		}
		m.data(line)
	}
	m.section()
	if p.has("push-options") {
		for _, option := range p.options {
			m.data(option + "\n")
		}
		m.section()
	}
	return &m
}
