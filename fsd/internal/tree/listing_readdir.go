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

// List opens the directory again, so that the listing has a position of its own.
func List(dir int) (Listing, error) {
	fd, err := Entry{dir, "."}.OpenDirToRead()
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
	}
	if errors.Is(err, io.EOF) {
		return nil, nil
	}
	return names, err
}

// Close releases the listing's descriptor.
func (l Listing) Close() { _ = l.file.Close() } // Nothing was written.
