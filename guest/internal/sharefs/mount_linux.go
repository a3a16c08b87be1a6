// Package sharefs is the FUSE server of the shares. It turns the kernel's requests into fsd's, and fsd's notices into
// invalidations of the kernel's caches. It trusts both, and enforces nothing: fsd decides what the guest may do.
package sharefs

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"quoll/guest/internal/filelocks"
	"quoll/guest/internal/fsdclient"
	"quoll/guest/internal/privatedir"
	"quoll/internal/ipc/filewire"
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
	mappable    mappableFiles

	private  *privatedir.Dir
	loopback *fs.LoopbackRoot

	// mountClone is the mount as a replay uses it: writable, whatever is mounted over it.
	mountClone int
	replay     atomic.Pointer[replay]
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
	reply, errno := s.root.call(fsdclient.MayRetry, fillGetAttr)
	if errno != 0 {
		return errno
	}
	s.root.watched.Store(attrOf(reply).Watched())
	s.sharesLocks = reply.SharesLocks()
	if err := os.MkdirAll(config.Path, 0o755); err != nil {
		return err
	}
	options := s.mountOptions(attrOf(reply).Inode())
	raw := rawFS{RawFileSystem: fs.NewNodeFS(s.root, options), sharesLocks: s.sharesLocks}
	server, err := fuse.NewServer(raw, config.Path, &options.MountOptions)
	if err != nil {
		return err
	}
	go server.Serve()
	s.mountClone, err = unix.OpenTree(unix.AT_FDCWD, config.Path, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil || !config.ReadOnly {
		return err
	}
	return unix.MountSetattr(unix.AT_FDCWD, config.Path, 0, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
}

func (s *share) mountOptions(rootInode uint64) *fs.Options {
	// The kernel need not drop setuid bits itself: the mount is nosuid, and the host's kernel drops them on a write.
	const capabilities = fuse.CAP_NO_OPENDIR_SUPPORT | fuse.CAP_HANDLE_KILLPRIV_V2 | fuse.CAP_DIRECT_IO_ALLOW_MMAP
	return &fs.Options{
		NegativeTimeout: new(briefCache),
		NullPermissions: true,
		RootStableAttr:  &fs.StableAttr{Ino: rootInode},
		MountOptions: fuse.MountOptions{
			Name:               "quoll",
			FsName:             "quoll",
			DirectMountStrict:  true,
			DirectMountFlags:   syscall.MS_NOSUID | syscall.MS_NODEV,
			AllowOther:         true,
			Options:            []string{"default_permissions"},
			MaxWrite:           filewire.MaxData,
			DisableXAttrs:      true,
			DisableReadDirPlus: true,
			DisableSplice:      true,
			ExtraCapabilities:  capabilities,
			EnableLocks:        s.sharesLocks, // Otherwise the kernel keeps locks to itself.
		},
	}
}
