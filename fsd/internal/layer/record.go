package layer

import (
	"bufio"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"strings"

	"quoll/fsd/internal/tree"
	"quoll/internal/ipc/jobwire"
	"quoll/schemas/files"
	"quoll/schemas/fsdjob"
)

// A record is a file that holds a path and a Version of it, and is named for the path's hash.
// It has "MODE HASH BLOB STAMP" on one line, of which the last three may be missing. Then comes the path,
// and then a NUL and the text if that is kept.

// maxRecord is more than a record of the longest path and text takes.
const maxRecord = jobwire.MaxShown + 1<<20

func recordEntry(dir int, path []string) tree.Entry {
	sum := sha256.Sum256([]byte(strings.Join(path, "/")))
	return tree.Entry{Dir: dir, Name: hex.EncodeToString(sum[:])}
}

// writeRecord replaces a record, whole or not at all.
func (l *Layer) writeRecord(dir int, path []string, v Version) error {
	l.clearScratch() // A crash may have left it.
	file, err := l.scratch.Create(0o600)
	if err != nil {
		return err
	}
	record := fmt.Appendf(nil, "%o %s %s %s\n%s", v.Mode, v.Hash, v.Blob, v.Stamp, strings.Join(path, "/"))
	if v.IsText {
		record = append(record, 0)
		record = append(record, v.Text...)
	}
	_, writeErr := file.Write(record)
	closeErr := file.Close()
	if err := errors.Join(writeErr, closeErr); err != nil {
		return err
	}
	return l.scratch.Rename(recordEntry(dir, path), files.Rename_replace)
}

// The values of readRecord's wantText.
const withText, withoutText = true, false

// readRecord returns a nil path for a record that has gone or is damaged. It drops a text that does not have its hash.
func readRecord(e tree.Entry, wantText bool) ([]string, Version) {
	file, _, err := e.OpenRegular()
	if err != nil {
		return nil, Version{}
	}
	defer file.Close()
	reader := bufio.NewReader(io.LimitReader(file, maxRecord))
	start, _ := reader.ReadString(0) // A record with no text ends here, with io.EOF.
	start, hasText := strings.CutSuffix(start, "\x00")
	header, name, _ := strings.Cut(start, "\n")
	v := parseHeader(header)
	if wantText && hasText {
		text, _ := io.ReadAll(io.LimitReader(reader, maxRecord)) // After an error, the hash differs.
		if sum := sha256.Sum256(text); hex.EncodeToString(sum[:]) == v.Hash {
			v.Text = text
			v.IsText = true
		}
	}
	path, _ := tree.Split(name) // A damaged path comes back as nil.
	return path, v
}

func parseHeader(header string) Version {
	fields := append(strings.Split(header, " "), "", "", "")
	v := Version{State: fsdjob.State{Hash: fields[1]}, Blob: fields[2], Stamp: fields[3]}
	_, _ = fmt.Sscanf(fields[0], "%o", &v.Mode) // A damaged mode stays zero, which is no file's.
	return v
}

func removeRecord(dir int, path []string) error {
	if err := recordEntry(dir, path).Remove(tree.File); !tree.IsMissing(err) {
		return err
	}
	return nil
}
