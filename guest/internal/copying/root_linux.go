package copying

import (
	"archive/tar"
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"quoll/guest/internal/privatedir"
	"quoll/guest/internal/system"
	"quoll/guest/internal/tools"
)

// A rootPacker writes the files of the working directory's mount to an archive.
type rootPacker struct {
	archive *tar.Writer

	// originals has the files that each boot changes, as the image is to have them. An empty one is left out.
	originals map[string][]byte

	// firstNames has the first name of each file that has several.
	firstNames map[fileID]string
}

type fileID struct{ device, inode uint64 }

// packRoot writes the root file system. It leaves out whatever is mounted on that, the shares' private files, the
// VM's CAs, and links to its tools.
func packRoot(to io.Writer) error {
	buffered := bufio.NewWriterSize(to, 128<<10)
	p := rootPacker{
		archive:    tar.NewWriter(buffered),
		originals:  system.OriginalFiles(),
		firstNames: map[fileID]string{},
	}
	// A clone of the mount has nothing mounted on it.
	root, err := unix.OpenTree(unix.AT_FDCWD, "/", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return err
	}
	if err := unix.Fchdir(root); err != nil {
		return err
	}
	if err := filepath.WalkDir(".", p.visit); err != nil {
		return err
	}
	if err := p.archive.Close(); err != nil {
		return err
	}
	return buffered.Flush()
}

func (p rootPacker) visit(name string, _ fs.DirEntry, err error) error {
	if "/"+name == privatedir.Root {
		return fs.SkipDir
	}
	if err == nil {
		err = p.add(name)
	}
	if errors.Is(err, os.ErrNotExist) {
		return nil // A running program has just removed it.
	}
	return err
}

func (p rootPacker) add(name string) error {
	info, err := os.Lstat(name)
	if err != nil || info.Mode()&fs.ModeSocket != 0 {
		return err
	}
	header, err := p.header(name, info)
	if err != nil {
		return err
	}
	if header.Typeflag == tar.TypeSymlink && tools.IsLink(header.Linkname) {
		return nil
	}
	if header.Typeflag != tar.TypeReg {
		return p.archive.WriteHeader(header)
	}
	if original, isChanged := p.originals["/"+name]; isChanged {
		if len(original) == 0 {
			return nil
		}
		header.Size = int64(len(original))
		return p.write(header, bytes.NewReader(original))
	}
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	return p.write(header, file)
}

func (p rootPacker) header(name string, info fs.FileInfo) (*tar.Header, error) {
	target, _ := os.Readlink(name) // It may be no symlink.
	header, err := tar.FileInfoHeader(numericOwner{info}, target)
	if err != nil {
		return nil, err
	}
	header.Name = name
	header.Format = tar.FormatPAX
	header.PAXRecords = extendedAttributes(name)
	stat := info.Sys().(*syscall.Stat_t)
	if stat.Nlink <= 1 || info.IsDir() {
		return header, nil
	}
	id := fileID{stat.Dev, stat.Ino}
	if first, seen := p.firstNames[id]; seen {
		header.Typeflag = tar.TypeLink
		header.Linkname = first
		header.Size = 0
	} else {
		p.firstNames[id] = name
	}
	return header, nil
}

func (p rootPacker) write(header *tar.Header, contents io.Reader) error {
	if err := p.archive.WriteHeader(header); err != nil {
		return err
	}
	_, err := io.CopyN(p.archive, contents, header.Size)
	if errors.Is(err, io.EOF) {
		return fmt.Errorf("/%s shrank while it was being read; stop the VM first", header.Name)
	}
	return err
}

// numericOwner spares a look-up of each owner's name.
type numericOwner struct{ fs.FileInfo }

func (numericOwner) Uname() (string, error) { return "", nil }
func (numericOwner) Gname() (string, error) { return "", nil }

// extendedAttributes returns those of a file as PAX records. It skips any that is too long for the image's disk.
func extendedAttributes(name string) map[string]string {
	buffer := make([]byte, 4096)
	size, err := unix.Llistxattr(name, buffer)
	if err != nil {
		return nil
	}
	records := map[string]string{}
	for key := range strings.SplitSeq(string(buffer[:size]), "\x00") {
		if size, err := unix.Lgetxattr(name, key, buffer); key != "" && err == nil {
			records["SCHILY.xattr."+key] = string(buffer[:size])
		}
	}
	return records
}
