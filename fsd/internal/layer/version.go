package layer

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/tree"
	"quoll/internal/ipc/jobwire"
	"quoll/schemas/fsdjob"
)

// A Version is what a path held at one time. The zero Version is no file.
type Version struct {
	fsdjob.State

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

// modeOf returns a mode as fsdjob.State has it.
func modeOf(stat *tree.Stat) uint32 {
	switch stat.Kind() {
	case tree.File:
		return stat.Kind() | stat.FullMode()&0o777
	case tree.Dir:
		return stat.Kind() | tree.Permissions(stat.FullMode())
	}
	return stat.Kind()
}

// Inspect reads what is at an entry now, and returns its Version. That is zero if nothing is there.
func Inspect(e tree.Entry) (Version, error) { return Read(e, io.Discard) }

// Read is Inspect, and also copies the contents that it describes to a writer.
func Read(e tree.Entry, to io.Writer) (Version, error) {
	stat, err := e.Stat()
	if tree.IsMissing(err) {
		return Version{}, nil
	}
	if err != nil {
		return Version{}, err
	}
	switch stat.Kind() {
	case tree.File:
		file, opened, err := e.OpenRegular()
		if err != nil {
			return Version{}, err
		}
		defer file.Close()
		return hashContents(opened, opened.Size, file, to)
	case tree.Symlink:
		text, err := e.ReadLink()
		if err != nil {
			return Version{}, err
		}
		return hashContents(stat, int64(len(text)), bytes.NewReader(text), to)
	}
	return Version{State: fsdjob.State{Mode: modeOf(stat)}}, nil
}

// hashContents returns the Version of a file or symlink.
// It reads no more than size bytes, so it ends even if the file keeps growing.
func hashContents(stat *tree.Stat, size int64, contents io.Reader, to io.Writer) (Version, error) {
	sum := sha256.New()
	blob := sha1.New() // This is how git names a file in a patch.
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
		State: fsdjob.State{Mode: modeOf(stat), Hash: hex.EncodeToString(sum.Sum(nil))},
		Blob:  hex.EncodeToString(blob.Sum(nil)),
		Stamp: stampOf(stat),
	}
	if size <= jobwire.MaxShown && bytes.IndexByte(text.Bytes(), 0) < 0 {
		v.Text = text.Bytes()
		v.IsText = true
	}
	return v, nil
}

// Copy copies a regular file or a symlink to a new entry, and returns the Version that it copied.
func Copy(from, to tree.Entry) (Version, error) {
	stat, err := from.Stat()
	if err != nil {
		return Version{}, err
	}
	switch stat.Kind() {
	case tree.Symlink:
		version, err := Inspect(from)
		if err != nil {
			return Version{}, err
		}
		return version, unix.Symlinkat(string(version.Text), to.Dir, to.Name)
	case tree.File:
		file, err := to.Create(0o600)
		if err != nil {
			return Version{}, err
		}
		version, copyErr := copyFile(from, stat, file)
		closeErr := file.Close()
		return version, errors.Join(copyErr, closeErr)
	default:
		return Version{}, unix.EPERM
	}
}

// copyFile gives an open file the contents, mode and times of another.
func copyFile(from tree.Entry, stat *tree.Stat, to *os.File) (Version, error) {
	version, err := Read(from, to)
	if err != nil {
		return Version{}, err
	}
	fd := int(to.Fd())
	if err := unix.Fchmod(fd, version.Mode&0o777); err != nil {
		return Version{}, err
	}
	return version, tree.SetTimes(fd, [2]unix.Timespec{stat.Atim, stat.Mtim})
}
