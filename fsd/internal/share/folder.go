package share

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/protect"
	"quoll/fsd/internal/tree"
)

// A folder is open for the length of one request.
type folder struct {
	*node
	place protect.Location

	// top is where changes go. In a share with a layer, under is the host's folder, and either may be tree.None.
	top, under int
}

// What a folder is opened for. Only a change needs to know which folders above are repositories.
type purpose bool

const toRead, toChange purpose = false, true

// fd is the one that gives the folder its identity.
func (f *folder) fd() int {
	if f.top == tree.NoFD {
		return f.under
	}
	return f.top
}

func (f *folder) at(name string) tree.Entry { return tree.Entry{Dir: f.top, Name: name} }

func (f *folder) close() {
	if len(f.place.Path) > 0 {
		tree.Close(f.top, f.under)
	}
}

// find returns the entry that the guest sees under a name.
func (f *folder) find(name string) (tree.Entry, *tree.Stat, error) {
	if len(f.root.Rules.Hide) > 0 && f.place.Child(name).Hidden() {
		return tree.Entry{}, nil, unix.ENOENT
	}
	return f.findEvenHidden(name)
}

func (f *folder) findEvenHidden(name string) (tree.Entry, *tree.Stat, error) {
	e := f.at(name)
	stat, err := e.Stat()
	if errors.Is(err, unix.ENOENT) && f.under != tree.NoFD && !f.root.Layer.Marked(f.place.Child(name).Path) {
		e.Dir = f.under
		stat, err = e.Stat()
	}
	return e, stat, err
}

// child opens a folder in f. Its node is still f's.
func (f *folder) child(name string, why purpose) (*folder, error) {
	c := &folder{f.node, f.place.Child(name), tree.NoFD, tree.NoFD}
	top, err := f.at(name).OpenDir()
	if err == nil {
		c.top = top
	}
	if f.under != tree.NoFD && (err == nil || errors.Is(err, unix.ENOENT) && !f.root.Layer.Marked(c.place.Path)) {
		if under, underErr := (tree.Entry{Dir: f.under, Name: name}).OpenDir(); underErr == nil {
			c.under, err = under, nil
		} else if !tree.IsMissing(underErr) {
			tree.Close(c.top)
			err = underErr
		}
	}
	if err == nil && why == toChange {
		if err = c.enterToChange(); err != nil {
			c.close()
		}
	}
	return c, err
}

// enterToChange keeps other VMs from changing the folder until the request ends, and then looks at what it is.
func (f *folder) enterToChange() error {
	if f.root.Rules.Protect {
		if err := f.root.locks.LockIfRoot(f.top); err != nil {
			return err
		}
	}
	f.place = f.place.Enter(f.top)
	return nil
}

// path returns the names that led to n when it was last seen.
func (n *node) path() (names []string) {
	for step := n; step.parent != nil && len(names) <= maxDepth; step = step.parent {
		names = append(names, step.name)
	}
	slices.Reverse(names)
	return names
}

// inFolder calls use with the folder that n stands for.
func (n *node) inFolder(why purpose, use func(*folder) error) error {
	if n.kind != tree.Dir {
		return unix.ENOTDIR
	}
	return n.inFolderAt(n.path(), why, func(f *folder) error {
		if err := n.is(f.fd()); err != nil {
			return err
		}
		return use(f)
	})
}

// inFolderAt calls use with whatever folder is at a path in n's share.
func (n *node) inFolderAt(path []string, why purpose, use func(*folder) error) error {
	if len(path) > maxDepth {
		return unix.ENAMETOOLONG
	}
	f := &folder{node: n, top: n.root.FD, under: tree.NoFD}
	if n.root.Layer != nil {
		f.top, f.under = n.root.Layer.Upper, n.root.FD
	}
	f.place = n.root.Rules.Root()
	if why == toChange {
		if err := f.enterToChange(); err != nil {
			return err
		}
	}
	for _, name := range path {
		next, err := f.child(name, why)
		if f.close(); err != nil {
			return stale(err)
		}
		f = next
	}
	defer f.close()
	return use(f)
}

// withName calls use with a name that has been checked.
func (n *node) withName(name []byte, why purpose, use func(f *folder, name string) error) error {
	if err := tree.CheckName(string(name)); err != nil {
		return err
	}
	return n.inFolder(why, func(f *folder) error { return use(f, string(name)) })
}

// atPlace calls use with where n is, having checked that it still is. A root is "." in itself.
func (n *node) atPlace(why purpose, use func(f *folder, e tree.Entry, stat *tree.Stat) error) error {
	parent, name := n.parent, n.name
	if parent == nil {
		parent, name = n, "."
	}
	return parent.inFolder(why, func(f *folder) error {
		find := f.find
		if n.parent == nil {
			find = f.findEvenHidden
		}
		e, stat, err := find(name)
		if err != nil {
			return stale(err)
		} else if f.identify(e, stat) != n.identity {
			return unix.ESTALE
		}
		return use(f, e, stat)
	})
}

// stale turns "it is not where it was" into ESTALE, on which the guest's kernel looks it up again.
func stale(err error) error {
	if tree.IsMissing(err) {
		return unix.ESTALE
	}
	return err
}
