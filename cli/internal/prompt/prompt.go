// Package prompt asks the user on the terminal. A guest may have had that terminal, and can make one type by asking
// it for reports, so no input counts that came before the question.
package prompt

import (
	"context"
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"quoll/cli/internal/report"
)

const (
	// pollInterval is how soon a prompt sees that its context has ended.
	pollInterval = 100 * time.Millisecond

	// maxLine is the longest line that a terminal passes on.
	maxLine = 4096
)

// Possible reports whether there is a user to see a question, and to answer it.
func Possible() bool { return term.IsTerminal(syscall.Stdin) && term.IsTerminal(syscall.Stderr) }

// Line asks a question, and returns the answer, trimmed and in lower case.
func Line(ctx context.Context, question string) (string, error) {
	discardInput()
	fmt.Fprint(os.Stderr, report.Escape(question), " ")
	for ctx.Err() == nil {
		if !waitForInput(pollInterval) {
			continue
		}
		line := make([]byte, maxLine)
		n, err := os.Stdin.Read(line) // A terminal gives one line at a time.
		if err != nil {
			fmt.Fprintln(os.Stderr)
		}
		return strings.ToLower(strings.TrimSpace(string(line[:n]))), err
	}
	fmt.Fprintln(os.Stderr)
	return "", context.Cause(ctx)
}

// Yes asks a question, and reports whether the answer was yes.
func Yes(ctx context.Context, question string) bool {
	answer, _ := Line(ctx, question+" [y/N]") // No answer means no.
	return answer == "y" || answer == "yes"
}

// waitForInput reports whether stdin has input within a time. It uses select, since poll does not work on the
// terminals of macOS.
func waitForInput(timeout time.Duration) bool {
	var stdin unix.FdSet
	stdin.Set(syscall.Stdin)
	timeval := unix.NsecToTimeval(int64(timeout))
	ready, _ := unix.Select(syscall.Stdin+1, &stdin, nil, nil, &timeval) // A signal is no input.
	return ready > 0
}

// makeRaw puts the terminal in raw mode until restore is called.
func makeRaw() (restore func(), err error) {
	before, err := term.MakeRaw(syscall.Stdin)
	if err != nil {
		return nil, err
	}
	return func() {
		_ = term.Restore(syscall.Stdin, before) // It may have hung up.
	}, nil
}

// discardInput drops what has been typed so far. It takes raw mode to reach a line that has not been ended.
func discardInput() {
	restore, err := makeRaw()
	if err != nil {
		return
	}
	defer restore()
	buffer := make([]byte, maxLine)
	for waitForInput(0) {
		if n, err := unix.Read(syscall.Stdin, buffer); n == 0 || err != nil {
			return
		}
	}
}
