package scrub

import (
	"crypto/subtle"
	"math/rand/v2"
	"slices"
	"strings"
)

// filterBits sizes the table that tells a searcher which hashes are worth a closer look.
const filterBits = 14

// A searcher finds spellings by a rolling hash of their whole length, with a secret multiplier.
// So text that is nearly a key takes the same steps as any other of its shape.
type searcher struct {
	*alphabet
	multiplier uint64
	groups     []*group // from the shortest up
	filter     [1 << filterBits]bool
}

// A group has the spellings of one length.
type group struct {
	length int
	weight uint64 // of the byte that leaves the window
	byHash map[uint64][]spelling
}

// A span is where a key was found.
type span struct {
	start, end int
	key        string
}

func newSearcher(spellings []spelling) *searcher {
	s := &searcher{alphabet: newAlphabet(spellings), multiplier: rand.Uint64() | 1}
	for _, sp := range spellings {
		g := s.groupFor(len(sp.text))
		hash := s.hash([]byte(sp.text))
		if !slices.Contains(g.byHash[hash], sp) {
			g.byHash[hash] = append(g.byHash[hash], sp)
		}
		s.filter[hash>>(64-filterBits)] = true
	}
	return s
}

func (s *searcher) groupFor(length int) *group {
	compare := func(g *group, length int) int { return g.length - length }
	i, exists := slices.BinarySearchFunc(s.groups, length, compare)
	if !exists {
		g := &group{length: length, weight: 1, byHash: map[uint64][]spelling{}}
		for range length {
			g.weight *= s.multiplier
		}
		s.groups = slices.Insert(s.groups, i, g)
	}
	return s.groups[i]
}

func (s *searcher) hash(data []byte) (hash uint64) {
	for _, b := range data {
		hash = (hash + uint64(b)) * s.multiplier
	}
	return hash
}

// search returns every echo of a key that lies wholly in data.
func (s *searcher) search(data []byte) (spans []span) {
	if len(s.groups) == 0 {
		return nil
	}
	for start, end := range s.runs(data, space, s.groups[0].length) {
		spans = append(spans, shifted(s.searchEscaped(data[start:end], maxNesting), start)...)
	}
	return spans
}

func shifted(spans []span, by int) []span {
	for i := range spans {
		spans[i].start += by
		spans[i].end += by
	}
	return spans
}

// searchPlain finds the spellings of at least `shortest` bytes, just as they are.
func (s *searcher) searchPlain(data []byte, shortest int) (spans []span) {
	for start, end := range s.runs(data, letter, max(shortest, s.groups[0].length)) {
		for _, g := range s.groups {
			if shortest <= g.length && g.length <= end-start {
				spans = append(spans, shifted(s.searchWord(data[start:end], g), start)...)
			}
		}
	}
	return spans
}

func (s *searcher) searchWord(word []byte, g *group) (spans []span) {
	hash := s.hash(word[:g.length])
	for start := 0; ; start++ {
		if s.filter[hash>>(64-filterBits)] {
			for _, sp := range g.byHash[hash] {
				if found, ok := sp.matchAt(word, start); ok {
					spans = append(spans, found)
				}
			}
		}
		end := start + g.length
		if end == len(word) {
			return spans
		}
		hash = (hash + (uint64(word[end]) - uint64(word[start])*g.weight)) * s.multiplier
	}
}

func (s spelling) matchAt(word []byte, start int) (span, bool) {
	found := span{start: start, end: start + len(s.text), key: s.key}
	matches := subtle.ConstantTimeCompare(word[found.start:found.end], []byte(s.text)) == 1
	if s.before != "" && found.start > 0 {
		found.start--
		matches = matches && strings.IndexByte(s.before, word[found.start]) >= 0
	}
	if s.after != "" && found.end < len(word) {
		matches = matches && strings.IndexByte(s.after, word[found.end]) >= 0
		found.end++
	}
	return found, matches
}
