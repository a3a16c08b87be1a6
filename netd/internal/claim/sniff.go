package claim

import (
	"bytes"
	"errors"
	"io"
	"regexp"

	"golang.org/x/net/http/httpguts"
)

type protocol int

const (
	// A client may send a few bytes and wait for an answer. So while the protocol is open, they are
	// sent ahead; unless it is withheld, because they may be the start of a name.
	open protocol = iota
	withheld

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

// sniff looks at the first bytes, and consumes them only from a first line that outgrows the buffer.
func (s stream) sniff() (protocol, error) {
	for long := false; ; {
		_, err := s.in.Peek(min(s.in.Buffered()+1, bufferSize))
		seen, _ := s.in.Peek(s.in.Buffered())
		p := classify(seen)
		if long {
			p = classifyLine(seen)
		}
		switch {
		case p == http1 && long || p == withheld && len(seen) == bufferSize:
			return p, &Refusal{"its request line is too long", true}
		case p != open && p != withheld:
			return p, nil
		case errors.Is(err, io.EOF) && p == withheld && bytes.Contains(seen, []byte("://")):
			return http1, nil
		case errors.Is(err, io.EOF):
			return other, nil
		case err != nil:
			return p, err
		case p == open:
			if err := s.out.sendAhead(seen); err != nil {
				return p, err
			}
		}
		if len(seen) == bufferSize {
			long = long || len(bytes.TrimLeft(seen, blank)) > 0
			_ = s.pass(bufferSize - uint64(len(" http/"))) // These have been sent already.
		}
	}
}

func classify(seen []byte) protocol {
	const alert, handshake = 21, 22
	switch {
	case len(seen) == 0:
		return open
	case seen[0] == alert || seen[0] == handshake:
		// Some servers take any version in the first record, and pass over a warning before it.
		if len(seen) > 1 && seen[1] == 3 || len(seen) > 5 && (seen[0] == handshake && seen[5] == 1 || seen[3] == 0 && seen[4] == 2) {
			return tlsHello
		} else if len(seen) <= 5 {
			return withheld
		}
		return other
	case bytes.HasPrefix(seen, []byte(preface[:len("PRI * HTTP/")])):
		return http2
	}
	seen = bytes.TrimLeft(seen, blank)
	rest := bytes.TrimLeftFunc(seen, httpguts.IsTokenRune)
	if len(rest) > 0 && (len(rest) == len(seen) || !bytes.ContainsAny(rest[:1], blank)) {
		return other
	}
	if p := classifyLine(rest); p != open || len(rest) == 0 || !bytes.EqualFold(seen[:len(seen)-len(rest)], []byte("CONNECT")) {
		return p
	}
	return withheld
}

// classifyLine takes what follows a word that could be a method.
func classifyLine(rest []byte) protocol {
	switch line, _, whole := bytes.Cut(rest, []byte("\n")); {
	case version.Match(line) || whole && absoluteURL.Match(line):
		return http1
	case whole:
		return other
	case bytes.Contains(line, []byte("://")):
		return withheld
	}
	return open
}
