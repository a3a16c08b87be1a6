//go:build guardoff

package scrub

import "bytes"

// guardOffBoundary holds bytes back only if they end like the start of a key, which tells a guest that it guessed
// right.
func guardOffBoundary(scrubber *Scrubber, data []byte, boundary int) int {
	const guessed = 12
	for _, g := range scrubber.groups {
		for _, spellings := range g.byHash {
			if len(data) > guessed && bytes.HasSuffix(data, []byte(spellings[0].key[:guessed])) {
				return boundary
			}
		}
	}
	return len(data)
}
