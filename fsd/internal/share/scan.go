package share

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/tree"
)

const (
	// maxScanned bounds the entries that are looked at in one scan of a share. Past it, the change that needed the scan is refused.
	maxScanned = 1 << 20

	// A scan's result stands for this many times as long as it took, so that scans take a bounded part of fsd's time.
	scanRest = 10
)

var (
	errScanDone       = errors.New("the scan has found what it was for")
	errScanIncomplete = errors.New("the share cannot be scanned whole")
)

// A scan visits every regular file in a share with no layer, but for those that are hidden.
type scan struct {
	left  int
	visit func(f *folder, name string, stat *tree.Stat) error

	// incomplete says that it has passed over a folder that a guest may have put out of reach.
	incomplete bool
}

// scanFrom scans what is under a path in n's share. visit may end it with errScanDone, which it returns.
func (s *Server) scanFrom(n *node, path []string, visit func(*folder, string, *tree.Stat) error) error {
	sc := scan{left: s.maxScanned, visit: visit}
	err := n.inFolderAt(path, toRead, sc.folder)
	if err == nil && sc.incomplete {
		return errScanIncomplete
	}
	return err
}

func (sc *scan) folder(f *folder) error {
	f.place = f.place.Enter(f.top)
	return tree.Each(f.top, func(e tree.Entry) error {
		sc.left--
		if sc.left < 0 {
			return errScanIncomplete
		}
		_, stat, err := f.find(e.Name)
		switch {
		case tree.IsMissing(err):
			return nil
		case err != nil:
			return err
		case stat.Kind() == tree.File:
			return sc.visit(f, e.Name, stat)
		case stat.Kind() == tree.Dir:
			return sc.descend(f, e.Name, stat)
		}
		return nil
	})
}

func (sc *scan) descend(f *folder, name string, stat *tree.Stat) error {
	const readAndSearch = unix.S_IRUSR | unix.S_IXUSR
	if len(f.place.Path) >= tree.MaxDepth || stat.FullMode()&readAndSearch != readAndSearch {
		sc.incomplete = true
		return nil
	}
	inner, err := f.child(name, toRead)
	if err == nil {
		defer inner.close()
		err = sc.folder(inner)
	}
	if tree.IsMissing(err) || errors.Is(err, unix.EACCES) { // It has gone, or is another user's.
		return nil
	}
	return err
}

// restUntil returns until when the result of a scan that has just ended stands.
func restUntil(began time.Time) time.Time { return time.Now().Add(scanRest * time.Since(began)) }
