package review

import (
	"bufio"
	"compress/zlib"
	"encoding/ascii85"
	"fmt"
	"io"
	"strings"

	"quoll/fsd/internal/tree"
	"quoll/schemas/fsdjob"
)

// binaryChunk is how much of a binary patch goes in one message.
const binaryChunk = 1 << 20

// noBlob is git's name for a file that is not there.
var noBlob = strings.Repeat("0", 40)

// BinaryPatches sends the body of git's binary patch for each change, in pieces. A Change with no piece ends each.
func (r Review) BinaryPatches(changes []fsdjob.Change) error {
	for _, change := range changes {
		path, err := tree.Split(change.Path)
		if err != nil {
			return err
		}
		out := bufio.NewWriterSize(pieceWriter(r.send), binaryChunk)
		if err := r.writeBinaryPatch(out, path, change); err != nil {
			return fmt.Errorf("%s: %w", change.Path, err)
		}
		if err := out.Flush(); err != nil {
			return err
		}
		if err := r.send(fsdjob.Change{}); err != nil {
			return err
		}
	}
	return nil
}

// A pieceWriter sends each write as the patch of a Change.
type pieceWriter func(fsdjob.Change) error

func (send pieceWriter) Write(piece []byte) (int, error) {
	return len(piece), send(fsdjob.Change{Patch: string(piece)})
}

// writeBinaryPatch takes either side of the change for absent if it is zero.
func (r Review) writeBinaryPatch(out io.Writer, path []string, c fsdjob.Change) error {
	var size counter
	s, err := r.readSides(path, &size)
	if err != nil {
		return err
	}
	before := noBlob
	if c.Before.Mode != 0 && s.base.Blob != "" { // If the base is not known, git refuses the patch.
		before = s.base.Blob
	}
	after := s.guest.Blob
	isRemoval := c.After.Mode == 0
	if isRemoval {
		after = noBlob
		size = 0
	} else if s.guest.Hash != c.After.Hash {
		return errGuestChangedSince
	}
	if _, err := fmt.Fprintf(out, "index %s..%s\nGIT binary patch\nliteral %d\n", before, after, size); err != nil {
		return err
	}
	lines := &base85Lines{out: out}
	deflater, err := zlib.NewWriterLevel(lines, zlib.BestSpeed)
	if err != nil {
		return err
	}
	if !isRemoval {
		sent, err := readVersion(r.layer.Upper, path, deflater)
		if err != nil {
			return err
		}
		if sent.Hash != c.After.Hash {
			return errGuestChangedSince
		}
	}
	if err := deflater.Close(); err != nil {
		return err
	}
	return lines.Close()
}

// A counter counts the bytes that are written to it.
type counter int64

func (c *counter) Write(p []byte) (int, error) {
	*c += counter(len(p))
	return len(p), nil
}

// Git's lines each hold up to 52 bytes, after a letter that says how many.
const (
	lineLengths = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
	gitBase85   = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~"
)

// base85Lines writes the lines of a binary hunk, and on Close the empty line that ends it.
type base85Lines struct {
	out     io.Writer
	pending []byte
}

func (w *base85Lines) Write(p []byte) (int, error) {
	w.pending = append(w.pending, p...)
	for len(w.pending) >= len(lineLengths) {
		if err := w.writeLine(w.pending[:len(lineLengths)]); err != nil {
			return 0, err
		}
		w.pending = w.pending[len(lineLengths):]
	}
	return len(p), nil
}

func (w *base85Lines) Close() error {
	if len(w.pending) > 0 {
		if err := w.writeLine(w.pending); err != nil {
			return err
		}
	}
	_, err := io.WriteString(w.out, "\n")
	return err
}

// writeLine turns Ascii85 into git's form, which has other digits, whole groups only, and no short form for zeros.
func (w *base85Lines) writeLine(data []byte) error {
	var padded [len(lineLengths)]byte
	var digits [len(lineLengths) / 4 * 5]byte
	copy(padded[:], data)
	count := ascii85.Encode(digits[:], padded[:(len(data)+3)/4*4])
	line := append(make([]byte, 0, len(digits)+2), lineLengths[len(data)-1])
	for _, digit := range digits[:count] {
		if digit == 'z' {
			line = append(line, "00000"...)
		} else {
			line = append(line, gitBase85[digit-'!'])
		}
	}
	_, err := w.out.Write(append(line, '\n'))
	return err
}
