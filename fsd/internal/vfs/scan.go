package vfs

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/tree"
)

// A scan's result stands for this many times as long as it took, so that scans take a bounded part of fsd's time.
const scanPause = 10

var (
	errScanDone       = errors.New("the scan has found what it was for")
	errScanIncomplete = errors.New("the share cannot be scanned whole")
)

// A sharePath is a path in one of the shares.
type sharePath struct {
	share *Share
	names []string
}

type scanner struct {
	entriesLeft int
	visit       func(d *Dir, name string, stat *tree.Stat) error

	// incomplete says that a directory was skipped which a guest may have put out of reach.
	incomplete bool
}

// scan visits every regular file under a path, except those that are hidden. The share must have no layer.
// visit may end the scan with errScanDone, which scan then returns.
func (fs *FS) scan(start sharePath, visit func(*Dir, string, *tree.Stat) error) error {
	s := scanner{entriesLeft: fs.Limits.ScannedEntries, visit: visit}
	err := start.share.root.withDirAt(start.names, ToRead, s.scanDir)
	if err == nil && s.incomplete {
		return errScanIncomplete
	}
	return err
}

func (s *scanner) scanDir(d *Dir) error {
	d.Location = d.Location.Enter(d.Upper)
	return tree.Each(d.Upper, func(e tree.Entry) error {
		s.entriesLeft--
		if s.entriesLeft < 0 {
			return errScanIncomplete
		}
		_, stat, err := d.Find(e.Name)
		switch {
		case tree.IsMissing(err):
			return nil
		case err != nil:
			return err
		case stat.Kind() == tree.File:
			return s.visit(d, e.Name, stat)
		case stat.Kind() == tree.Dir:
			return s.descend(d, e.Name, stat)
		}
		return nil
	})
}

func (s *scanner) descend(d *Dir, name string, stat *tree.Stat) error {
	if len(d.Location.Path) >= tree.MaxDepth || !ownerCanList(stat.FullMode()) {
		s.incomplete = true
		return nil
	}
	child, err := d.openChild(name, ToRead)
	if err == nil {
		defer child.close()
		err = s.scanDir(child)
	}
	if tree.IsMissing(err) || errors.Is(err, unix.EACCES) {
		return nil // It has gone, or is another user's.
	}
	return err
}

// nextScanTime returns until when the result of a scan that has just ended stands.
func nextScanTime(began time.Time) time.Time { return time.Now().Add(scanPause * time.Since(began)) }
