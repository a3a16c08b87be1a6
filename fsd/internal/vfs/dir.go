package vfs

import (
	"errors"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/protect"
	"quoll/fsd/internal/tree"
)

// A Dir is a directory as the guest sees it. It is open for no longer than one request.
type Dir struct {
	Share    *Share
	Location protect.Location

	// Node is the directory's own in a Dir that WithDir has opened. In a walk, it is where the walk began.
	Node *Node

	// Upper is where changes go. Without a layer, that is the host's directory, and Lower is tree.NoFD. With one,
	// Lower is the host's directory, and either may be tree.NoFD.
	Upper, Lower int

	// Held is the directory in the share's Held, or tree.NoFD. If only that has it, Upper is tree.NoFD.
	Held int

	// isOnTrail says that Upper is a descriptor of the share's Trail.
	isOnTrail bool
}

// A Purpose says what a directory is opened for. Only a change may need to know which ones above are repositories.
type Purpose bool

// The two purposes.
const (
	ToRead   Purpose = false
	ToChange Purpose = true
)

// FD returns the descriptor that gives the directory its identity.
func (d *Dir) FD() int {
	switch {
	case d.Upper != tree.NoFD:
		return d.Upper
	case d.Lower != tree.NoFD:
		return d.Lower
	}
	return d.Held
}

// Sides returns the host's directory and the layer's. Either may be tree.NoFD.
func (d *Dir) Sides() (host, layer int) {
	if d.Share.Layer != nil {
		return d.Lower, d.Upper
	}
	return d.Upper, d.Held
}

func (d *Dir) upperEntry(name string) tree.Entry { return tree.Entry{Dir: d.Upper, Name: name} }
func (d *Dir) lowerEntry(name string) tree.Entry { return tree.Entry{Dir: d.Lower, Name: name} }

// PathOf returns the path of a name in the directory.
func (d *Dir) PathOf(name string) []string { return d.Location.Child(name).Path }

// HostEntry returns a name in the host's own directory, whether or not a layer covers it.
func (d *Dir) HostEntry(name string) tree.Entry {
	host, _ := d.Sides()
	return tree.Entry{Dir: host, Name: name}
}

// LayerEntry returns a name in the layer's directory.
func (d *Dir) LayerEntry(name string) tree.Entry {
	_, layer := d.Sides()
	return tree.Entry{Dir: layer, Name: name}
}

// Close is for a Dir from OpenChild. It leaves the descriptors of a share's root open, since they are the share's.
func (d *Dir) Close() {
	if len(d.Location.Path) == 0 {
		return
	}
	if !d.isOnTrail {
		tree.Close(d.Upper)
	}
	tree.Close(d.Lower, d.Held)
}

// Find returns the entry that the guest sees under a name.
func (d *Dir) Find(name string) (tree.Entry, *tree.Stat, error) {
	if len(d.Share.Rules.Hide) > 0 && d.Location.Child(name).Hidden() {
		return tree.Entry{}, nil, unix.ENOENT
	}
	return d.FindEvenHidden(name)
}

// FindEvenHidden is Find as if the share's rules hid nothing.
func (d *Dir) FindEvenHidden(name string) (tree.Entry, *tree.Stat, error) {
	if d.Share.Held != nil {
		return d.findHeldOrHost(name)
	}
	e := d.upperEntry(name)
	stat, err := e.Stat()
	if errors.Is(err, unix.ENOENT) && d.Lower != tree.NoFD && !d.Share.Layer.Marked(d.PathOf(name)) {
		e = d.lowerEntry(name)
		stat, err = e.Stat()
	}
	return e, stat, err
}

// findHeldOrHost prefers what is held. A directory that both sides have is the host's.
func (d *Dir) findHeldOrHost(name string) (tree.Entry, *tree.Stat, error) {
	host, held := d.HostEntry(name), d.LayerEntry(name)
	hostStat, hostErr := host.Stat()
	heldStat, heldErr := held.Stat()
	switch {
	case heldErr == nil && hostErr == nil && heldStat.Kind() == tree.Dir && hostStat.Kind() == tree.Dir:
	case heldErr == nil:
		return held, heldStat, nil
	case hostErr == nil && d.Share.Held.Marked(d.PathOf(name)):
		hostErr = unix.ENOENT
	}
	return host, hostStat, hostErr
}

// OpenChild opens a directory in d. Its Node is still d's.
func (d *Dir) OpenChild(name string, purpose Purpose) (*Dir, error) {
	const byTrail = false
	return d.openChild(name, purpose, byTrail)
}

func (d *Dir) openChild(name string, purpose Purpose, byTrail bool) (*Dir, error) {
	child := &Dir{Share: d.Share, Location: d.Location.Child(name), Node: d.Node}
	child.Upper, child.Lower, child.Held = tree.NoFD, tree.NoFD, tree.NoFD
	err := d.openSides(child, name, d.openUpper(child, name, purpose, byTrail))
	if err == nil && purpose == ToChange {
		err = child.enterToChange()
	}
	if err != nil {
		child.Close()
		return nil, err
	}
	return child, nil
}

// openSides gives child its other descriptors. It succeeds if the guest sees a directory on either side.
func (d *Dir) openSides(child *Dir, name string, upperErr error) error {
	if d.Share.Held != nil {
		return d.openHeldSide(child, name, upperErr)
	}
	if d.Lower == tree.NoFD {
		return upperErr
	}
	if upperErr != nil {
		isCovered := !errors.Is(upperErr, unix.ENOENT) || d.Share.Layer.Marked(child.Location.Path)
		if isCovered {
			return upperErr
		}
	}
	lower, err := d.lowerEntry(name).OpenDir()
	if tree.IsMissing(err) {
		return upperErr
	}
	if err != nil {
		return err
	}
	child.Lower = lower
	return nil
}

// openUpper saves the rootlock from opening the directory again, if it can.
func (d *Dir) openUpper(child *Dir, name string, purpose Purpose, byTrail bool) (err error) {
	e := d.upperEntry(name)
	if byTrail {
		child.Upper, err = d.Share.Trail.Next(e)
		if err == nil {
			child.isOnTrail = true
			return nil
		}
	}
	if purpose == ToChange && d.Share.Rules.Protect {
		child.Upper, err = e.OpenDirToRead()
		if err == nil {
			return nil
		}
	}
	child.Upper, err = e.OpenDir()
	return err
}

func (d *Dir) openHeldSide(child *Dir, name string, hostErr error) error {
	held, err := d.LayerEntry(name).OpenDir()
	switch {
	case err == nil:
		child.Held = held
		if tree.IsMissing(hostErr) {
			return nil
		}
	case !errors.Is(err, unix.ENOENT):
		return err
	case d.Share.Held.Marked(child.Location.Path):
		return unix.ENOENT
	}
	return hostErr
}

// enterToChange keeps other VMs from changing the directory until the request ends, and then looks at what it is.
func (d *Dir) enterToChange() error {
	if d.Share.Rules.Protect && d.Upper != tree.NoFD {
		lock := d.Share.rootLocks.LockIfRoot
		if d.Upper == d.Share.FD {
			lock = d.Share.rootLocks.LockOwn
		}
		if err := lock(d.Upper); err != nil {
			return err
		}
	}
	if d.staysOpen() {
		d.Location = d.Location.EnterLazily(d.Upper, d.Held)
	} else {
		d.Location = d.Location.Enter(d.Upper, d.Held)
	}
	return nil
}

// maxOpenDepth bounds the directories that a walk keeps open behind it.
const maxOpenDepth = 16

func (d *Dir) staysOpen() bool { return len(d.Location.Path) <= maxOpenDepth }
