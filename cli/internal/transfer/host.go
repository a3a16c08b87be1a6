package transfer

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"quoll/cli/internal/boot"
	"quoll/cli/internal/config"
	"quoll/internal/bundle"
)

// maxLinks is how many links Linux follows in one path.
const maxLinks = 40

// resolve returns a path with no link in it. Its last name need not exist. It follows no link that a guest could have made.
func (c Copier) resolve(typed string) (string, error) {
	if !filepath.IsAbs(typed) {
		here, err := unix.Getwd()
		if err != nil {
			return "", err
		}
		typed = here + "/" + typed
	}
	resolved, names := "/", strings.Split(typed, "/")
	for links := 0; len(names) > 0; {
		next := filepath.Join(resolved, names[0])
		target, notLink := os.Readlink(next)
		if names = names[1:]; notLink != nil {
			resolved = next
			continue
		} else if slices.ContainsFunc(c.GuestWritable, func(share string) bool { _, inside := config.Within(share, next); return inside }) {
			return "", fmt.Errorf("%s is a link in a writable share, so a guest may have made it\nhint: if you mean where it leads, name that", next)
		} else if links++; links > maxLinks {
			return "", unix.ELOOP
		} else if filepath.IsAbs(target) {
			resolved = "/"
		}
		names = append(strings.Split(target, "/"), names...)
	}
	for _, own := range c.Home.Folders() {
		if _, inside := config.Within(own, resolved); inside {
			return "", fmt.Errorf("%s is Quoll's own state", resolved)
		}
	}
	return resolved, nil
}

// openSource returns the folder that holds a source, and its name there.
func (c Copier) openSource(typed string) (*os.File, string, error) {
	above, name := filepath.Split(typed)
	if bundle.Inside(typed) {
		above, name = typed, "."
	}
	resolved, err := c.resolve(above)
	if err != nil {
		return nil, "", err
	}
	for _, own := range c.Home.Folders() {
		if _, holds := config.Within(filepath.Join(resolved, name), own); holds {
			return nil, "", fmt.Errorf("it holds Quoll's own state, in %s", filepath.Dir(own))
		}
	}
	folder, err := boot.OpenFolder(resolved)
	return folder, name, err
}

// A destination is where on the host a copy goes: name in folder, which is "." if it is a folder that exists.
type destination struct {
	folder *os.File
	name   string
	is     bundle.Kind
}

func (c Copier) openDestination(typed string) (d destination, _ error) {
	resolved, err := c.resolve(typed)
	if err != nil {
		return d, err
	}
	above := filepath.Dir(resolved)
	d.name = filepath.Base(resolved)
	if info, err := os.Lstat(resolved); err == nil && info.IsDir() {
		above, d.name, d.is = resolved, ".", bundle.Folder
	} else if err == nil {
		d.is = bundle.File
	}
	if d.folder, err = boot.OpenFolder(above); err != nil {
		return d, fmt.Errorf("%s: %w", above, err)
	}
	return d, nil
}

func kindAt(folder int, name string) (bundle.Kind, error) {
	var stat unix.Stat_t
	switch err := unix.Fstatat(folder, name, &stat, unix.AT_SYMLINK_NOFOLLOW); {
	case errors.Is(err, unix.ENOENT):
		return bundle.Absent, nil
	case err != nil || stat.Mode&unix.S_IFMT != unix.S_IFDIR:
		return bundle.File, err
	}
	return bundle.Folder, nil
}

func openAt(folder int, name string) (*os.File, error) {
	fd, err := unix.Openat(folder, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), name), nil
}

// merge moves a finished copy into place by renames alone. It enters no link, and opens no file.
// A trial only finds whether a folder and a file would meet.
func merge(from int, name string, to int, newName string, trial bool) error {
	source, sourceErr := kindAt(from, name)
	target, targetErr := kindAt(to, newName)
	switch err := errors.Join(sourceErr, targetErr); {
	case err != nil:
		return err
	case target != bundle.Absent && target != source:
		return fmt.Errorf("%s exists, and one of it and the copy is a folder while the other is not", newName)
	case target != bundle.Folder && trial:
		return nil
	case target != bundle.Folder:
		return unix.Renameat(from, name, to, newName)
	}
	inner, err := openAt(from, name)
	if err != nil {
		return err
	}
	defer inner.Close()
	into, err := openAt(to, newName)
	if err != nil {
		return err
	}
	defer into.Close()
	names, err := inner.Readdirnames(-1)
	for i := 0; i < len(names) && err == nil; i++ {
		err = merge(int(inner.Fd()), names[i], int(into.Fd()), names[i], trial)
	}
	return err
}

// removeAt removes all that it can, and follows no link.
func removeAt(folder int, name string) {
	if inner, err := openAt(folder, name); err == nil {
		names, _ := inner.Readdirnames(-1)
		for _, name := range names {
			removeAt(int(inner.Fd()), name)
		}
		_, _ = inner.Close(), unix.Unlinkat(folder, name, unix.AT_REMOVEDIR)
	} else {
		_ = unix.Unlinkat(folder, name, 0)
	}
}
