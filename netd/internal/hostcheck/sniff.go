package hostcheck

import (
	"bytes"
	"errors"
	"io"
	"regexp"

	"golang.org/x/net/http/httpguts"
)

// A protocol is what the first bytes of a connection look like.
type protocol int

const (
	// undecided needs more bytes. Those so far are sent ahead, since a client may send a few and wait for an answer.
	undecided protocol = iota

	// undecidedHeld needs more bytes too, but those so far may be the start of a host's name, and are held back.
	undecidedHeld

	other
	tlsHello
	http1
	http2
)

// These are looser than any server is, so that what one might take for a request is never "other".
var (
	version     = regexp.MustCompile(`(?i)\shttp/`)
	absoluteURL = regexp.MustCompile(`^\s*\S+://\S*\s*$`) // HTTP/0.9 has no version.
)

const blank = " \t\r\n\f\v"

// sniff decides the protocol. It consumes bytes only from a first line that outgrows the buffer.
func (s stream) sniff() (protocol, error) {
	if s.Forward != nil {
		return http1, nil
	}
	longLine := false
	for {
		_, readErr := s.in.Peek(min(s.in.Buffered()+1, bufferSize))
		seen := s.in.buffered()
		p := classify(seen)
		if longLine {
			p = classifyLine(seen)
		}
		switch {
		case p == http1 && longLine || p == undecidedHeld && len(seen) == bufferSize:
			return p, &Refusal{Reason: "its request line is too long", PlainHTTP: true}
		case p != undecided && p != undecidedHeld:
			return p, nil
		case errors.Is(readErr, io.EOF) && p == undecidedHeld && bytes.Contains(seen, []byte("://")):
			return http1, nil
		case errors.Is(readErr, io.EOF):
			return other, nil
		case readErr != nil:
			return p, readErr
		case p == undecided:
			if err := s.out.sendAhead(seen); err != nil {
				return p, err
			}
		}
		if len(seen) == bufferSize {
			longLine = longLine || len(bytes.TrimLeft(seen, blank)) > 0
			// This makes room, and keeps enough to find a version that straddles the buffer's end.
			_ = s.copyN(bufferSize - uint64(len(" http/"))) // It cannot fail: these have been sent already.
		}
	}
}

// The types of TLS record that may come first, and of the message that we look for.
const alertRecord, handshakeRecord, clientHelloMessage = 21, 22, 1

func classify(seen []byte) protocol {
	switch {
	case len(seen) == 0:
		return undecided
	case seen[0] == alertRecord || seen[0] == handshakeRecord:
		return classifyRecord(seen)
	case bytes.HasPrefix(seen, []byte(preface[:len("PRI * HTTP/")])):
		return http2
	}
	seen = bytes.TrimLeft(seen, blank)
	rest := bytes.TrimLeftFunc(seen, httpguts.IsTokenRune)
	if len(rest) == 0 {
		return undecided
	}
	method := seen[:len(seen)-len(rest)]
	if len(method) == 0 || !bytes.ContainsAny(rest[:1], blank) {
		return other
	}
	p := classifyLine(rest)
	if p == undecided && bytes.EqualFold(method, []byte("CONNECT")) {
		return undecidedHeld
	}
	return p
}

// classifyRecord takes what may be a TLS record: a type, two bytes of version, two of length, and the content.
func classifyRecord(seen []byte) protocol {
	if len(seen) > 1 && seen[1] == 3 {
		return tlsHello
	}
	if len(seen) <= 5 {
		return undecidedHeld
	}
	// Some servers take any version in the first record, and pass over a warning before it.
	isHello := seen[0] == handshakeRecord && seen[5] == clientHelloMessage
	hasSizeOfAlert := seen[3] == 0 && seen[4] == 2
	if isHello || hasSizeOfAlert {
		return tlsHello
	}
	return other
}

// classifyLine takes what follows a word that could be a method.
func classifyLine(rest []byte) protocol {
	line, _, whole := bytes.Cut(rest, []byte("\n"))
	switch {
	case version.Match(line) || whole && absoluteURL.Match(line):
		return http1
	case whole:
		return other
	case bytes.Contains(line, []byte("://")):
		return undecidedHeld
	}
	return undecided
}
