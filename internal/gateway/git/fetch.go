package git

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/jitissuer/jit-issuer/internal/gateway/protocol"
)

// maxFetchBytes bounds a fetch's request once it is inflated. It has room for 80,000 refs.
const maxFetchBytes = 4 << 20

// fetchWords are the first words of the lines that git sends to list refs and to fetch, in either version.
var fetchWords = []string{
	"agent", "object-format", "symrefs", "peel", "unborn", "ref-prefix", "want", "want-ref", "have", "done",
	"thin-pack", "no-progress", "include-tag", "ofs-delta", "shallow", "deepen", "deepen-relative", "deepen-since", "deepen-not",
	"filter", "sideband-all", "wait-for-done",
}

// serveFetch passes on one round of a fetch. The reply streams.
func serveFetch(call *protocol.Call, forge *forge) error {
	call.Summary = "fetch " + forge.repo
	encoding := strings.Join(call.Request.Header["Content-Encoding"], ",")
	// The request is held as it came, which is what the gateway's budget counts, and is inflated again as it is sent.
	var body []byte
	err := call.ReadBody(func(read []byte) error {
		body = read
		if err := checkFetch(body, encoding); err != nil {
			return call.Outside(fmt.Errorf("the fetch is not understood, as %w", err))
		}
		return nil
	})
	if err != nil {
		return err
	}
	if err := call.Record(protocol.Use{}); err != nil {
		return err
	}
	out := protocol.Request{Body: body}
	if encoding != "" {
		if out.Stream, err = inflated(body, encoding); err != nil {
			return err
		}
	}
	reply, err := forge.post(uploadPack, asksVersion2(call.Request), out)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	call.Relay(reply, nil)
	return nil
}

func inflated(body []byte, encoding string) (io.Reader, error) {
	switch encoding {
	case "":
		return bytes.NewReader(body), nil
	case "gzip":
		return gzip.NewReader(bytes.NewReader(body))
	}
	return nil, errors.New("its encoding is not gzip")
}

// checkFetch refuses a request that is not wholly packets, or that has any line but those of a plain fetch.
func checkFetch(body []byte, encoding string) error {
	r, err := inflated(body, encoding)
	if err != nil {
		return err
	}
	for size := 0; size <= maxFetchBytes; {
		p, err := readPacket(r)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return errPacket
		}
		size += len(flush) + len(p.data)
		line := p.line()
		word, _, _ := strings.Cut(capabilityName(line), " ")
		known := slices.Contains(fetchWords, word) || line == "command=ls-refs" || line == "command=fetch"
		if p.mark == "" && (!known || strings.ContainsAny(line, "\x00\n")) {
			return errors.New("it asks for more than refs and objects")
		}
	}
	return fmt.Errorf("it is larger than %d bytes", maxFetchBytes)
}
