package transfer

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"quoll/internal/bundle"
)

// CheckFile returns what would keep WriteFile from a path, or nil.
func (c Copier) CheckFile(typed string) error {
	d, err := c.openFileDestination(typed)
	if err != nil {
		return err
	}
	defer d.dir.Close()
	if err := unix.Faccessat(d.fd(), ".", unix.W_OK, 0); err != nil {
		return d.cannotWrite(err)
	}
	return nil
}

// WriteFile replaces a file of the host's, whole or not at all, and follows no link that a guest could have made.
func (c Copier) WriteFile(typed string, data []byte) error {
	d, err := c.openFileDestination(typed)
	if err != nil {
		return err
	}
	defer d.dir.Close()
	temporary := ".quoll-" + rand.Text()[:10]
	fd, err := unix.Openat(d.fd(), temporary, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o666)
	if err != nil {
		return d.cannotWrite(err)
	}
	defer removeAllAt(d.fd(), temporary)
	file := os.NewFile(uintptr(fd), typed)
	_, err = file.Write(data)
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	return unix.Renameat(d.fd(), temporary, d.fd(), d.name)
}

func (c Copier) openFileDestination(typed string) (destination, error) {
	d, err := c.openDestination(typed)
	if err != nil {
		return destination{}, err
	}
	if d.kind == bundle.Dir {
		_ = d.dir.Close() // It was only read.
		return destination{}, fmt.Errorf("%s is a folder", typed)
	}
	return d, nil
}
