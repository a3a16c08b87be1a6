// Package report prints Quoll's own messages. Any of them may quote a guest, so all are escaped.
package report

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/term"
)

// Escape makes text safe for one line of a terminal.
func Escape(text string) string {
	var out strings.Builder
	for _, r := range strings.ToValidUTF8(text, "\uFFFD") {
		if strconv.IsPrint(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}

// Count words a number of things.
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// Plain prints lines on stderr that have been escaped already.
func Plain(text string) { fmt.Fprintln(os.Stderr, text) }

// Say prints a message on stderr. Its further lines are hints, or are indented, so that quoted
// text cannot pass for a message of ours.
func Say(message string) { say(message, "\n") }

// Interject is Say for when a guest's program may have the terminal in raw mode.
func Interject(message string) {
	if term.IsTerminal(2) {
		fmt.Fprint(os.Stderr, "\r\n")
		say(message, "\r\n")
		return
	}
	Say(message)
}

func say(message, newline string) {
	for i, line := range strings.Split(message, "\n") {
		if i == 0 {
			line = "quoll: " + line
		} else if !strings.HasPrefix(line, "hint: ") && !strings.HasPrefix(line, "  ") {
			line = "  " + line
		}
		fmt.Fprint(os.Stderr, Escape(line)+newline)
	}
}
