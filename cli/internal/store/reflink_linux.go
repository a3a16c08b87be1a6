package store

import (
	"os"

	"golang.org/x/sys/unix"
)

func clone(to, from *os.File) error { return unix.IoctlFileClone(int(to.Fd()), int(from.Fd())) }
