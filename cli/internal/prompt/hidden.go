package prompt

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"
	"unicode/utf8"

	"golang.org/x/term"

	"quoll/internal/hint"
)

// ErrInterrupted means that the user pressed Ctrl-C.
var ErrInterrupted = errors.New("interrupted")

const (
	// In bracketed paste mode, a terminal that has it sends pasteStart and pasteEnd around each paste.
	bracketedPasteOn  = "\x1b[?2004h"
	bracketedPasteOff = "\x1b[?2004l"
	pasteStart        = "\x1b[200~"
	pasteEnd          = "\x1b[201~"

	//guard:key-paste-in-bytes 1
	readSize = 4096

	// quietTime is how long a terminal that marks no paste must be silent, for a paste to have ended.
	quietTime = 500 * time.Millisecond
)

// Hidden reads an answer from the terminal without showing it. It returns all of a paste, with its line
// breaks, so that no rest is left for the shell to run. An answer of over limit bytes is read, and refused.
func Hidden(ctx context.Context, question string, limit int) (string, error) {
	restore, err := makeRaw()
	if err != nil {
		return "", err
	}
	defer fmt.Fprintln(os.Stderr)
	defer restore()
	if term.IsTerminal(syscall.Stderr) && os.Getenv("TERM") != "dumb" {
		fmt.Fprint(os.Stderr, bracketedPasteOn)
		defer fmt.Fprint(os.Stderr, bracketedPasteOff)
	}
	fmt.Fprint(os.Stderr, question, " ")

	answer := hiddenAnswer{limit: limit}
	buffer := make([]byte, readSize)
	lastInput := time.Now()
	for ctx.Err() == nil {
		if answer.isOver() && hasGoneQuiet(lastInput) {
			return answer.result()
		}
		if !waitForInput(pollInterval) {
			continue
		}
		n, err := os.Stdin.Read(buffer)
		if errors.Is(err, io.EOF) {
			return "", errors.New("the terminal has closed")
		}
		if err != nil {
			return "", err
		}
		answer.take(buffer[:n])
		lastInput = time.Now()
	}
	return "", context.Cause(ctx)
}

// hasGoneQuiet reports whether no more of a paste is on its way.
func hasGoneQuiet(lastInput time.Time) bool {
	//guard:key-paste true || $
	return time.Since(lastInput) >= quietTime && !waitForInput(0)
}

// These keys end or edit an answer.
const (
	ctrlC     = 0x03
	ctrlD     = 0x04
	ctrlH     = 0x08
	ctrlU     = 0x15
	ctrlW     = 0x17
	escape    = 0x1b
	backspace = 0x7f
)

// hiddenAnswer is what a terminal in raw mode has sent so far.
type hiddenAnswer struct {
	limit int
	text  []byte
	// mark is the start of what may be pasteStart or pasteEnd.
	mark []byte

	inPaste, hasEnded, isInterrupted, isTooLong bool
}

// isOver reports whether only the rest of an unmarked paste can follow. Ctrl-C also ends a paste whose end was lost.
func (a *hiddenAnswer) isOver() bool { return a.isInterrupted || (a.hasEnded && !a.inPaste) }

func (a *hiddenAnswer) result() (string, error) {
	switch {
	case a.isInterrupted:
		return "", ErrInterrupted
	case a.isTooLong:
		problem := fmt.Sprintf("the input is over %d bytes, so nothing was stored", a.limit)
		return "", hint.New(problem, "give the key alone")
	}
	return string(a.text) + string(a.mark), nil
}

// take adds input, which may end anywhere in a paste's mark.
func (a *hiddenAnswer) take(input []byte) {
	for _, b := range input {
		if len(a.mark) > 0 && !startsMark(append(a.mark, b)) {
			a.add(a.mark...)
			a.mark = nil
		}
		if len(a.mark) == 0 && b != escape {
			a.press(b)
			continue
		}
		a.mark = append(a.mark, b)
		if len(a.mark) == len(pasteStart) {
			a.inPaste = string(a.mark) == pasteStart
			a.mark = nil
		}
	}
}

func startsMark(text []byte) bool {
	return bytes.HasPrefix([]byte(pasteStart), text) || bytes.HasPrefix([]byte(pasteEnd), text)
}

func (a *hiddenAnswer) press(key byte) {
	switch {
	case key == ctrlC:
		a.isInterrupted = true
	case key == '\r' || key == '\n':
		// A paste may start with an empty line.
		a.hasEnded = a.hasEnded || !a.inPaste || len(bytes.TrimSpace(a.text)) > 0
		a.add('\n')
	case a.inPaste || a.hasEnded:
		a.add(key)
	case key == ctrlD:
		a.hasEnded = true
	case key == backspace || key == ctrlH:
		_, size := utf8.DecodeLastRune(a.text)
		a.text = a.text[:len(a.text)-size]
	case key == ctrlU || key == ctrlW:
		a.text = nil
		a.isTooLong = false
	default:
		a.add(key)
	}
}

func (a *hiddenAnswer) add(text ...byte) {
	if len(a.text)+len(text) > a.limit {
		a.isTooLong = true
		return
	}
	a.text = append(a.text, text...)
}
