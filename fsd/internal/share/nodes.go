// Package share serves files.capnp from folders on the host.
//
// It is confined by construction, with Landlock behind it: every file is reached from a root's
// descriptor, one checked name at a time, and never through a link.
package share

import (
	"errors"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	// maxNodes bounds what a guest can make us remember, at about 300 bytes each. Past it, ENOMEM.
	maxNodes = 1 << 20

	// maxDepth bounds the walk to a node. It is as deep as a path of PATH_MAX can go.
	maxDepth = 2048

	maxName = 255
)

// A Root is a shared folder.
type Root struct {
	FD       int
	Writable bool
	device   uint64
}

// An identity tells files apart, as far as the host's file system does.
type identity struct {
	root   *Root
	device uint64
	inode  uint64
	kind   uint32
}

func identify(root *Root, stat *unix.Stat_t) identity {
	return identity{root, device(stat), stat.Ino, mode(stat) & unix.S_IFMT}
}

// A node is a file that the guest knows. It holds no descriptor, only the place where the file was
// last seen, so a folder that the host moves out of the share is out of reach at once.
type node struct {
	identity
	id         uint64
	parent     *node // nil for a root
	name       string
	references uint64
	children   int
	handles    []*handle
	pin        *handle // see setMode
}

type nodes struct {
	byID       map[uint64]*node
	byIdentity map[identity]*node
}

func checkName(name []byte) (string, error) {
	text := string(name)
	switch {
	case len(text) > maxName:
		return "", unix.ENAMETOOLONG
	case text == "" || text == "." || text == ".." || strings.ContainsAny(text, "/\x00"):
		return "", unix.EINVAL
	}
	return text, nil
}

func (s *Server) node(id uint64) (*node, error) {
	if n := s.byID[id]; n != nil {
		return n, nil
	}
	return nil, unix.ESTALE
}

// remember counts a reference to the file that stat describes, which is name in folder.
func (s *Server) remember(folder *node, name string, stat *unix.Stat_t) (*node, error) {
	n := s.byIdentity[identify(folder.root, stat)]
	if n == nil {
		if len(s.byID) >= s.maxNodes {
			return nil, unix.ENOMEM
		}
		n = &node{identity: identify(folder.root, stat), id: s.newID()}
		s.byID[n.id], s.byIdentity[n.identity] = n, n
	}
	if err := s.place(n, folder, name); err != nil {
		return nil, err
	}
	n.references++
	return n, nil
}

func (s *Server) place(n, folder *node, name string) error {
	for above := folder; above != nil; above = above.parent {
		if above == n {
			return unix.ELOOP // A bind mount, or the host has been moving folders meanwhile.
		}
	}
	old := n.parent
	n.parent, n.name = folder, name
	folder.children++
	if old != nil {
		old.children--
		s.collect(old)
	}
	return nil
}

// collect drops n, and then its parents, for as long as nothing needs them.
func (s *Server) collect(n *node) {
	for ; n.parent != nil && n.references == 0 && n.children == 0; n = n.parent {
		s.unpin(n)
		if len(n.handles) > 0 {
			return
		}
		delete(s.byID, n.id)
		if s.byIdentity[n.identity] == n {
			delete(s.byIdentity, n.identity)
		}
		n.parent.children--
	}
}

// gone notes that a file has lost a name. If that was its last, the host may reuse its inode.
func (s *Server) gone(root *Root, stat *unix.Stat_t) {
	if id := identify(root, stat); stat.Nlink <= 1 || id.kind == unix.S_IFDIR {
		delete(s.byIdentity, id)
	}
}

// inFolder calls use with a descriptor of the folder that n stands for.
func (n *node) inFolder(use func(folder int) error) error {
	if n.kind != unix.S_IFDIR {
		return unix.ENOTDIR
	}
	var path []string
	for step := n; step.parent != nil; step = step.parent {
		if path = append(path, step.name); len(path) > maxDepth {
			return unix.ENAMETOOLONG
		}
	}
	fd := n.root.FD
	release := func() {
		if fd != n.root.FD {
			_ = unix.Close(fd)
		}
	}
	defer release()
	for _, name := range slices.Backward(path) {
		next, err := unix.Openat(fd, name, openToSearch|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		if err != nil {
			return stale(err)
		}
		release()
		fd = next
	}
	if err := n.is(fd); err != nil {
		return err
	}
	return use(fd)
}

// atPlace calls use with where n is, having checked that it still is.
func (n *node) atPlace(use func(folder int, name string, stat *unix.Stat_t) error) error {
	folder, name := n.parent, n.name
	if folder == nil {
		folder, name = n, "."
	}
	return folder.inFolder(func(fd int) error {
		var stat unix.Stat_t
		if err := unix.Fstatat(fd, name, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
			return stale(err)
		}
		if identify(n.root, &stat) != n.identity {
			return unix.ESTALE
		}
		return use(fd, name, &stat)
	})
}

func (n *node) is(fd int) error {
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return err
	}
	if identify(n.root, &stat) != n.identity {
		return unix.ESTALE
	}
	return nil
}

// stale turns "it is not where it was" into ESTALE, on which the guest's kernel looks it up again.
func stale(err error) error {
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) {
		return unix.ESTALE
	}
	return err
}
