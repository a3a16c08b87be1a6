package scrub

import (
	"bytes"
	"encoding/hex"
	"html"
	"strconv"
	"strings"
)

const (
	// maxNesting is how many times a key may have been escaped, as in a URL inside JSON.
	maxNesting = 2

	// minUnwrapped is the shortest spelling that is looked for across spaces. A shorter one could be two words.
	//
	//guard:wrapped-encodings 1600
	minUnwrapped = 16

	// maxEntity is the length of the longest character reference that stands for ASCII.
	maxEntity = len("&DiacriticalGrave;")
)

// A scheme is one way to escape bytes. Each is undone by itself, or a stray % would hide a key that is escaped for
// JSON.
type scheme struct {
	leads string // the bytes with which an escape can start

	// unescape takes text that starts with one of the leads. It returns what that stands for and how many bytes it
	// took, or zero.
	unescape func(text []byte) (plain string, size int)
}

var (
	schemes  = []scheme{{"%", unescapePercent}, {`\`, unescapeBackslash}, {"&", unescapeEntity}}
	wrapping = scheme{" \t\r\n", func([]byte) (string, int) { return "", 1 }}
)

func unescapePercent(text []byte) (string, int) {
	var b [1]byte
	if len(text) < 3 {
		return "", 0
	}
	if _, err := hex.Decode(b[:], text[1:3]); err != nil {
		return "", 0
	}
	return string(b[:]), 3
}

func unescapeBackslash(text []byte) (string, int) {
	if len(text) > 1 && strings.IndexByte(`/"'`, text[1]) >= 0 {
		return string(text[1:2]), 2
	}
	head := string(text[:min(len(text), len(`\U00000000`))])
	r, multibyte, rest, err := strconv.UnquoteChar(head, 0)
	switch {
	case err != nil:
		return "", 0
	case multibyte:
		return string(r), len(head) - len(rest)
	default:
		return string([]byte{byte(r)}), len(head) - len(rest)
	}
}

func unescapeEntity(text []byte) (string, int) {
	size := bytes.IndexByte(text[:min(len(text), maxEntity)], ';') + 1
	if size == 0 || bytes.IndexByte(text[1:size], '&') >= 0 {
		return "", 0
	}
	return html.UnescapeString(string(text[:size])), size
}

// undo returns text without its escapes. If sources is not nil, it gets for each of those bytes the span of text that
// it came from.
func (s scheme) undo(text []byte, sources *[]span) []byte {
	plain := make([]byte, 0, len(text))
	var leads [256]bool
	for i := range len(s.leads) {
		leads[s.leads[i]] = true
	}
	for at := 0; at < len(text); {
		size, before := 0, len(plain)
		if leads[text[at]] {
			var unescaped string
			unescaped, size = s.unescape(text[at:])
			plain = append(plain, unescaped...)
		}
		if size == 0 {
			plain = append(plain, text[at])
			size = 1
		}
		for i := before; sources != nil && i < len(plain); i++ {
			*sources = append(*sources, span{start: at, end: at + size})
		}
		at += size
	}
	return plain
}

// searchUnder searches what text stands for, and returns spans of text itself.
func (s scheme) searchUnder(text []byte, search func(plain []byte) []span) []span {
	if !bytes.ContainsAny(text, s.leads) {
		return nil
	}
	plain := s.undo(text, nil)
	if len(plain) == len(text) {
		return nil
	}
	spans := search(plain)
	if len(spans) == 0 {
		return nil
	}
	sources := make([]span, 0, len(plain))
	s.undo(text, &sources)
	for i, found := range spans {
		spans[i].start = sources[found.start].start
		spans[i].end = sources[found.end-1].end
	}
	return spans
}

// searchEscaped finds the spellings as they are, wrapped over lines, and under so many layers of escapes.
func (s *searcher) searchEscaped(text []byte, nesting int) []span {
	spans := s.searchPlain(text, 1)
	searchUnwrapped := func(plain []byte) []span { return s.searchPlain(plain, minUnwrapped) }
	spans = append(spans, wrapping.searchUnder(text, searchUnwrapped)...)
	if nesting == 0 {
		return spans
	}
	deeper := func(plain []byte) []span { return s.searchEscaped(plain, nesting-1) }
	for _, scheme := range schemes {
		spans = append(spans, scheme.searchUnder(text, deeper)...)
		// The text may begin in the middle of an escaped backslash, and all that follow would be paired wrongly.
		if scheme.leads == `\` && bytes.HasPrefix(text, []byte(`\`)) {
			spans = append(spans, shifted(scheme.searchUnder(text[1:], deeper), 1)...)
		}
	}
	return spans
}
