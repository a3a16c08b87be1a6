package sparse

import (
	"os"

	"golang.org/x/sys/unix"
)

// reflink makes two files share their blocks. It fails on a file system that cannot, such as ext4.
func reflink(to, from *os.File) error { return unix.IoctlFileClone(int(to.Fd()), int(from.Fd())) }
