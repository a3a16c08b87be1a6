// Package report prints Quoll's own messages. Any of them may quote a guest, so all are escaped.
package report

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/term"
)

// Escape makes text safe for one line of a terminal, by writing each unprintable character as Go would quote it.
func Escape(text string) string {
	var out strings.Builder
	for _, r := range strings.ToValidUTF8(text, "\uFFFD") {
		//guard:escaping true
		if strconv.IsPrint(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}

// Plain prints text on stderr as it is. The caller must have escaped it.
func Plain(text string) { fmt.Fprintln(os.Stderr, text) }

// Say prints a message on stderr. Every line after the first is a hint or is indented, so that quoted text cannot
// pass for a message of ours.
func Say(message string) { say(message, "\n") }

// Interject is Say for when a guest's program may have the terminal in raw mode.
func Interject(message string) {
	if !stderrIsTerminal() {
		Say(message)
		return
	}
	fmt.Fprint(os.Stderr, "\r\n")
	say(message, "\r\n")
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

func stderrIsTerminal() bool { return term.IsTerminal(syscall.Stderr) }
