package prompt

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"
	"unicode/utf8"

	"golang.org/x/term"
)

// ErrInterrupted means that the user pressed Ctrl-C.
var ErrInterrupted = errors.New("interrupted")

const (
	// While pasteMarksOn holds, a terminal that knows of it sends these around each paste.
	pasteMarksOn, pasteMarksOff = "\x1b[?2004h", "\x1b[?2004l"
	pasteStart, pasteEnd        = "\x1b[200~", "\x1b[201~"

	// quietTime is how long a terminal that marks no paste must be silent, for a paste to have ended.
	quietTime = 500 * time.Millisecond
)

// Hidden reads an answer from the terminal without showing it. It returns all of a paste, with its line
// breaks, so that no rest is left for the shell to run. An answer of over limit bytes is read, and refused.
func Hidden(ctx context.Context, question string, limit int) (string, error) {
	before, err := term.MakeRaw(0)
	if err != nil {
		return "", err
	}
	defer fmt.Fprintln(os.Stderr)
	defer func() { _ = term.Restore(0, before) }() // It may have hung up.
	if term.IsTerminal(2) && os.Getenv("TERM") != "dumb" {
		fmt.Fprint(os.Stderr, pasteMarksOn)
		defer fmt.Fprint(os.Stderr, pasteMarksOff)
	}
	fmt.Fprint(os.Stderr, question, " ")

	answer, buffer, lastInput := hiddenAnswer{limit: limit}, make([]byte, 4096), time.Now()
	for ctx.Err() == nil {
		if !waiting(interval) {
			if answer.isOver() && time.Since(lastInput) >= quietTime {
				return answer.result()
			}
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

// The keys that edit an answer.
const (
	ctrlC, ctrlD, ctrlH, ctrlU, ctrlW = 0x03, 0x04, 0x08, 0x15, 0x17
	escape, backspace                 = 0x1b, 0x7f
)

// A hiddenAnswer is what a terminal in raw mode has sent so far.
type hiddenAnswer struct {
	limit int
	text  []byte
	// mark is the start of what may be pasteStart or pasteEnd.
	mark []byte

	inPaste, hasEnded, isInterrupted, isTooLong bool
}

// isOver reports whether only the rest of an unmarked paste can follow. Ctrl-C also ends a paste whose end was lost.
func (a *hiddenAnswer) isOver() bool { return a.isInterrupted || a.hasEnded && !a.inPaste }

func (a *hiddenAnswer) result() (string, error) {
	switch {
	case a.isInterrupted:
		return "", ErrInterrupted
	case a.isTooLong:
		return "", fmt.Errorf("the input is over %d bytes, so nothing was stored\nhint: give the key alone", a.limit)
	}
	return string(a.text) + string(a.mark), nil
}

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
			a.inPaste, a.mark = string(a.mark) == pasteStart, nil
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
		a.text, a.isTooLong = nil, false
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
