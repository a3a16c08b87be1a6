// Package sharefs is the FUSE server of the shares. It turns the kernel's requests into fsd's, and fsd's notices into
// invalidations of the kernel's caches. It trusts both, and enforces nothing: fsd decides what the guest may do.
package sharefs

import (
	"cmp"
	"fmt"
	"net/url"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"quoll/guest/internal/absent"
	"quoll/guest/internal/filelocks"
	"quoll/guest/internal/fsdclient"
	"quoll/guest/internal/fusemount"
	"quoll/guest/internal/mappings"
	"quoll/guest/internal/port"
	"quoll/guest/internal/privatedir"
	"quoll/guest/internal/privatemount"
	"quoll/guest/internal/replay"
	"quoll/guest/internal/sidecar"
	"quoll/guest/internal/writebehind"
	"quoll/internal/ipc/agentwire"
	"quoll/schemas/agent"
)

// privateDevice keeps the inode numbers of private files apart from the host's.
const privateDevice = 1 << 30

// A share is one mount.
type share struct {
	bindings
	client *fsdclient.Client
	root   *node
	owner  fuse.Owner

	// sharesLocks says that locks in this share are the host's too.
	sharesLocks bool
	hostLocks   *filelocks.Registry
	deadlocks   filelocks.DeadlockDetector
	mappable    mappings.Files[*file]

	private  *privatedir.Dir
	loopback *fs.LoopbackRoot
	mounts   atomic.Pointer[privatemount.Mounts]
	sidecar  *sidecar.Store
	absent   absent.Table
	deferred writebehind.Set

	// unlocking is held while a mode on the host is other than the guest has set it.
	unlocking sync.Mutex

	mounted atomic.Pointer[fusemount.Mount]
	replays replay.Stage
}

// MountAll mounts the shares, whose order is fsd's, and serves them until the process ends.
func MountAll(configs []agent.Share, owner fuse.Owner) error {
	client, err := fsdclient.Dial()
	if err != nil {
		return err
	}
	hostLocks := filelocks.NewRegistry(client)
	rootIDs := map[string]uint64{}
	for i, config := range configs {
		rootIDs[config.Path] = uint64(i + 1)
	}
	// A share inside another is mounted after it.
	slices.SortFunc(configs, func(a, b agent.Share) int { return cmp.Compare(a.Path, b.Path) })
	var shares []*share
	for _, config := range configs {
		s := &share{client: client, hostLocks: hostLocks, owner: owner}
		s.orphans = map[uint64]*node{}
		if err := s.mount(config, rootIDs[config.Path]); err != nil {
			return fmt.Errorf("cannot mount a share at %s: %w", config.Path, err)
		}
		shares = append(shares, s)
	}
	go followHost(client.Notices, shares)
	return nil
}

func (s *share) mount(config agent.Share, rootID uint64) error {
	private, err := privatedir.Open(config)
	if err != nil {
		return err
	}
	s.private = private
	s.loopback = &fs.LoopbackRoot{Path: private.OnDisk(nil), Dev: privateDevice}
	s.root = s.newNode()
	s.root.hostID = rootID
	s.root.lastPlace.Store(private.RootPlace())
	reply, errno := s.root.call(fsdclient.MayRetry, fsdclient.FillGetAttr)
	if errno != 0 {
		return errno
	}
	attr := s.attrOf(reply)
	s.root.noteAttr(attr)
	s.sharesLocks = reply.SharesLocks()
	s.sidecar = sidecar.Open(sidecarPath(config))
	s.root.sidecar.Store(s.sidecar.Find(nil, attr.Mode&syscall.S_IFMT))
	mounted, err := fusemount.New(s.root, fusemount.Config{
		Path:        config.Path,
		RootInode:   attr.Ino,
		IsFile:      attr.Mode&syscall.S_IFMT == syscall.S_IFREG,
		SharesLocks: s.sharesLocks,
		IsEmulated:  port.HasKernelArgument(agentwire.EmulatedArgument),
		MaxData:     s.client.Window.MaxData(),
	})
	if err != nil {
		return err
	}
	s.mounted.Store(mounted)
	if config.ReadOnly {
		return unix.MountSetattr(unix.AT_FDCWD, config.Path, 0, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
	}
	if private.HasPatterns() && mounted.CanExpire() {
		s.mounts.Store(privatemount.New(mounted.Root))
		for _, dir := range private.TopDirs() {
			// The first look-up makes the name known, and the second mounts it.
			for range 2 {
				_ = unix.Faccessat(mounted.Root, dir, unix.F_OK, 0) // Its parent may have gone from the host.
			}
		}
	}
	return nil
}

func sidecarPath(config agent.Share) string {
	if config.Temporary {
		return ""
	}
	return filepath.Join(privatedir.Root, "attributes", url.PathEscape(config.Path))
}
