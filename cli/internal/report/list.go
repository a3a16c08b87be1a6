package report

import (
	"fmt"
	"strings"
)

// MaxNames is how many names a message lists on one line.
const MaxNames = 12

// MaxLines is how many items a message lists if each has a line of its own.
const MaxLines = 20

// Count returns a number with its noun, such as "1 file" or "2 files".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// Names joins the first MaxNames names with commas, and counts the rest. It does not escape them.
func Names(names []string) string {
	if len(names) > MaxNames {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:MaxNames], ", "), len(names)-MaxNames)
	}
	return strings.Join(names, ", ")
}

// Lines joins the first MaxLines lines, and counts the rest on one more. It does not escape them.
func Lines(lines []string) string {
	if len(lines) > MaxLines {
		return fmt.Sprintf("%s\nand %d more", strings.Join(lines[:MaxLines], "\n"), len(lines)-MaxLines)
	}
	return strings.Join(lines, "\n")
}
