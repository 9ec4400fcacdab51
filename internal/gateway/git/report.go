package git

import (
	"bytes"
	"io"
	"slices"
	"strings"
)

// rejection returns the report that makes git print a reason beside each ref. A status of 403 would hide it, and end
// with "Everything up-to-date".
func (p *pushRequest) rejection(reason func(update) string) []byte {
	var report message
	report.lines("unpack ok")
	for _, u := range p.updates {
		report.lines("ng " + u.ref + " " + reason(u))
	}
	report.section()
	if !p.has("side-band-64k") {
		return report.Bytes()
	}
	var banded message
	for part := range slices.Chunk(report.Bytes(), maxPacketBytes-len(flush)-1) {
		banded.data(string(rune(bandData)) + string(part))
	}
	banded.section()
	return banded.Bytes()
}

// fatal returns a reply that makes git print text and give up, for a push whose refs are not all known.
func fatal(text string) []byte {
	var m message
	m.section(string(rune(bandError)) + text)
	return m.Bytes()
}

// outcomes reads the forge's reply, and says for each update what became of it.
func (p *pushRequest) outcomes(reply []byte) []string {
	var r io.Reader = bytes.NewReader(reply)
	if p.has("side-band-64k") {
		var data bytes.Buffer
		_ = copyData(&data, r) // What is missing from the report stays unknown.
		r = &data
	}
	reported := map[string]string{}
	for next, err := readPacket(r); err == nil && next.mark == ""; next, err = readPacket(r) {
		verdict, rest, _ := strings.Cut(next.line(), " ")
		ref, reason, _ := strings.Cut(rest, " ")
		switch verdict {
		case "ok":
			reported[ref] = "accepted by the forge"
		case "ng":
			reported[ref] = "rejected by the forge: " + reason
		}
	}
	outcomes := make([]string, len(p.updates))
	for i, u := range p.updates {
		outcomes[i] = reported[u.ref]
		if outcomes[i] == "" {
			outcomes[i] = "no report from the forge, so it may have taken effect"
		}
	}
	return outcomes
}
