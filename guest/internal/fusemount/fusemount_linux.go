// Package fusemount mounts a share's tree of nodes. It has the mount's options, and stands between the kernel and the
// FUSE library for what the library would keep from a node or do otherwise. It trusts the kernel.
package fusemount

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"quoll/internal/fusedev"
)

// These are how long the kernel may cache names and attributes. Contents are checked at each open.
const (
	// LongCache is for what the host will send a notice of. It bounds the few changes of attributes that the host's
	// kernel does not report.
	LongCache  = 5 * time.Minute
	BriefCache = time.Second

	// NoCache is not zero, since the library would replace that with its default.
	NoCache = time.Nanosecond
)

// A Config describes a mount.
type Config struct {
	Path      string
	RootInode uint64

	// IsFile says that the root is a regular file.
	IsFile bool

	// SharesLocks has the nodes serve locks. Otherwise the kernel keeps those to itself.
	SharesLocks bool

	// IsEmulated says that the CPUs run in turns.
	IsEmulated bool

	// MaxData bounds one read or write.
	MaxData int
}

// A Mount is being served.
type Mount struct {
	// Server has answered INIT, and sends the notifications. Device answers the other requests.
	*fuse.Server
	*fusedev.Device
	fd int

	// Root is the mount point. Clone is the mount as the server itself uses it: writable, with nothing mounted over it.
	Root, Clone int
}

// New mounts a tree, and serves it until the process ends.
func New(root fs.InodeEmbedder, config Config) (*Mount, error) {
	device, err := attach(config)
	if err != nil {
		return nil, err
	}
	m := &Mount{fd: device}
	options := options(config)
	options.ServerCallbacks = m
	raw := rawFS{RawFileSystem: fs.NewNodeFS(root, options), config: config}
	m.Server, err = fuse.NewServer(raw, fmt.Sprint("/dev/fd/", device), &options.MountOptions)
	if err != nil {
		return nil, err
	}
	m.Device, err = fusedev.New(device, raw, &options.MountOptions)
	if err != nil {
		return nil, err
	}
	if config.IsEmulated {
		m.SuitEmulator()
	}
	m.KeepReading()
	m.Root, err = unix.OpenTree(unix.AT_FDCWD, config.Path, unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return nil, err
	}
	m.setReadAhead(config.MaxData)
	m.Clone, err = unix.OpenTree(unix.AT_FDCWD, config.Path, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	return m, err
}

// attach makes the mount point and the mount, and returns the descriptor on which its requests come.
func attach(config Config) (int, error) {
	kind := syscall.S_IFDIR
	dir := config.Path
	if config.IsFile {
		kind = syscall.S_IFREG
		dir = filepath.Dir(dir)
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return 0, err
	}
	if config.IsFile {
		_ = unix.Mknod(config.Path, syscall.S_IFREG|0o644, 0) // It may exist. If it is still missing, the mount fails.
	}
	device, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	const fixed = "user_id=0,group_id=0,allow_other,default_permissions"
	options := fmt.Sprintf("fd=%d,rootmode=%o,max_read=%d,%s", device, kind, config.MaxData, fixed)
	return device, unix.Mount("quoll", config.Path, "fuse.quoll", 0, options)
}

func options(config Config) *fs.Options {
	// With the second, the kernel leaves it to the nodes to drop setuid bits, and asks for them less often.
	const capabilities = fuse.CAP_NO_OPENDIR_SUPPORT | fuse.CAP_HANDLE_KILLPRIV_V2 | fuse.CAP_DIRECT_IO_ALLOW_MMAP
	return &fs.Options{
		NegativeTimeout: new(BriefCache),
		NullPermissions: true,
		RootStableAttr:  &fs.StableAttr{Ino: config.RootInode},
		MountOptions: fuse.MountOptions{
			MaxWrite:          config.MaxData,
			DisableSplice:     true,
			ExtraCapabilities: capabilities,
			EnableLocks:       config.SharesLocks,
			MaxStackDepth:     2, // Private files are on an overlay, and are passed through to that.
		},
	}
}

// setReadAhead ignores its errors, since reads are only slower without it.
func (m *Mount) setReadAhead(size int) {
	var stat unix.Statx_t
	_ = unix.Statx(m.Root, "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, 0, &stat)
	setting := fmt.Sprintf("/sys/class/bdi/%d:%d/read_ahead_kb", stat.Dev_major, stat.Dev_minor)
	_ = os.WriteFile(setting, fmt.Append(nil, size>>10), 0)
}

// CanExpire reports whether the kernel has what Expire needs.
func (m *Mount) CanExpire() bool { return m.KernelSettings().Flags64()&fuse.CAP_HAS_EXPIRE_ONLY != 0 }

// expirePrefix marks a name for EntryNotify, which is the only way to learn a node's number from the library.
const expirePrefix = "/"

// Expire has the kernel look a name up again before its next use. Unlike NotifyEntry, it leaves a mount there alone.
func Expire(dir *fs.Inode, name string) {
	_ = dir.NotifyEntry(expirePrefix + name) // It fails only if the kernel does not have the name.
}

// EntryNotify is that of the server, but for the names that Expire sends.
func (m *Mount) EntryNotify(parent uint64, name string) fuse.Status {
	name, onlyExpires := strings.CutPrefix(name, expirePrefix)
	if !onlyExpires {
		return m.Server.EntryNotify(parent, name)
	}
	var message struct {
		fuse.OutHeader
		Parent      uint64
		Size, Flags uint32
	}
	message.Length = uint32(binary.Size(message) + len(name) + 1)
	message.Status = -fuse.NOTIFY_INVAL_ENTRY
	message.Parent, message.Size, message.Flags = parent, uint32(len(name)), fuse.EXPIRE_ONLY
	data, _ := binary.Append(nil, binary.NativeEndian, message) // It has only numbers.
	_, err := unix.Write(m.fd, append(data, name+"\x00"...))
	return fuse.ToStatus(err)
}
