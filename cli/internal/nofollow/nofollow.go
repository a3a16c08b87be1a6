// Package nofollow opens directories without following symbolic links. It distrusts any path through a directory
// that a guest can write, where a link could have been planted since the path was checked.
package nofollow

import (
	"errors"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

var errReplaced = errors.New("a link or a file has taken the place of a folder in that path")

// OpenDir opens an absolute path for reading, and fails if any name in it is a link.
func OpenDir(path string) (*os.File, error) {
	fd, err := unix.Open("/", openToSearch|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	for name := range strings.SplitSeq(strings.TrimLeft(path+"/.", "/"), "/") {
		access := openToSearch
		if name == "." {
			access = unix.O_RDONLY
		}
		//guard:open-without-links 0
		const noFollow = unix.O_NOFOLLOW
		parent := fd
		fd, err = unix.Openat(parent, name, access|noFollow|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		_ = unix.Close(parent) // Nothing was written through it.
		if errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) {
			return nil, errReplaced
		}
		if err != nil {
			return nil, err
		}
	}
	return os.NewFile(uintptr(fd), path), nil
}
