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
}

// A Purpose says what a directory is opened for. Only a change needs to know which directories above are repositories.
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
	if len(d.Location.Path) > 0 {
		tree.Close(d.Upper, d.Lower, d.Held)
	}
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
	child := &Dir{Share: d.Share, Location: d.Location.Child(name), Node: d.Node}
	child.Upper, child.Lower, child.Held = tree.NoFD, tree.NoFD, tree.NoFD
	err := d.openSides(child, name, purpose)
	if err == nil && purpose == ToChange {
		err = child.enterToChange()
	}
	if err != nil {
		child.Close()
		return nil, err
	}
	return child, nil
}

// openSides gives child its descriptors. It succeeds if the guest sees a directory on either side.
func (d *Dir) openSides(child *Dir, name string, purpose Purpose) error {
	upper, upperErr := d.openUpper(name, purpose)
	if upperErr == nil {
		child.Upper = upper
	}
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
func (d *Dir) openUpper(name string, purpose Purpose) (int, error) {
	if purpose == ToChange && d.Share.Rules.Protect {
		if fd, err := d.upperEntry(name).OpenDirToRead(); err == nil {
			return fd, nil
		}
	}
	return d.upperEntry(name).OpenDir()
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

// WithDir calls use with the directory that n stands for. It fails with ESTALE if that is no longer where it was.
func (n *Node) WithDir(purpose Purpose, use func(*Dir) error) error {
	if n.Kind != tree.Dir {
		return unix.ENOTDIR
	}
	return n.withDirAt(n.Path(), purpose, func(d *Dir) error {
		if err := n.checkIs(d.FD()); err != nil {
			return err
		}
		return use(d)
	})
}

// WithDirAt calls use with whatever directory is at a path. Its Node is the share's root.
func (s *Share) WithDirAt(path []string, purpose Purpose, use func(*Dir) error) error {
	return s.root.withDirAt(path, purpose, use)
}

// withDirAt calls use with whatever directory is at a path in n's share.
func (n *Node) withDirAt(path []string, purpose Purpose, use func(*Dir) error) error {
	if len(path) > maxDepth {
		return unix.ENAMETOOLONG
	}
	share := n.Share
	d := &Dir{Share: share, Location: share.Rules.Root(), Node: n, Upper: share.FD, Lower: tree.NoFD, Held: tree.NoFD}
	if share.Held != nil {
		d.Held = share.Held.Upper
	}
	if share.Layer != nil {
		d.Upper = share.Layer.Upper
		d.Lower = share.FD
	}
	if purpose == ToChange {
		if err := d.enterToChange(); err != nil {
			return err
		}
	}
	for _, name := range path {
		child, err := d.OpenChild(name, purpose)
		if d.staysOpen() {
			defer d.Close()
		} else {
			d.Close()
		}
		if err != nil {
			return staleIfMissing(err)
		}
		d = child
	}
	defer d.Close()
	return use(d)
}

// WithName is WithDir for a request that also carries a name, which it checks first.
func (n *Node) WithName(name []byte, purpose Purpose, use func(d *Dir, name string) error) error {
	if err := tree.CheckName(string(name)); err != nil {
		return err
	}
	return n.WithDir(purpose, func(d *Dir) error { return use(d, string(name)) })
}

// WithEntry calls use with where n is, having checked that it is still there. A share's root is "." in itself.
func (n *Node) WithEntry(purpose Purpose, use func(d *Dir, e tree.Entry, stat *tree.Stat) error) error {
	parent, name := n.Parent, n.Name
	if parent == nil {
		parent, name = n, "."
	}
	return parent.WithDir(purpose, func(d *Dir) error {
		find := d.Find
		if n.Parent == nil {
			find = d.FindEvenHidden
		}
		e, stat, err := find(name)
		if err != nil {
			return staleIfMissing(err)
		}
		if d.identify(e, stat) != n.identity {
			return unix.ESTALE
		}
		return use(d, e, stat)
	})
}

// staleIfMissing turns "it is not where it was" into ESTALE, on which the guest's kernel looks the path up again.
func staleIfMissing(err error) error {
	if tree.IsMissing(err) {
		return unix.ESTALE
	}
	return err
}
