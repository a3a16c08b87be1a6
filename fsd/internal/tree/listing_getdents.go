//go:build linux && !brokered

package tree

import "golang.org/x/sys/unix"

// A Listing reads a directory's names. One that stays there throughout is listed exactly once.
type Listing struct{ fd int }

// List opens the directory again, so that the listing has a position of its own.
func List(dir int) (Listing, error) {
	fd, err := Entry{dir, "."}.OpenDirToRead()
	return Listing{fd}, err
}

// Next returns more names, which together would fit in the buffer, and none at the end.
func (l Listing) Next(buffer []byte) (names []string, _ error) {
	for len(names) == 0 {
		size, err := unix.ReadDirent(l.fd, buffer)
		if err != nil || size == 0 {
			return nil, err
		}
		_, _, names = unix.ParseDirent(buffer[:size], -1, nil)
	}
	return names, nil
}

// Close releases the listing's descriptor.
func (l Listing) Close() { Close(l.fd) }
