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

// scan visits each of the host's regular files under a path, except those that are hidden. The share has no Layer.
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
	d.Location = d.Location.Enter(d.Upper, d.Held)
	return tree.Each(d.Upper, func(e tree.Entry) error {
		s.entriesLeft--
		if s.entriesLeft < 0 {
			return errScanIncomplete
		}
		stat, err := e.Stat()
		switch {
		case tree.IsMissing(err) || d.Location.Child(e.Name).Hidden():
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
	fd, err := d.upperEntry(name).OpenDir()
	if err == nil {
		held, _ := d.LayerEntry(name).OpenDir() // Most directories hold nothing.
		child := &Dir{Share: d.Share, Location: d.Location.Child(name), Upper: fd, Lower: tree.NoFD, Held: held}
		defer child.Close()
		err = s.scanDir(child)
	}
	if tree.IsMissing(err) || errors.Is(err, unix.EACCES) {
		return nil // It has gone, or is another user's.
	}
	return err
}

// nextScanTime returns until when the result of a scan that has just ended stands.
func nextScanTime(began time.Time) time.Time { return time.Now().Add(scanPause * time.Since(began)) }
