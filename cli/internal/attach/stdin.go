package attach

import (
	"errors"
	"io"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// closableStdin reads the caller's stdin until it is closed. A plain read would outlast its command, and take the
// answer to the next question.
type closableStdin struct {
	// closed becomes readable when closer is closed.
	closed, closer *os.File
}

func newClosableStdin() (closableStdin, error) {
	closed, closer, err := os.Pipe()
	return closableStdin{closed, closer}, err
}

// Read uses select, since poll does not work on the terminals of macOS.
func (s closableStdin) Read(p []byte) (int, error) {
	closed := int(s.closed.Fd())
	for {
		var ready unix.FdSet
		ready.Set(syscall.Stdin)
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

func (s closableStdin) Close() error { return s.closer.Close() }
