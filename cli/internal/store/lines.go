package store

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"os"

	"quoll/internal/readfile"
)

// tailSize holds a journal's line, however long.
const tailSize = 48 << 10

// maxLinesFile is far above the size at which a journal or a log is rotated.
const maxLinesFile = 256 << 20

// A Cursor is how far a rotated file of JSON lines has been read. The zero Cursor is its start.
type Cursor struct {
	file   os.FileInfo
	offset int64
	// sequence is that of the last line read, if the file is a journal.
	sequence uint64
}

// lastLines returns those at the end of a file. The first and the last may be torn.
func lastLines(path string) [][]byte {
	file, err := readfile.OpenRegular(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	size, _ := file.Seek(0, io.SeekEnd)
	tail := make([]byte, min(size, tailSize))
	n, _ := file.ReadAt(tail, size-int64(len(tail))) // What could be read still serves.
	return bytes.Split(tail[:n], []byte("\n"))
}

// readLines follows the file through a rotation, and refuses a line of a version past the newest.
func readLines[T any](path string, c *Cursor, newest int, version func(T) int) (lines []T, _ error) {
	take := func(text []byte) error {
		var line T
		if !bytes.HasPrefix(text, []byte("{")) || json.Unmarshal(text, &line) != nil {
			return nil //nolint:nilerr // It is torn.
		} else if version(line) > newest {
			return tooNew(path, version(line), newest)
		}
		lines = append(lines, line)
		return nil
	}
	current, err := readfile.OpenRegular(path)
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer current.Close()
	if info, _ := current.Stat(); !os.SameFile(info, c.file) {
		if older, absent := readfile.OpenRegular(path + ".1"); absent == nil {
			defer older.Close()
			err = c.advance(older, take)
		}
	}
	if err == nil {
		err = c.advance(current, take)
	}
	return lines, err
}

// advance stops before a line that is unfinished.
func (c *Cursor) advance(file *os.File, take func([]byte) error) error {
	info, err := file.Stat()
	if !os.SameFile(info, c.file) {
		c.file, c.offset = info, 0
	}
	if err == nil && info.Size() > maxLinesFile {
		return &readfile.TooLargeError{Name: file.Name(), Limit: maxLinesFile}
	}
	for reader := bufio.NewReader(io.NewSectionReader(file, c.offset, maxLinesFile)); err == nil; {
		var text []byte
		if text, err = reader.ReadBytes('\n'); errors.Is(err, io.EOF) {
			return nil
		} else if err == nil {
			c.offset, err = c.offset+int64(len(text)), take(text)
		}
	}
	return err
}
