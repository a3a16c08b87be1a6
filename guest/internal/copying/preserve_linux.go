package copying

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"quoll/internal/bundle"
)

// preserve copies what would not outlast a shutdown into a directory on the VM's disk.
func preserve(path, dir string) (status int, _ error) {
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return bundle.StatusAbsent, nil
	} else if err != nil {
		return 0, err
	}
	holder := path
	if info.Mode().Type() == fs.ModeSymlink {
		holder = filepath.Dir(path)
	}
	var stat unix.Statfs_t
	if err := unix.Statfs(holder, &stat); err != nil || stat.Type == unix.OVERLAYFS_SUPER_MAGIC || stat.Type == unix.EXT4_SUPER_MAGIC {
		return 0, err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return 0, err
	}
	from, to := io.Pipe()
	go func() {
		_ = to.CloseWithError(bundle.Source{Folder: unix.AT_FDCWD, Name: path}.Pack(to, func(string) {})) // It always returns nil.
	}()
	return bundle.StatusCopied, unpack(from, path, dir, "0")
}
