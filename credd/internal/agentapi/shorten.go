package agentapi

import (
	"bytes"
	"strings"
	"unicode/utf8"
)

// maxToken is how much of a string is kept, as it was written, and the most that a number may have.
const maxToken = 256

// ellipsis stands for the rest of a string, so that its start is never taken for all of it.
const ellipsis = "…"

// A shortener rewrites a stream of JSON so that no token is long, since a decoder holds a whole token and
// one string may be an image. It cuts strings, and runs of space. What it drops it has found well formed,
// so its output is valid only if its input was.
type shortener struct {
	inString, afterSpace bool
	// length is of the token so far. It stops growing once isCut.
	length int
	isCut  bool
	// unit is an escape or a character that has begun.
	unit []byte
}

// shorten reports false for input that cannot be JSON.
func (s *shortener) shorten(out *bytes.Buffer, in []byte) bool {
	for len(in) > 0 {
		if s.isCut && len(s.unit) == 0 {
			in = in[plainLength(in):]
			if len(in) == 0 {
				break
			}
		}
		var ok bool
		if s.inString {
			ok = s.stringByte(out, in[0])
		} else {
			ok = s.otherByte(out, in[0])
		}
		if !ok {
			return false
		}
		in = in[1:]
	}
	return true
}

// plainLength counts the bytes at the start of text that stand for themselves in a string.
func plainLength(text []byte) int {
	for i, b := range text {
		if b < ' ' || b >= utf8.RuneSelf || b == '"' || b == '\\' {
			return i
		}
	}
	return len(text)
}

func (s *shortener) otherByte(out *bytes.Buffer, b byte) bool {
	wasSpace := s.afterSpace
	s.afterSpace = b == ' ' || b == '\t' || b == '\r' || b == '\n'
	if !wasSpace || !s.afterSpace {
		out.WriteByte(b)
	}
	s.inString = b == '"'
	s.length++
	if s.afterSpace || strings.IndexByte(`"{}[],:`, b) >= 0 {
		s.length = 0
	}
	return s.length <= maxToken
}

func (s *shortener) stringByte(out *bytes.Buffer, b byte) bool {
	if b == '"' && len(s.unit) == 0 {
		out.WriteByte(b)
		s.inString = false
		s.isCut = false
		s.length = 0
		return true
	}
	s.unit = append(s.unit, b)
	isValid, isWhole := readUnit(s.unit)
	if !isValid || !isWhole {
		return isValid
	}
	switch {
	case s.isCut:
	case s.length < maxToken:
		out.Write(s.unit)
		s.length += len(s.unit)
	default:
		out.WriteString(ellipsis)
		s.isCut = true
	}
	s.unit = s.unit[:0]
	return true
}

// readUnit checks the last byte of an escape or a character, whose earlier bytes have passed.
func readUnit(unit []byte) (isValid, isWhole bool) {
	last := unit[len(unit)-1]
	switch {
	case unit[0] != '\\' && !utf8.FullRune(unit):
		return true, false
	case unit[0] != '\\':
		return unit[0] >= ' ' && utf8.Valid(unit), true
	case len(unit) == 1:
		return true, false
	case len(unit) == 2:
		return strings.IndexByte(`"\/bfnrtu`, last) >= 0, last != 'u'
	}
	return strings.IndexByte("0123456789abcdefABCDEF", last) >= 0, len(unit) == len(`\u0000`)
}
