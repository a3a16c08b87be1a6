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
}

// A Purpose says what a directory is opened for. Only a change needs to know which directories above are repositories.
type Purpose bool

// The two purposes.
const (
	ToRead   Purpose = false
	ToChange Purpose = true
)

// fd returns the descriptor that gives the directory its identity.
func (d *Dir) fd() int {
	if d.Upper == tree.NoFD {
		return d.Lower
	}
	return d.Upper
}

func (d *Dir) upperEntry(name string) tree.Entry { return tree.Entry{Dir: d.Upper, Name: name} }
func (d *Dir) lowerEntry(name string) tree.Entry { return tree.Entry{Dir: d.Lower, Name: name} }
func (d *Dir) pathOf(name string) []string       { return d.Location.Child(name).Path }

// HostEntry returns a name in the host's own directory, whether or not a layer covers it.
func (d *Dir) HostEntry(name string) tree.Entry {
	if d.Share.Layer != nil {
		return d.lowerEntry(name)
	}
	return d.upperEntry(name)
}

// close leaves the descriptors of a share's root open, since they are the share's.
func (d *Dir) close() {
	if len(d.Location.Path) > 0 {
		tree.Close(d.Upper, d.Lower)
	}
}

// Find returns the entry that the guest sees under a name.
func (d *Dir) Find(name string) (tree.Entry, *tree.Stat, error) {
	if len(d.Share.Rules.Hide) > 0 && d.Location.Child(name).Hidden() {
		return tree.Entry{}, nil, unix.ENOENT
	}
	return d.findEvenHidden(name)
}

func (d *Dir) findEvenHidden(name string) (tree.Entry, *tree.Stat, error) {
	e := d.upperEntry(name)
	stat, err := e.Stat()
	if errors.Is(err, unix.ENOENT) && d.Lower != tree.NoFD && !d.Share.Layer.Marked(d.pathOf(name)) {
		e = d.lowerEntry(name)
		stat, err = e.Stat()
	}
	return e, stat, err
}

// openChild opens a directory in d. Its Node is still d's.
func (d *Dir) openChild(name string, purpose Purpose) (*Dir, error) {
	child := &Dir{Share: d.Share, Location: d.Location.Child(name), Node: d.Node, Upper: tree.NoFD, Lower: tree.NoFD}
	err := d.openSides(child, name)
	if err == nil && purpose == ToChange {
		err = child.enterToChange()
	}
	if err != nil {
		child.close()
		return nil, err
	}
	return child, nil
}

// openSides gives child its descriptors. It succeeds if the guest sees a directory on either side.
func (d *Dir) openSides(child *Dir, name string) error {
	upper, upperErr := d.upperEntry(name).OpenDir()
	if upperErr == nil {
		child.Upper = upper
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

// enterToChange keeps other VMs from changing the directory until the request ends, and then looks at what it is.
func (d *Dir) enterToChange() error {
	if d.Share.Rules.Protect {
		if err := d.Share.rootLocks.LockIfRoot(d.Upper); err != nil {
			return err
		}
	}
	d.Location = d.Location.Enter(d.Upper)
	return nil
}

// WithDir calls use with the directory that n stands for. It fails with ESTALE if that is no longer where it was.
func (n *Node) WithDir(purpose Purpose, use func(*Dir) error) error {
	if n.Kind != tree.Dir {
		return unix.ENOTDIR
	}
	return n.withDirAt(n.path(), purpose, func(d *Dir) error {
		if err := n.checkIs(d.fd()); err != nil {
			return err
		}
		return use(d)
	})
}

// withDirAt calls use with whatever directory is at a path in n's share.
func (n *Node) withDirAt(path []string, purpose Purpose, use func(*Dir) error) error {
	if len(path) > maxDepth {
		return unix.ENAMETOOLONG
	}
	share := n.Share
	d := &Dir{Share: share, Location: share.Rules.Root(), Node: n, Upper: share.FD, Lower: tree.NoFD}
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
		child, err := d.openChild(name, purpose)
		d.close()
		if err != nil {
			return staleIfMissing(err)
		}
		d = child
	}
	defer d.close()
	return use(d)
}

// WithName is WithDir for a request that also carries a name, which it checks first.
func (n *Node) WithName(name []byte, purpose Purpose, use func(d *Dir, name string) error) error {
	if err := tree.CheckName(string(name)); err != nil {
		return err
	}
	return n.WithDir(purpose, func(d *Dir) error { return use(d, string(name)) })
}

// withEntry calls use with where n is, having checked that it is still there. A share's root is "." in itself.
func (n *Node) withEntry(purpose Purpose, use func(d *Dir, e tree.Entry, stat *tree.Stat) error) error {
	parent, name := n.Parent, n.Name
	if parent == nil {
		parent, name = n, "."
	}
	return parent.WithDir(purpose, func(d *Dir) error {
		find := d.Find
		if n.Parent == nil {
			find = d.findEvenHidden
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
