package transfer

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"quoll/internal/bundle"
)

// CheckFile finds what would keep WriteFile from a place.
func (c Copier) CheckFile(typed string) error {
	d, err := c.openFileDestination(typed)
	if err == nil {
		defer d.folder.Close()
		if err = unix.Faccessat(int(d.folder.Fd()), ".", unix.W_OK, 0); err != nil {
			err = fmt.Errorf("cannot write in %s: %w", d.folder.Name(), err)
		}
	}
	return err
}

func (c Copier) openFileDestination(typed string) (destination, error) {
	d, err := c.openDestination(typed)
	if err == nil && d.is == bundle.Folder {
		return d, errors.Join(fmt.Errorf("%s is a folder", typed), d.folder.Close())
	}
	return d, err
}

// WriteFile replaces a file of the host's, whole or not at all, and follows no link that a guest could have made.
func (c Copier) WriteFile(typed string, data []byte) error {
	d, err := c.openFileDestination(typed)
	if err != nil {
		return err
	}
	defer d.folder.Close()
	above, draft := int(d.folder.Fd()), ".quoll-"+rand.Text()[:10]
	fd, err := unix.Openat(above, draft, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o666)
	if err != nil {
		return fmt.Errorf("cannot write in %s: %w", d.folder.Name(), err)
	}
	defer removeAt(above, draft)
	file := os.NewFile(uintptr(fd), typed)
	_, err = file.Write(data)
	if err = errors.Join(err, file.Close()); err != nil {
		return err
	}
	return unix.Renameat(above, draft, above, d.name)
}
