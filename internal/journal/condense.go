package journal

import (
	"bufio"
	"errors"
	"io"
	"os"
)

const (
	// keptShare is how much is kept of each class of line, three times over: of its first lines,
	// of those that are the first about their subject, and of its latest.
	keptShare = 128 << 10

	// maxStoredLine is above the longest line of any release.
	maxStoredLine = 64 << 10

	// thinnedOut follows a count, in the line that tells of it.
	thinnedOut = " older lines were removed to make room; the first and the latest of each kind are kept"
)

// A classifier reads a line of our own. Classes must be few, and a torn line has none.
type classifier func(line []byte) (class, subject string)

// A keeper chooses among the lines of one class, in order.
type keeper struct {
	total, passed, novel int // bytes
	subjects             map[string]bool
}

func (k *keeper) keeps(size int, subject string) bool {
	isFirst, isLatest := k.passed < keptShare, k.total-k.passed <= keptShare
	k.passed += size
	if !k.subjects[subject] && k.novel < keptShare {
		k.subjects[subject] = true
		if !isFirst {
			k.novel += size
		}
		return true
	}
	return isFirst || isLatest
}

// condense moves lines from older to the end of kept, and thins that out. A flood of one class
// displaces no line of another, and none of the first of its own.
func condense(kept, older string, classify classifier) (leftOut int, err error) {
	keepers := map[string]*keeper{}
	err = eachLine([]string{kept, older}, func(line []byte) {
		class, _ := classify(line)
		if keepers[class] == nil {
			keepers[class] = &keeper{subjects: map[string]bool{}}
		}
		keepers[class].total += len(line)
	})
	if err != nil || len(keepers) == 0 {
		return 0, err
	}
	draft, err := os.OpenFile(kept+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return 0, err
	}
	defer os.Remove(draft.Name())
	defer draft.Close()
	out := bufio.NewWriter(draft)
	err = eachLine([]string{kept, older}, func(line []byte) {
		class, subject := classify(line)
		if k := keepers[class]; class != "" && k != nil && k.keeps(len(line), subject) {
			_, _ = out.Write(line) // Flush says if this failed.
			_ = out.WriteByte('\n')
		} else {
			leftOut++
		}
	})
	if err := errors.Join(err, out.Flush(), draft.Sync()); err != nil {
		return 0, err
	}
	return leftOut, os.Rename(draft.Name(), kept)
}

// eachLine passes over a file that does not exist, and gives a line that is too long in pieces.
func eachLine(paths []string, take func([]byte)) error {
	for _, path := range paths {
		file, err := os.Open(path)
		if errors.Is(err, os.ErrNotExist) {
			continue
		} else if err != nil {
			return err
		}
		reader := bufio.NewReaderSize(file, maxStoredLine)
		for err == nil {
			var line []byte
			if line, _, err = reader.ReadLine(); err == nil {
				take(line)
			}
		}
		_ = file.Close() // It was only read.
		if !errors.Is(err, io.EOF) {
			return err
		}
	}
	return nil
}
