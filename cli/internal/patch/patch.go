// Package patch shows git patches and their counts to the user. Every byte of one may be a guest's choice.
package patch

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"quoll/cli/internal/report"
)

const fileHeader = "diff --git "

// Split returns the part of a patch for each file. No line of a file's contents starts as a header does.
func Split(text string) (sections []string) {
	for text != "" {
		end := strings.Index(text, "\n"+fileHeader) + 1
		if end == 0 {
			end = len(text)
		}
		sections = append(sections, text[:end])
		text = text[end:]
	}
	return sections
}

var renameLines = regexp.MustCompile(`(?m)^rename from .*\nrename to .*$`)

// Renamed returns a rename's patch with other paths in its "rename from" and "rename to" lines.
func Renamed(section, from, to string) string {
	return renameLines.ReplaceAllLiteralString(section, "rename from "+from+"\nrename to "+to)
}

// Visible escapes what could hide text on a terminal.
func Visible(text string) string {
	var out strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		isLayout := r == '\n' || r == '\t' || strings.HasPrefix(text, "\r\n")
		switch {
		case r == utf8.RuneError && size == 1:
			fmt.Fprintf(&out, `\x%02x`, text[0])
		case !isLayout && unicode.In(r, unicode.Cc, unicode.Bidi_Control):
			out.WriteString(report.Escape(text[:size]))
		default:
			out.WriteString(text[:size])
		}
		text = text[size:]
	}
	return out.String()
}

// These are git's own colours.
const (
	bold  = "\x1b[1m"
	red   = "\x1b[31m"
	green = "\x1b[32m"
	cyan  = "\x1b[36m"
	plain = "\x1b[m"
)

// Colour colours a patch that Visible has escaped.
func Colour(text string) string {
	var out strings.Builder
	inHunk := false
	for line := range strings.Lines(text) {
		colour := ""
		switch {
		case strings.HasPrefix(line, fileHeader):
			colour = bold
			inHunk = false
		case strings.HasPrefix(line, "@@"):
			colour = cyan
			inHunk = true
		case !inHunk:
			colour = bold
		case line[0] == '+':
			colour = green
		case line[0] == '-':
			colour = red
		}
		if colour != "" {
			line = colour + strings.TrimRight(line, "\r\n") + plain + "\n"
		}
		out.WriteString(line)
	}
	return out.String()
}
