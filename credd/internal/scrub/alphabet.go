package scrub

import (
	"bytes"
	"iter"
	"slices"
	"strings"
)

// A class says what part a byte can have in the echo of a key.
type class uint8

const (
	separator class = iota // none
	space                  // between the lines of a wrapped one
	escape                 // in an escape, such as %2B
	letter                 // in a spelling
)

const (
	base64Symbols = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/-_"

	// tokenLetters are all that API keys and tokens are made of.
	tokenLetters = base64Symbols + ".~=:"

	// minWrapped is the shortest word that a stream takes for one line of wrapped text, and so holds back until the
	// next.
	minWrapped = 32
)

// An alphabet gives each byte its class. There is one for tokens and one for any text, so all that it
// tells of the keys is whether they are tokens.
type alphabet [256]class

func newAlphabet(spellings []spelling) *alphabet {
	var a alphabet
	a.set(" \t\r\n", space)
	a.set(`%\&#;`, escape)
	a.set(tokenLetters, letter)
	isNoToken := func(s spelling) bool { return strings.Trim(s.text, tokenLetters) != "" }
	if !slices.ContainsFunc(spellings, isNoToken) {
		return &a
	}
	for b := int(' '); b < len(a); b++ {
		a[b] = letter
	}
	a['\t'] = letter
	for _, s := range spellings {
		a.set(s.text, letter) // A control character, which only Basic authentication can carry.
	}
	return &a
}

func (a *alphabet) set(members string, c class) {
	for i := range len(members) {
		a[members[i]] = c
	}
}

// runs yields the start and end of each stretch that has at least `shortest` bytes, all of class `least` or above.
// It looks at few of the other bytes, which is what makes most data quick to search.
func (a *alphabet) runs(data []byte, least class, shortest int) iter.Seq2[int, int] {
	return func(yield func(int, int) bool) {
		for start := 0; start+shortest <= len(data); {
			end := start + shortest
			at := end
			for at > start && a[data[at-1]] >= least {
				at--
			}
			if at > start {
				start = at
				continue
			}
			for end < len(data) && a[data[end]] >= least {
				end++
			}
			if !yield(start, end) {
				return
			}
			start = end + 1
		}
	}
}

// lastSeparator returns the offset after it, or zero. No echo of a key goes across it.
func (a *alphabet) lastSeparator(data []byte) int {
	at := len(data)
	for at > 0 && a[data[at-1]] != separator {
		at--
	}
	return at
}

// lastBreak is lastSeparator for a stream that must flow. It also stops at an empty line, which ends
// an event, and at a space or a line's end unless what comes before it looks wrapped.
func (a *alphabet) lastBreak(data []byte) int {
	at := len(data)
	for at > 0 && a[data[at-1]] != separator {
		gap := at
		for gap > 0 && a[data[gap-1]] == space {
			gap--
		}
		if gap == at {
			at--
			continue
		}
		if bytes.Count(data[gap:at], []byte("\n")) > 1 || !looksWrapped(data[:gap]) {
			break
		}
		at = gap
	}
	return at
}

func looksWrapped(line []byte) bool {
	return len(line) >= minWrapped && len(bytes.Trim(line[len(line)-minWrapped:], base64Symbols+`%\&#;`)) == 0
}
