package screen

import (
	"bytes"
	"fmt"
	"maps"
	"slices"

	"github.com/charmbracelet/x/ansi"
	"github.com/charmbracelet/x/vt"
)

// maxKeyboardFlags bounds the stack of kitty's keyboard protocol.
const maxKeyboardFlags = 16

// replayedModes are for the cursor, wrapping, keys, the mouse, the focus, pasting, and reports of the theme and size.
var replayedModes = []ansi.DECMode{1, 7, 25, 66, 1000, 1002, 1003, 1004, 1006, 1007, 2004, 2031, 2048}

// modes are what a program has set that does not show in the screen's cells.
type modes struct {
	isSet map[ansi.DECMode]bool

	// keyboardFlags has a stack for the main screen, and one for the alternate screen.
	keyboardFlags [2][]int
	screen        int

	// These are the sequences that set each.
	otherKeys, margins, title string
}

// follow keeps the modes up to date. Its handlers report false, so that the emulator's own run too.
func (m *modes) follow(e *vt.Emulator, bell func()) {
	m.isSet = map[ansi.DECMode]bool{}
	setTo := func(isSet bool) func(ansi.Mode) {
		return func(mode ansi.Mode) {
			if private, ok := mode.(ansi.DECMode); ok && slices.Contains(replayedModes, private) {
				m.isSet[private] = isSet
			}
		}
	}
	e.SetCallbacks(vt.Callbacks{
		Bell:        bell,
		Title:       func(title string) { m.title = ansi.SetWindowTitle(title) },
		EnableMode:  setTo(true),
		DisableMode: setTo(false),
		AltScreen: func(isAlternate bool) {
			m.screen = 0
			if isAlternate {
				m.screen = 1
			}
		},
	})
	on := func(prefix, final byte, handle func(first, second int)) {
		e.RegisterCsiHandler(ansi.Command(prefix, 0, final), func(params ansi.Params) bool {
			first, _, _ := params.Param(0, 0)
			second, _, _ := params.Param(1, 0)
			handle(first, second)
			return false
		})
	}
	on('>', 'u', func(flags, _ int) { m.pushKeyboardFlags(flags) })
	on('<', 'u', func(count, _ int) { m.popKeyboardFlags(max(count, 1)) })
	on('=', 'u', func(flags, _ int) {
		m.popKeyboardFlags(1)
		m.pushKeyboardFlags(flags)
	})
	on('>', 'm', func(resource, level int) {
		if resource == 4 {
			m.otherKeys = fmt.Sprintf("\x1b[>4;%dm", level)
		}
	})
	on(0, 'r', func(top, bottom int) {
		m.margins = ""
		if top+bottom > 0 {
			m.margins = ansi.SetTopBottomMargins(top, bottom)
		}
	})
}

func (m *modes) pushKeyboardFlags(flags int) {
	stack := slices.Concat(m.keyboardFlags[m.screen], []int{flags})
	m.keyboardFlags[m.screen] = stack[max(0, len(stack)-maxKeyboardFlags):]
}

func (m *modes) popKeyboardFlags(count int) {
	stack := m.keyboardFlags[m.screen]
	m.keyboardFlags[m.screen] = stack[:max(0, len(stack)-count)]
}

// draw may move the cursor. It resets modes before it sets any, since resetting one of the mouse's resets them all.
func (m *modes) draw(out *bytes.Buffer) {
	known := slices.Sorted(maps.Keys(m.isSet))
	for _, mode := range known {
		if !m.isSet[mode] {
			out.WriteString(ansi.ResetMode(mode))
		}
	}
	for _, mode := range known {
		if m.isSet[mode] {
			out.WriteString(ansi.SetMode(mode))
		}
	}
	out.WriteString(ansi.PopKittyKeyboard(maxKeyboardFlags))
	for _, flags := range m.keyboardFlags[m.screen] {
		fmt.Fprintf(out, "\x1b[>%du", flags)
	}
	out.WriteString(m.otherKeys + m.margins + m.title)
}
