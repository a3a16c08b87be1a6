// Package sharefs mounts the shares: a FUSE server that turns the kernel's requests into fsd's.
//
// It is a process of its own. Init waits while a child that it has forked changes folder and
// execs, and if either is in a share, a server inside init would be waiting for itself.
package sharefs

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"quoll/internal/ipc/filewire"
	"quoll/internal/policy/paths"
	"quoll/schemas/agent"
	"quoll/schemas/files"
)

// Argument makes the guest program call Main.
const Argument = "serve-shares"

// mounted is all that the server says on stdout if all went well.
const mounted = "mounted"

// With a processor for each thread that waits in the kernel, the runtime's monitor need not hand any on.
const processors = 8

// timerSlack keeps that monitor from waking every 20 µs.
const timerSlack = 4 * time.Millisecond

type orders struct {
	Shares []agent.Share
	Owner  fuse.Owner
}

// Start returns the server's pid once every share is mounted. Its files seem to be uid's and gid's.
func Start(shares []agent.Share, uid, gid uint32) (int, error) {
	told, _ := json.Marshal(orders{shares, fuse.Owner{Uid: uid, Gid: gid}}) // It is plain data.
	args := []string{"quoll-guest", Argument, string(told)}
	answer, stdout, err := os.Pipe()
	if err != nil {
		return 0, err
	}
	defer answer.Close()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	_ = unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(timerSlack), 0, 0, 0) // The child inherits it.
	defer func() { _ = unix.Prctl(unix.PR_SET_TIMERSLACK, 0, 0, 0, 0) }()
	pid, err := syscall.ForkExec("/proc/self/exe", args, &syscall.ProcAttr{Files: []uintptr{0, stdout.Fd(), 2}})
	if err := errors.Join(err, stdout.Close()); err != nil {
		return 0, err
	}
	if said, _ := io.ReadAll(answer); string(said) != mounted {
		return 0, errors.New(cmp.Or(string(said), "the shares' server died"))
	}
	return pid, nil
}

// Main is the server. It does not return.
func Main() {
	// Other programs need the shares until they have ended.
	signal.Ignore(syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("-1000"), 0)
	unix.Umask(0) // The kernel has applied the caller's.
	if err := mountAll(os.Args[2]); err != nil {
		fmt.Print(err)
		os.Exit(1)
	}
	runtime.GOMAXPROCS(processors) // Only now, since the library starts a reader for each.
	debug.SetGCPercent(200)
	fmt.Print(mounted)
	_ = os.Stdout.Close()
	select {}
}

// A share is one mount.
type share struct {
	bindings
	host  *client
	root  *node
	owner fuse.Owner

	sharesLocks bool
	waits       lockWaits
	mappable    mappableFiles

	private  paths.Globs
	tracked  paths.Globs
	disk     *fs.LoopbackRoot
	diskUsed atomic.Bool

	// backDoor is the mount as a replay uses it: writable, whatever is mounted over it.
	backDoor int
	replay   atomic.Pointer[replay]
}

func mountAll(text string) error {
	var o orders
	if err := json.Unmarshal([]byte(text), &o); err != nil {
		return err
	}
	f := &follower{wake: make(chan struct{}, 1)}
	host, numbers := newClient(newLine(), f), map[string]int{}
	for i, config := range o.Shares {
		numbers[config.Path] = i + 1
	}
	// A share inside another is mounted after it.
	slices.SortFunc(o.Shares, func(a, b agent.Share) int { return cmp.Compare(a.Path, b.Path) })
	for _, config := range o.Shares {
		s := &share{host: host, owner: o.Owner, bindings: bindings{orphans: map[uint64]*node{}}}
		if err := s.mount(config, uint64(numbers[config.Path])); err != nil {
			return fmt.Errorf("cannot mount a share at %s: %w", config.Path, err)
		}
		f.shares = append(f.shares, s)
	}
	go f.run()
	return nil
}

func (s *share) mount(config agent.Share, number uint64) (err error) {
	if s.private, err = paths.ParseGlobs(config.Private...); err != nil {
		return err
	}
	if s.tracked, err = paths.ParseGlobs(config.Tracked...); err != nil {
		return err
	}
	s.disk = &fs.LoopbackRoot{
		Path: filepath.Join(PrivateFolder, url.PathEscape(config.Path)),
		Dev:  1 << 30, // This keeps private files' inode numbers apart from the host's.
	}
	s.diskUsed.Store(unix.Access(s.disk.Path, unix.F_OK) == nil)
	s.root = s.newNode(false)
	s.root.host = number
	reply, errno := s.root.ask(again, func(r files.Request, _ uint32) error { r.SetGetAttr(); return nil })
	attr, _ := reply.Attr()
	if errno != 0 {
		return errno
	} else if err := os.MkdirAll(config.Path, 0o755); err != nil {
		return err
	}
	s.root.watched.Store(attr.Watched())
	s.sharesLocks = reply.SharesLocks()
	options := &fs.Options{
		NegativeTimeout: new(briefCache), NullPermissions: true, RootStableAttr: &fs.StableAttr{Ino: attr.Inode()},
		MountOptions: fuse.MountOptions{
			Name: "quoll", FsName: "quoll", DirectMountStrict: true, DirectMountFlags: syscall.MS_NOSUID | syscall.MS_NODEV,
			AllowOther: true, Options: []string{"default_permissions"},
			MaxWrite: filewire.MaxData, DisableXAttrs: true, DisableReadDirPlus: true, DisableSplice: true,
			// The mount is nosuid, and the host's kernel drops those bits when fsd writes.
			ExtraCapabilities: fuse.CAP_NO_OPENDIR_SUPPORT | fuse.CAP_HANDLE_KILLPRIV_V2 | fuse.CAP_DIRECT_IO_ALLOW_MMAP,
			// Otherwise the kernel keeps locks to itself.
			EnableLocks: s.sharesLocks,
		},
	}
	server, err := fuse.NewServer(detailed{unopened{fs.NewNodeFS(s.root, options)}, s}, config.Path, &options.MountOptions)
	if err != nil {
		return err
	}
	go server.Serve()
	if s.backDoor, err = unix.OpenTree(unix.AT_FDCWD, config.Path, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC); err != nil || !config.ReadOnly {
		return err
	}
	return unix.MountSetattr(unix.AT_FDCWD, config.Path, 0, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
}
