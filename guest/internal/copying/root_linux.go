package copying

import (
	"archive/tar"
	"bufio"
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"quoll/guest/internal/privatedir"
	"quoll/guest/internal/system"
)

// A rootPacker writes the files of the current folder's mount.
type rootPacker struct {
	*tar.Writer
	replaced map[string][]byte
	linked   map[[2]uint64]string // the first name of each device and inode that has several
}

// packRoot leaves out whatever is mounted on the root, the shares' private files, and the VM's CAs.
func packRoot(to io.Writer) error {
	buffered := bufio.NewWriterSize(to, 128<<10)
	p := rootPacker{tar.NewWriter(buffered), system.Untrusted(), map[[2]uint64]string{}}
	alone, err := unix.OpenTree(unix.AT_FDCWD, "/", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err := errors.Join(err, unix.Fchdir(alone)); err != nil {
		return err
	}
	err = filepath.WalkDir(".", func(name string, _ fs.DirEntry, err error) error {
		if "/"+name == privatedir.Root {
			return fs.SkipDir
		} else if err == nil {
			err = p.add(name)
		}
		if errors.Is(err, os.ErrNotExist) {
			return nil // A running program has just removed it.
		}
		return err
	})
	return errors.Join(err, p.Close(), buffered.Flush())
}

func (p rootPacker) add(name string) error {
	info, err := os.Lstat(name)
	if err != nil || info.Mode()&fs.ModeSocket != 0 {
		return err
	}
	target, _ := os.Readlink(name) // It may be no link.
	header, err := tar.FileInfoHeader(numeric{info}, target)
	if err != nil {
		return err
	}
	header.Name, header.Format, header.PAXRecords = name, tar.FormatPAX, attributes(name)
	if stat := info.Sys().(*syscall.Stat_t); stat.Nlink > 1 && !info.IsDir() {
		if first := p.linked[[2]uint64{stat.Dev, stat.Ino}]; first != "" {
			header.Typeflag, header.Linkname, header.Size = tar.TypeLink, first, 0
		} else {
			p.linked[[2]uint64{stat.Dev, stat.Ino}] = name
		}
	}
	if header.Typeflag != tar.TypeReg {
		return p.WriteHeader(header)
	}
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	var contents io.Reader = file
	if data, replaced := p.replaced["/"+name]; replaced && len(data) == 0 {
		return nil
	} else if replaced {
		contents, header.Size = bytes.NewReader(data), int64(len(data))
	}
	if err := p.WriteHeader(header); err != nil {
		return err
	}
	if _, err = io.CopyN(p, contents, header.Size); errors.Is(err, io.EOF) {
		return errors.New("/" + name + " shrank while it was being read; stop the VM first")
	}
	return err
}

// numeric spares a look-up of each owner's name.
type numeric struct{ fs.FileInfo }

func (numeric) Uname() (string, error) { return "", nil }
func (numeric) Gname() (string, error) { return "", nil }

// attributes returns a file's extended attributes as PAX records. The image's disk holds no longer ones.
func attributes(name string) map[string]string {
	records, buffer := map[string]string{}, make([]byte, 4096)
	size, _ := unix.Llistxattr(name, buffer)
	for key := range strings.SplitSeq(string(buffer[:max(size, 0)]), "\x00") {
		if size, err := unix.Lgetxattr(name, key, buffer); key != "" && err == nil {
			records["SCHILY.xattr."+key] = string(buffer[:size])
		}
	}
	return records
}
