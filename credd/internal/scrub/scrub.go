// Package scrub overwrites keys in what an origin sends. Each becomes as many asterisks as it had
// bytes, so lengths stay true.
package scrub

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"net/http"
	"slices"
	"strings"
)

const (
	// minEncoded is the shortest encoding that is looked for. A shorter one would turn up by chance.
	minEncoded = 8

	// maxUnheld is how much of a key's start a stream may end with, and still be passed on at once.
	// Any stream may happen to end so, and then wait for an answer.
	maxUnheld = 3

	// The search samples gram bytes at a time, at most maxStride apart, in a table of 1<<gramBits.
	gram, maxStride, gramBits = 4, 29, 16
)

// A Scrubber knows the spellings of some keys. In each, any byte may also be percent-encoded.
type Scrubber struct {
	spellings [][]byte

	// Every spelling has a gram at each of its first stride offsets. stride is zero if one is too short for any.
	stride int
	grams  [1 << gramBits]bool
}

// New returns a scrubber for the keys as they are, in hex, and anywhere within base64.
func New(keys ...string) *Scrubber {
	var spellings []string
	for _, key := range keys {
		encoded := []string{hex.EncodeToString([]byte(key)), strings.ToUpper(hex.EncodeToString([]byte(key)))}
		for before := range 3 {
			padded := append(make([]byte, before), key...)
			for _, encoding := range []*base64.Encoding{base64.StdEncoding, base64.URLEncoding} {
				// Only the symbols that owe nothing to the key's neighbours.
				encoded = append(encoded, encoding.EncodeToString(padded)[(8*before+5)/6:8*len(padded)/6])
			}
		}
		spellings = append(append(spellings, slices.DeleteFunc(encoded, func(text string) bool { return len(text) < minEncoded })...),
			key, strings.ReplaceAll(key, " ", "+"), strings.ReplaceAll(key, "/", `\/`)) // As in a form, and in some JSON.
	}
	slices.Sort(spellings)
	s := &Scrubber{stride: maxStride}
	for _, spelling := range slices.Compact(spellings) {
		if spelling != "" {
			s.spellings, s.stride = append(s.spellings, []byte(spelling)), min(s.stride, max(len(spelling)-gram+1, 0))
		}
	}
	for _, spelling := range s.spellings {
		for offset := range s.stride {
			s.grams[hash(spelling[offset:])] = true
		}
	}
	return s
}

func hash(data []byte) uint32 {
	return binary.LittleEndian.Uint32(data) * 2654435761 >> (32 - gramBits)
}

// Text returns text, scrubbed.
func (s *Scrubber) Text(text string) string {
	data := []byte(text)
	s.search(data).overwrite(data)
	return string(data)
}

// Header scrubs the values, and drops a field whose name, which has lost its case, holds a key.
func (s *Scrubber) Header(header http.Header) {
	for name, values := range header {
		for i := range values {
			values[i] = s.Text(values[i])
		}
		if slices.ContainsFunc(s.spellings, func(spelling []byte) bool {
			return len(name) >= len(spelling) && bytes.Contains(bytes.ToLower([]byte(name)), bytes.ToLower(spelling))
		}) || s.Text(name) != name {
			delete(header, name)
		}
	}
}

// findings are offsets into the data that was searched.
type findings struct {
	spans [][2]int

	// open is the first place where a spelling starts and the data ends before it does, and hold the
	// first where too much of one has come to pass it on. Each is the data's length if there is none.
	open, hold int
}

// overwrite comes after the search, since one key may hold or overlap another.
func (f findings) overwrite(data []byte) {
	for _, span := range f.spans {
		for i := span[0]; i < span[1]; i++ {
			data[i] = '*'
		}
	}
}

// search tries only the places where a spelling could start. Its first `reach` bytes either hold a
// sampled gram of its own, or hold an escape, or run past the end.
func (s *Scrubber) search(data []byte) findings {
	f := findings{open: len(data), hold: len(data)}
	if len(s.spellings) == 0 {
		return f
	} else if s.stride == 0 {
		s.try(&f, data, 0, len(data))
		return f
	}
	reach := s.stride + gram - 1
	for at := 0; at+gram <= len(data); at += s.stride {
		if s.grams[hash(data[at:])] {
			s.try(&f, data, at-s.stride+1, at+1)
		}
	}
	for at, tried := 0, 0; ; at++ {
		next := bytes.IndexByte(data[at:], '%')
		if next < 0 {
			break
		}
		if at += next; len(data) >= at+3 && isHex(data[at+1]) && isHex(data[at+2]) {
			s.try(&f, data, max(tried, at-reach+1), at+1)
			tried = at + 1
		}
	}
	s.try(&f, data, len(data)-reach-2, len(data)) // An escape may be cut short too.
	return f
}

func (s *Scrubber) try(f *findings, data []byte, from, to int) {
	for start := max(from, 0); start < to; start++ {
		for _, spelling := range s.spellings {
			if data[start] != spelling[0] && data[start] != '%' {
				continue
			}
			end, begun := match(spelling, data[start:])
			if end > 0 {
				f.spans = append(f.spans, [2]int{start, start + end})
			}
			if begun > 0 {
				f.open = min(f.open, start)
			}
			if begun > min(maxUnheld, len(spelling)/4) {
				f.hold = min(f.hold, start)
			}
		}
	}
}

// match returns where in data the spelling ends, if data starts with all of it. If data could be
// its start, begun is how many of its bytes have begun to come. Otherwise each is zero.
func match(spelling, data []byte) (end, begun int) {
	at := 0
	for i, want := range spelling {
		switch rest := data[at:]; {
		case len(rest) == 0:
			return end, max(begun, i)
		case rest[0] == '%' && escapes(rest[1:min(3, len(rest))], want):
			if want == '%' { // "%25" may be the key's own three bytes.
				if otherEnd, otherBegun := match(spelling[i+1:], rest[1:]); otherEnd > 0 || i+1 == len(spelling) {
					end = max(end, at+1+otherEnd)
				} else if otherBegun > 0 {
					begun = max(begun, i+1+otherBegun)
				}
			}
			if at += 3; at > len(data) {
				return end, max(begun, i+1)
			}
		case rest[0] == want:
			at++
		default:
			return end, begun
		}
	}
	return max(end, at), begun
}

func isHex(b byte) bool { return '0' <= b && b <= '9' || 'a' <= b|0x20 && b|0x20 <= 'f' }

// escapes reports whether digits, of which there may be fewer than two yet, are those of b.
func escapes(digits []byte, b byte) bool {
	for i, digit := range digits {
		if !isHex(digit) || digit|0x20 != "0123456789abcdef"[b>>(4-4*i)&15] {
			return false
		}
	}
	return true
}
