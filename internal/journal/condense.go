package journal

import (
	"bufio"
	"errors"
	"io"
	"os"

	"quoll/internal/vmdir"
)

// When a file is rotated, the lines that would be lost are condensed into a file of their own. A flood of one class of
// line displaces no line of another class there, and none of the first lines of its own.

const (
	// keptBytes is how much is kept of each class, three times over: of its first lines, of those that are the first
	// about their subject, and of its latest.
	keptBytes = 128 << 10

	// maxStoredLine is above the longest line of any release.
	maxStoredLine = 64 << 10

	// removedNotice follows a count, in the line that tells of removed lines.
	removedNotice = " older lines were removed to make room; the first and the latest of each kind are kept"
)

// A classifier reads a line that we have written. There must be few classes, and a torn line has none.
type classifier func(line []byte) (class, subject string)

// A selector chooses which lines of one class to keep. It must be shown them in order.
type selector struct {
	totalBytes      int
	seenBytes       int
	newSubjectBytes int
	subjects        map[string]bool
}

func (s *selector) keeps(size int, subject string) bool {
	isFirst := s.seenBytes < keptBytes
	isLatest := s.totalBytes-s.seenBytes <= keptBytes
	s.seenBytes += size
	if !s.subjects[subject] && s.newSubjectBytes < keptBytes {
		s.subjects[subject] = true
		if !isFirst {
			s.newSubjectBytes += size
		}
		return true
	}
	return isFirst || isLatest
}

// condense replaces the file's kept lines with a selection from those and from its rotated lines.
// It returns how many lines it has left out.
func (f File) condense(classify classifier) (leftOut int, _ error) {
	sources := []string{string(f) + vmdir.KeptSuffix, string(f) + vmdir.RotatedSuffix}
	selectors := map[string]*selector{}
	err := eachLine(sources, func(line []byte) {
		class, _ := classify(line)
		if selectors[class] == nil {
			selectors[class] = &selector{subjects: map[string]bool{}}
		}
		selectors[class].totalBytes += len(line)
	})
	if err != nil || len(selectors) == 0 {
		return 0, err
	}

	kept, err := os.OpenFile(string(f)+vmdir.NewKeptSuffix, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return 0, err
	}
	defer os.Remove(kept.Name())
	defer kept.Close()
	out := bufio.NewWriter(kept)
	err = eachLine(sources, func(line []byte) {
		class, subject := classify(line)
		selector := selectors[class]
		//guard:keeping-the-first-lines
		if class != "" && selector != nil && selector.keeps(len(line), subject) {
			// Flush reports a failure of either write.
			_, _ = out.Write(line)
			_ = out.WriteByte('\n')
		} else {
			leftOut++
		}
	})
	if err != nil {
		return 0, err
	}
	if err := out.Flush(); err != nil {
		return 0, err
	}
	if err := kept.Sync(); err != nil {
		return 0, err
	}
	return leftOut, os.Rename(kept.Name(), string(f)+vmdir.KeptSuffix)
}

// eachLine visits the lines of several files. It skips a file that does not exist, and splits a line that is too long.
func eachLine(paths []string, visit func([]byte)) error {
	for _, path := range paths {
		if err := eachLineOf(path, visit); err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
	}
	return nil
}

func eachLineOf(path string, visit func([]byte)) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	reader := bufio.NewReaderSize(file, maxStoredLine)
	for {
		line, _, err := reader.ReadLine()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		visit(line)
	}
}
