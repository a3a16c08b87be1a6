package journalstore

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"os"

	"quoll/cli/internal/store/atomicfile"
	"quoll/internal/readfile"
	"quoll/internal/vmdir"
)

const (
	// tailSize has room for the longest line of a journal.
	tailSize = 48 << 10

	// maxFileSize is far above the size at which a journal or a log is rotated.
	maxFileSize = 256 << 20
)

// A Cursor is how far a rotated file of JSON lines has been read. The zero Cursor is its start.
type Cursor struct {
	file   os.FileInfo
	offset int64

	// sequence is that of the last line read, if the file is a journal.
	sequence uint64
}

// A format describes one kind of line.
type format[T any] struct {
	newest    int
	versionOf func(T) int
}

// read returns the lines past the cursor, and moves it. It follows the file through a rotation, skips torn lines, and
// stops with an error at a line whose version is too new.
func (f format[T]) read(path string, cursor *Cursor) ([]T, error) {
	current, err := readfile.OpenRegular(path)
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer current.Close()
	info, err := current.Stat()
	if err != nil {
		return nil, err
	}

	var lines []T
	add := func(text []byte) error {
		var line T
		isWhole := bytes.HasPrefix(text, []byte("{")) && json.Unmarshal(text, &line) == nil
		if !isWhole {
			return nil
		}
		if version := f.versionOf(line); version > f.newest {
			return &atomicfile.VersionError{Path: path, Found: version, Newest: f.newest}
		}
		lines = append(lines, line)
		return nil
	}
	if !os.SameFile(info, cursor.file) {
		// The cursor is new, or the file has been rotated since, so the rotated file comes first if there is one.
		if rotated, err := readfile.OpenRegular(path + vmdir.RotatedSuffix); err == nil {
			defer rotated.Close()
			if err := cursor.advance(rotated, add); err != nil {
				return lines, err
			}
		}
	}
	err = cursor.advance(current, add)
	return lines, err
}

// advance visits each line of a file past the cursor. It stops before a line that is unfinished.
func (c *Cursor) advance(file *os.File, visit func([]byte) error) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if !os.SameFile(info, c.file) {
		c.file = info
		c.offset = 0
	}
	if info.Size() > maxFileSize {
		return &readfile.TooLargeError{Name: file.Name(), Limit: maxFileSize}
	}
	reader := bufio.NewReader(io.NewSectionReader(file, c.offset, maxFileSize))
	for {
		text, err := reader.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		c.offset += int64(len(text))
		if err := visit(text); err != nil {
			return err
		}
	}
}

// lastLines returns the lines at the end of a file, or none if it cannot be read. The first and the last may be torn.
func lastLines(path string) [][]byte {
	file, err := readfile.OpenRegular(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return nil
	}
	tail := make([]byte, min(size, tailSize))
	n, _ := file.ReadAt(tail, size-int64(len(tail))) // What could be read is still of use.
	return bytes.Split(tail[:n], []byte("\n"))
}
