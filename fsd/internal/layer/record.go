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
)

// A record is a file that holds a path and a Version of it, and is named for the path's hash.
// It has "MODE HASH BLOB STAMP" on one line, of which the last three may be missing. Then comes the path,
// and then a NUL and the text if that is kept.

// maxRecord is more than a record of the longest path and text takes.
const maxRecord = jobwire.MaxShown + 1<<20

func recordOf(folder int, path []string) tree.Entry {
	sum := sha256.Sum256([]byte(strings.Join(path, "/")))
	return tree.Entry{Folder: folder, Name: hex.EncodeToString(sum[:])}
}

// writeRecord replaces a record, whole or not at all.
func (l *Layer) writeRecord(folder int, path []string, v Version) error {
	_ = l.scratch.Remove(tree.File) // Left by a crash, if it is there.
	file, err := l.scratch.Create(0o600)
	if err != nil {
		return err
	}
	record := fmt.Appendf(nil, "%o %s %s %s\n%s", v.Mode, v.Hash, v.Blob, v.Stamp, strings.Join(path, "/"))
	if v.IsText {
		record = append(append(record, 0), v.Text...)
	}
	_, err = file.Write(record)
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	return l.scratch.MoveTo(recordOf(folder, path), files.Rename_replace)
}

// readRecord returns no path for a record that has gone or is damaged. It drops a text that does not have its hash.
func readRecord(e tree.Entry, withText bool) (path []string, v Version) {
	file, _, err := e.Read()
	if err != nil {
		return nil, v
	}
	defer file.Close()
	reader := bufio.NewReader(io.LimitReader(file, maxRecord))
	start, _ := reader.ReadString(0) // With no text, this is all of it.
	head, name, _ := strings.Cut(strings.TrimSuffix(start, "\x00"), "\n")
	fields := append(strings.Split(head, " "), "", "", "")
	_, _ = fmt.Sscanf(fields[0], "%o", &v.Mode) // Then it is no file's mode.
	v.Hash, v.Blob, v.Stamp = fields[1], fields[2], fields[3]
	if withText && strings.HasSuffix(start, "\x00") {
		text, _ := io.ReadAll(io.LimitReader(reader, maxRecord)) // Then the hash differs.
		if sum := sha256.Sum256(text); hex.EncodeToString(sum[:]) == v.Hash {
			v.Text, v.IsText = text, true
		}
	}
	path, _ = tree.Split(name)
	return path, v
}

func removeRecord(folder int, path []string) error {
	if err := recordOf(folder, path).Remove(tree.File); !tree.Missing(err) {
		return err
	}
	return nil
}
