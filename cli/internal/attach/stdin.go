package attach

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// A sessionStdin reads the caller's stdin until it is closed. A plain read would outlast its session, and take the
// answer to the next question.
type sessionStdin struct {
	// closed becomes readable when closer is closed.
	closed, closer *os.File
}

func newSessionStdin() (sessionStdin, error) {
	closed, closer, err := os.Pipe()
	return sessionStdin{closed, closer}, err
}

// Read uses select, since poll does not work on the terminals of macOS.
func (s sessionStdin) Read(p []byte) (int, error) {
	closed := int(s.closed.Fd())
	for {
		var ready unix.FdSet
		ready.Set(0)
		ready.Set(closed)
		_, err := unix.Select(closed+1, &ready, nil, nil, nil)
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return 0, err
		case ready.IsSet(closed):
			return 0, io.EOF
		default:
			return os.Stdin.Read(p)
		}
	}
}

func (s sessionStdin) Close() error { return s.closer.Close() }
