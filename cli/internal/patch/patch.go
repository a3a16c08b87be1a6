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
		sections, text = append(sections, text[:end]), text[end:]
	}
	return sections
}

var renameLines = regexp.MustCompile(`(?m)^rename from .*\nrename to .*$`)

// Renamed gives a rename's patch other paths, which git does not put a prefix on.
func Renamed(section, from, to string) string {
	return renameLines.ReplaceAllLiteralString(section, "rename from "+from+"\nrename to "+to)
}

// Visible escapes what could hide text on a terminal.
func Visible(text string) string {
	var out strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		switch {
		case r == utf8.RuneError && size == 1:
			fmt.Fprintf(&out, `\x%02x`, text[0])
		case r != '\n' && r != '\t' && !strings.HasPrefix(text, "\r\n") && unicode.In(r, unicode.Cc, unicode.Bidi_Control):
			out.WriteString(report.Escape(text[:size]))
		default:
			out.WriteString(text[:size])
		}
		text = text[size:]
	}
	return out.String()
}

// Git's own colours.
const bold, red, green, cyan, plain = "\x1b[1m", "\x1b[31m", "\x1b[32m", "\x1b[36m", "\x1b[m"

// Colour colours a patch that Visible has escaped.
func Colour(text string) string {
	var out strings.Builder
	inHunk := false
	for line := range strings.Lines(text) {
		colour := ""
		switch {
		case strings.HasPrefix(line, fileHeader):
			colour, inHunk = bold, false
		case strings.HasPrefix(line, "@@"):
			colour, inHunk = cyan, true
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
