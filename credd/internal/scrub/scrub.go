// Package scrub overwrites keys in what an origin sends, as they are or encoded. Each becomes as many asterisks as it
// had bytes, so lengths stay true.
//
// The guest may choose what an origin echoes, and so offer guesses. Nothing here may therefore depend
// on a partial match: not what is masked, not what is held back, and not how long a search takes.
package scrub

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"net/http"
	"slices"
	"strings"
)

const (
	// minEncoded is the shortest encoding that is looked for. A shorter one would turn up by chance.
	minEncoded = 8

	// maxGrowth is how many bytes each of a key's may become, once it is encoded, escaped and wrapped.
	maxGrowth = 12

	// echoSizeStep makes MaxEchoSize the same for all keys of an ordinary length.
	echoSizeStep = 4 << 10
)

// A spelling is one way to write a key, before any escaping or wrapping.
type spelling struct {
	text, key string

	// In base64, the symbol before or after the text may hold some bits of the key too. These are the symbols that it
	// can then be.
	before, after string
}

// inBase64 spells a key that starts `offset` bytes into a group of three.
func inBase64(key string, offset int, encoding *base64.Encoding) spelling {
	// The text is the symbols that owe nothing to the key's neighbours.
	size := offset + len(key)
	start, end := (8*offset+5)/6, 8*size/6 // A byte has 8 bits, and a symbol 6.
	s := spelling{key: key}
	for neighbour := range 256 {
		around := []byte{byte(neighbour)}
		encoded := encoding.EncodeToString(slices.Concat(bytes.Repeat(around, offset), []byte(key), around))
		s.text = encoded[start:end]
		if offset > 0 {
			s.before += encoded[start-1 : start]
		}
		if size%3 > 0 {
			s.after += encoded[end : end+1]
		}
	}
	return s
}

func spellingsOf(key string) []spelling {
	digits := hex.EncodeToString([]byte(key))
	encoded := []spelling{{text: digits, key: key}, {text: strings.ToUpper(digits), key: key}}
	for offset := range 3 {
		encoded = append(encoded, inBase64(key, offset, base64.StdEncoding))
		encoded = append(encoded, inBase64(key, offset, base64.URLEncoding))
	}
	encoded = slices.DeleteFunc(encoded, func(s spelling) bool { return len(s.text) < minEncoded })
	inForm := strings.ReplaceAll(key, " ", "+")
	return append(encoded, spelling{text: key, key: key}, spelling{text: inForm, key: key})
}

// A Scrubber knows some keys, and never changes.
type Scrubber struct {
	*searcher
	maxEchoSize int

	// lowerCase is for the names of header fields, which have lost their case.
	lowerCase *searcher
}

// New returns a scrubber for the keys as they are, in hex, and anywhere within base64.
// Each of those may also be escaped, as in a URL, JSON or HTML, and wrapped over lines.
func New(keys ...string) *Scrubber {
	var spellings, lowered []spelling
	longest := 0
	for _, key := range keys {
		if key != "" {
			spellings = append(spellings, spellingsOf(key)...)
			longest = max(longest, len(key))
		}
	}
	for _, s := range spellings {
		lowered = append(lowered, spelling{text: strings.ToLower(s.text), key: s.key})
	}
	steps := (longest*maxGrowth + echoSizeStep - 1) / echoSizeStep
	return &Scrubber{
		searcher: newSearcher(spellings), lowerCase: newSearcher(lowered), maxEchoSize: steps * echoSizeStep,
	}
}

// MaxEchoSize is the most bytes that one echo of a key can span. It is zero if there is no key.
func (s *Scrubber) MaxEchoSize() int { return s.maxEchoSize }

// A Masker scrubs one reply.
type Masker struct {
	// Current returns the scrubber, which changes if a key is set while a stream lasts.
	Current func() *Scrubber

	// Found is called before a masked key is passed on, perhaps many times for the same one.
	Found func(key string)
}

// mask overwrites what the spans cover of data[from:until]. It comes after the search, since one key may overlap
// another.
func (m Masker) mask(data []byte, spans []span, from, until int) {
	for _, s := range spans {
		start, end := max(s.start, from), min(s.end, until)
		if start < end {
			m.Found(s.key)
		}
		for i := start; i < end; i++ {
			if data[i] != '\r' && data[i] != '\n' {
				data[i] = '*'
			}
		}
	}
}

// Text returns text, scrubbed.
func (m Masker) Text(text string) string {
	data := []byte(text)
	m.mask(data, m.Current().search(data), 0, len(data))
	return string(data)
}

// Header scrubs the values, and drops a field whose name holds a key.
func (m Masker) Header(header http.Header) {
	for name, values := range header {
		for i := range values {
			values[i] = m.Text(values[i])
		}
		for _, found := range m.Current().lowerCase.search([]byte(strings.ToLower(name))) {
			m.Found(found.key)
			delete(header, name)
		}
	}
}
