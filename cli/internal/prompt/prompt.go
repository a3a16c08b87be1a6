// Package prompt asks the user on the terminal. A guest may have had that terminal, and can make one type
// by asking it for reports, so nothing counts that came before the question.
package prompt

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"quoll/cli/internal/report"
)

// Possible reports whether there is a user to see a question, and to answer it.
func Possible() bool { return term.IsTerminal(0) && term.IsTerminal(2) }

// interval is how soon Line sees that its context has ended.
const interval = 100 * time.Millisecond

// waiting uses select, since poll does not work on the terminals of macOS.
func waiting(patience time.Duration) bool {
	var stdin unix.FdSet
	stdin.Set(0)
	ready, _ := unix.Select(1, &stdin, nil, nil, new(unix.NsecToTimeval(int64(patience)))) // A signal is no input.
	return ready > 0
}

// discardTyped needs raw mode to reach a line that has not been ended.
func discardTyped() {
	before, err := term.MakeRaw(0)
	if err != nil {
		return
	}
	defer func() { _ = term.Restore(0, before) }() // It may have hung up.
	for buffer, n := make([]byte, 4096), 1; n > 0 && waiting(0); {
		n, _ = unix.Read(0, buffer)
	}
}

// Line returns the answer, trimmed and in lower case.
func Line(ctx context.Context, question string) (string, error) {
	discardTyped()
	fmt.Fprint(os.Stderr, report.Escape(question), " ")
	for ctx.Err() == nil {
		if waiting(interval) {
			line := make([]byte, 4096)
			n, err := os.Stdin.Read(line) // A terminal gives one line at a time.
			if err != nil {
				fmt.Fprintln(os.Stderr)
			}
			return strings.ToLower(strings.TrimSpace(string(line[:n]))), err
		}
	}
	fmt.Fprintln(os.Stderr)
	return "", context.Cause(ctx)
}

// Yes takes any other answer, and none, for no.
func Yes(ctx context.Context, question string) bool {
	answer, _ := Line(ctx, question+" [y/N]")
	return answer == "y" || answer == "yes"
}
