package review

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/rogpeppe/go-internal/diff"
)

// hunks returns a unified diff without its header.
func hunks(before, after []byte) string {
	_, text, _ := bytes.Cut(diff.Diff("a", before, "b", after), []byte("+++ b\n"))
	return string(text)
}

// An edit replaces the base's lines from start up to end.
type edit struct {
	start, end int
	lines      []string
}

func (e edit) equals(other edit) bool {
	return e.start == other.start && e.end == other.end && slices.Equal(e.lines, other.lines)
}

// editsOf returns the runs of changed lines, in order.
func editsOf(base, changed []byte) (edits []edit) {
	lines := slices.Collect(strings.Lines(string(changed)))
	// These count the lines passed on each side.
	inBase, inChanged := 0, 0
	for line := range strings.Lines(hunks(base, changed)) {
		switch line[0] {
		case '@':
			var start, count int
			_, _ = fmt.Sscanf(line, "@@ -%d,%d", &start, &count) // The library always writes both.
			if count > 0 {
				start--
			}
			inChanged += start - inBase
			inBase = start
		case ' ':
			inBase++
			inChanged++
		case '-', '+':
			if len(edits) == 0 || edits[len(edits)-1].end != inBase {
				edits = append(edits, edit{start: inBase, end: inBase})
			}
			last := &edits[len(edits)-1]
			if line[0] == '-' {
				inBase++
				last.end = inBase
			} else {
				last.lines = append(last.lines, lines[inChanged])
				inChanged++
			}
		}
	}
	return edits
}

// mergeText merges three ways. As in git, two changes conflict if they overlap or touch, unless they are the same.
func mergeText(base, ours, theirs []byte) (merged []byte, clean bool) {
	edits := slices.Concat(editsOf(base, ours), editsOf(base, theirs))
	slices.SortStableFunc(edits, func(a, b edit) int { return a.start - b.start })
	edits = slices.CompactFunc(edits, edit.equals)
	lines := slices.Collect(strings.Lines(string(base)))
	var result []string
	done := 0
	for i, e := range edits {
		if i > 0 && e.start <= done {
			return nil, false
		}
		result = append(result, lines[done:e.start]...)
		result = append(result, e.lines...)
		done = e.end
	}
	result = append(result, lines[done:]...)
	return []byte(strings.Join(result, "")), true
}
