//go:build darwin || brokered

package tree

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// maxEntry is more than the longest name takes on macOS.
const maxEntry = 1 << 10

// A Listing reads a directory's names. One that stays there throughout is listed exactly once.
//
// It keeps one stream of libc's open. On macOS, unix.ReadDirent opens a new one for each call and skips
// as many names as it has returned, which loses some if others are removed meanwhile.
// The tag "brokered" builds it on Linux, to test it.
type Listing struct{ file *os.File }

// List starts at the directory's first name.
func List(directory int) (Listing, error) {
	fd, err := Entry{directory, "."}.Open(unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return Listing{}, err
	}
	return Listing{os.NewFile(uintptr(fd), "listing")}, nil
}

// Next returns more names, which together would fit in the buffer, and none at the end.
func (l Listing) Next(buffer []byte) ([]string, error) {
	names, err := l.file.Readdirnames(len(buffer) / maxEntry)
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		return nil, errno
	} else if errors.Is(err, io.EOF) {
		return nil, nil
	}
	return names, err
}

// Close ends the listing.
func (l Listing) Close() { _ = l.file.Close() }
