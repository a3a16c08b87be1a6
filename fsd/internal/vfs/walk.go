package vfs

import (
	"golang.org/x/sys/unix"

	"quoll/fsd/internal/tree"
)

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
	byTrail := purpose == ToChange && len(path) <= maxOpenDepth && share.Trail.Begin()
	if byTrail {
		defer share.Trail.End()
	}
	for _, name := range path {
		child, err := d.openChild(name, purpose, byTrail)
		if d.staysOpen() {
			defer d.Close()
		} else {
			d.Close()
		}
		if err != nil {
			return staleIfMissing(err)
		}
		d = child
		byTrail = d.isOnTrail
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
