package attach

import (
	"io"

	"github.com/charmbracelet/x/ansi"

	"quoll/schemas/agent"
)

// A Console speaks to the user on the terminal of a session that they have joined.
type Console interface {
	// Start returns the keys that are for the session, and takes the links that it wants opened.
	Start(screen UserScreen, keys io.Reader) (passed io.Reader, links io.Writer, stop func())
}

// A UserScreen is a Console's part in the user's terminal. Its methods ignore errors, since it may have hung up.
type UserScreen struct {
	screen *screen
	relay  *relay
}

// readable undoes what could hide or disguise a text, beside plainModes: the character set, insert and origin modes,
// reverse video, the margins, the palette, and images.
const readable = plainModes + "\x1b[!p\x1b(B\x0f\x1b[4l\x1b[?5l\x1b[?6l\x1b[?69l\x1b[?7h" +
	"\x1b]104\a\x1b]110\a\x1b]111\a\x1b]8;;\a\x1b_Ga=d,d=A,q=2\x1b\\"

// Notify draws a line over the top of the screen, where it stays until something else is drawn there.
func (u UserScreen) Notify(text string) {
	if !u.screen.paused.TryLock() {
		return
	}
	defer u.screen.paused.Unlock()
	_, columns := terminalSize()
	line := ansi.Truncate(" quoll: "+text+" ", int(columns)-1, "...")
	_, _ = u.screen.write([]byte("\x1b7\x1b[H\x1b[0;7m\x1b[2K" + line + "\x1b8"))
}

// Ring rings the bell.
func (u UserScreen) Ring() { _, _ = u.screen.write([]byte("\a")) }

// Redraw has the session draw its screen again.
func (u UserScreen) Redraw() {
	u.relay.post(func(i agent.Input) error {
		i.SetRedraw()
		return nil
	})
}

// Take keeps the session's output waiting while use has a screen that has been reset and cleared.
func (u UserScreen) Take(use func(show func(text string))) {
	u.screen.paused.Lock()
	defer u.screen.paused.Unlock()
	defer u.Redraw()
	show := func(text string) { _, _ = u.screen.write([]byte(text)) }
	const clearScreen = "\x1b[H\x1b[2J"
	show(readable + clearScreen)
	use(show)
	show(clearScreen)
}
