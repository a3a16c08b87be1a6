package layer

import (
	"bytes"
	"crypto/sha1" //nolint:gosec // It is how git names a file in a patch.
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/tree"
	"quoll/internal/ipc/jobwire"
	"quoll/schemas/job"
)

// A Version is what a path held at one time. The zero Version is no file.
type Version struct {
	job.State

	// Blob is git's name for the contents. Stamp changes whenever the file is written. Either may be unknown.
	Blob, Stamp string

	// Text is the contents, if IsText. They are kept if they have no NUL and are within jobwire.MaxShown.
	Text   []byte
	IsText bool
}

// unhashed is the Hash of a Version that is known only by its Stamp.
const unhashed = "unknown"

// Kind returns the bits of the mode that say what the file is.
func (v Version) Kind() uint32 { return v.Mode & unix.S_IFMT }

// sameContents compares two versions of one of the host's files.
func (v Version) sameContents(other Version) bool {
	if v.Hash == unhashed || other.Hash == unhashed {
		return v.Stamp == other.Stamp
	}
	return v.Hash == other.Hash
}

func stampOf(stat *tree.Stat) string {
	return fmt.Sprintf("%x.%x.%x.%x", stat.Ino, stat.Size, stat.Mtim.Nano(), stat.Ctim.Nano())
}

// modeOf returns a mode as job.State has it.
func modeOf(stat *tree.Stat) uint32 {
	switch stat.Kind() {
	case tree.File:
		return stat.Kind() | stat.Bits()&0o777
	case tree.Folder:
		return stat.Kind() | tree.Permissions(stat.Bits())
	}
	return stat.Kind()
}

// Look describes a file by its contents.
func Look(e tree.Entry) (Version, error) { return Read(e, io.Discard) }

// Read is Look, and sends to the contents that it describes.
func Read(e tree.Entry, to io.Writer) (Version, error) {
	stat, err := e.Stat()
	if tree.Missing(err) {
		return Version{}, nil
	} else if err != nil {
		return Version{}, err
	}
	switch stat.Kind() {
	case tree.File:
		file, opened, err := e.Read()
		if err != nil {
			return Version{}, err
		}
		defer file.Close()
		return describe(opened, opened.Size, file, to)
	case tree.Link:
		text, err := e.ReadLink()
		if err != nil {
			return Version{}, err
		}
		return describe(stat, int64(len(text)), bytes.NewReader(text), to)
	}
	return Version{State: job.State{Mode: modeOf(stat)}}, nil
}

// describe reads no more than size bytes, so it ends even if the file keeps growing.
func describe(stat *tree.Stat, size int64, contents io.Reader, to io.Writer) (Version, error) {
	sum, blob := sha256.New(), sha1.New() //nolint:gosec // As above.
	fmt.Fprintf(blob, "blob %d\x00", size)
	writers := []io.Writer{sum, blob, to}
	var text bytes.Buffer
	if size <= jobwire.MaxShown {
		text.Grow(int(size))
		writers = append(writers, &text)
	}
	if _, err := io.Copy(io.MultiWriter(writers...), io.LimitReader(contents, size)); err != nil {
		return Version{}, err
	}
	v := Version{
		State: job.State{Mode: modeOf(stat), Hash: hex.EncodeToString(sum.Sum(nil))},
		Blob:  hex.EncodeToString(blob.Sum(nil)), Stamp: stampOf(stat),
	}
	if size <= jobwire.MaxShown && bytes.IndexByte(text.Bytes(), 0) < 0 {
		v.Text, v.IsText = text.Bytes(), true
	}
	return v, nil
}

// Copy makes to, which must not exist, a copy of a file or a link with its times, and describes what it copied.
func Copy(from, to tree.Entry) (Version, error) {
	stat, err := from.Stat()
	if err != nil {
		return Version{}, err
	}
	if stat.Kind() == tree.Link {
		version, err := Look(from)
		if err != nil {
			return version, err
		}
		return version, unix.Symlinkat(string(version.Text), to.Folder, to.Name)
	} else if stat.Kind() != tree.File {
		return Version{}, unix.EPERM
	}
	file, err := to.Create(0o600)
	if err != nil {
		return Version{}, err
	}
	version, err := Read(from, file)
	fd := int(file.Fd())
	return version, errors.Join(err, unix.Fchmod(fd, version.Mode&0o777), tree.SetTimes(fd, [2]unix.Timespec{stat.Atim, stat.Mtim}), file.Close())
}
