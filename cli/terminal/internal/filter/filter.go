// Package filter passes what draws on a terminal, and drops what would act on the host or read from it.
//
// It distrusts the guest, and does not rely on a terminal to parse as it does: the output is only valid UTF-8 text,
// a few control characters, and whole sequences that match the allow-list of sequences.go.
package filter

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/charmbracelet/x/ansi/parser"

	"quoll/internal/ipc/terminalwire"
	"quoll/schemas/terminal"
)

const (
	escape = 0x1b

	// drawingControls are BEL, BS, HT, LF, VT, FF, CR, SO and SI. Among the others, ENQ has the terminal send its
	// answerback, and CAN is a part of what starts a ZMODEM transfer.
	drawingControls = "\a\b\t\n\v\f\r\x0e\x0f"
)

// Filter holds the state of one stream. The zero value is ready.
type Filter struct {
	// Queries lets through the questions that programs ask in order to draw, such as where the cursor is.
	Queries bool

	state     parser.State
	character []byte // the start of a UTF-8 character
	sequence  []byte // the sequence so far, from its ESC
	tooLong   bool
	out       terminal.Filtered
}

// Pass returns what may be written for the next piece of the stream. It holds back what is not yet whole.
func (f *Filter) Pass(data []byte) terminal.Filtered {
	f.out = terminal.Filtered{Drawn: make([]byte, 0, len(data))}
	for _, b := range data {
		f.advance(b)
	}
	return f.out
}

func (f *Filter) advance(b byte) {
	if len(f.character) > 0 && utf8.RuneStart(b) {
		f.endCharacter()
	}
	// The parser's table takes some of these bytes for 8-bit controls, which a UTF-8 terminal does not.
	if b >= utf8.RuneSelf {
		f.advanceNonASCII(b)
		return
	}
	next, action := parser.Table.Transition(f.state, b)
	switch {
	case action == parser.PrintAction:
		f.out.Drawn = append(f.out.Drawn, b)
	case action == parser.ExecuteAction:
		if strings.IndexByte(drawingControls, b) >= 0 {
			f.out.Drawn = append(f.out.Drawn, b)
		}
	case b == escape:
		if action == parser.DispatchAction {
			f.endSequence("\x1b\\") // The guest's own backslash follows, and is dropped as a sequence by itself.
		}
		f.sequence = append(f.sequence[:0], escape)
		f.tooLong = false
		next = parser.EscapeState
	case action == parser.DispatchAction:
		f.endSequence(string(rune(b)))
	case !unicode.IsControl(rune(b)):
		f.collect(b)
	}
	f.state = next
}

func (f *Filter) advanceNonASCII(b byte) {
	switch f.state {
	case parser.OscStringState, parser.DcsStringState,
		parser.ApcStringState, parser.PmStringState, parser.SosStringState:
		f.collect(b)
	default:
		f.state = parser.GroundState
		f.character = append(f.character, b)
		if utf8.FullRune(f.character) {
			f.endCharacter()
		}
	}
}

// endCharacter writes the character. It writes U+FFFD for one that is cut short or invalid,
// and nothing for a C1 control.
func (f *Filter) endCharacter() {
	r, _ := utf8.DecodeRune(f.character)
	if !unicode.IsControl(r) {
		f.out.Drawn = utf8.AppendRune(f.out.Drawn, r)
	}
	f.character = f.character[:0]
}

func (f *Filter) collect(b byte) {
	if len(f.sequence) >= terminalwire.MaxSequence {
		f.tooLong = true
		return
	}
	f.sequence = append(f.sequence, b)
}

func (f *Filter) endSequence(end string) {
	if f.tooLong {
		return
	}
	sequence := withKnownModes(string(f.sequence) + end)
	switch classify(sequence) {
	case draws:
		f.out.Drawn = append(f.out.Drawn, sequence...)
	case asks:
		if f.Queries {
			f.out.Drawn = append(f.out.Drawn, sequence...)
		}
	case writesClipboard:
		f.out.Clipboard = []byte(sequence)
	case dropped:
	}
}
