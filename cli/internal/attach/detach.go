package attach

import (
	"io"

	"quoll/cli/internal/keyboard"
)

// untilDetached passes keys on until Ctrl-P and then Ctrl-Q, which are Docker's keys for leaving a command that runs
// on. It then closes detached. It holds a Ctrl-P back until the next key comes.
func untilDetached(keys io.Reader, detached chan<- struct{}) io.Reader {
	var held []byte
	return &keyboard.Filter{Keys: keyboard.NewReader(keys), Replace: func(e keyboard.Event) ([]byte, error) {
		if held != nil && e.Is(keyboard.Ctrl('Q')) {
			close(detached)
			return nil, io.EOF
		}
		if held != nil && e.Kind == keyboard.Release {
			held = append(held, e.Raw...)
			return nil, nil
		}
		passed := held
		held = nil
		if e.Is(keyboard.Ctrl('P')) {
			held = e.Raw
			return passed, nil
		}
		return append(passed, e.Raw...), nil
	}}
}
