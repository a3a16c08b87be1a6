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

// preserve copies a path into a directory on the VM's disk, unless it would outlast a shutdown where it is. It returns
// one of package bundle's statuses.
func preserve(path, dir string) (status int, _ error) {
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return bundle.StatusAbsent, nil
	}
	if err != nil {
		return 0, err
	}
	onDisk, err := isOnDisk(path, info)
	if err != nil || onDisk {
		return 0, err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return 0, err
	}
	reader, writer := io.Pipe()
	go func() {
		source := bundle.Source{Dir: unix.AT_FDCWD, Name: path}
		writer.CloseWithError(source.Pack(writer, func(string) {}))
	}()
	return bundle.StatusCopied, unpack(reader, path, dir, "0")
}

func isOnDisk(path string, info fs.FileInfo) (bool, error) {
	if info.Mode().Type() == fs.ModeSymlink {
		path = filepath.Dir(path) // Statfs would follow the symlink.
	}
	var stat unix.Statfs_t
	if err := unix.Statfs(path, &stat); err != nil {
		return false, err
	}
	return stat.Type == unix.OVERLAYFS_SUPER_MAGIC || stat.Type == unix.EXT4_SUPER_MAGIC, nil
}
