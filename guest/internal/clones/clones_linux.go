// Package clones is the guest's side of clone mode. It fills each clone, and packs checkpoints of it with the
// image's git. It trusts the host, and expects the guest's programs to change or break a clone at any time.
//
// Its server is a process of its own, which runs as the VM's user and remembers what has changed between requests.
package clones

import (
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"quoll/guest/internal/run"
	"quoll/internal/ipc/agentwire"
	"quoll/schemas/agent"
)

const (
	// mountRoot has each clone's directory of the guest's disk, under its key. The working tree is "files" in there.
	mountRoot  = "/run/quoll/clones"
	socketPath = mountRoot + "/server.sock"

	// filledName is the file in that directory that says that the clone has been checked out once.
	filledName = "filled"
)

// Mount puts a clone in its place, directly on the disk and not on the overlay.
func Mount(disk *os.File, clone agent.Clone, owner run.User) error {
	source := fmt.Sprintf("/proc/self/fd/%d/clones/%s", disk.Fd(), clone.Key)
	mounted := filepath.Join(mountRoot, clone.Key)
	for _, dir := range []string{source + "/files", mounted, clone.Path} {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
	}
	if err := unix.Mount(source, mounted, "", unix.MS_BIND, ""); err != nil {
		return err
	}
	if err := chownAll(mounted, owner); err != nil {
		return err
	}
	// If this fails and there are too few watches, each checkpoint looks at every file.
	_ = os.WriteFile("/proc/sys/fs/inotify/max_user_watches", []byte("524288"), 0)
	return unix.Mount(mounted+"/files", clone.Path, "", unix.MS_BIND, "")
}

// chownAll changes the owner of a new clone, or of one whose VM has been given another user.
func chownAll(top string, owner run.User) error {
	var stat unix.Stat_t
	if err := unix.Stat(top, &stat); err != nil || stat.Uid == owner.UID {
		return err
	}
	err := filepath.WalkDir(top, func(path string, _ os.DirEntry, err error) error {
		if err != nil || path == top {
			return err
		}
		return os.Lchown(path, int(owner.UID), int(owner.GID))
	})
	if err != nil {
		return err
	}
	return os.Chown(top, int(owner.UID), int(owner.GID))
}

// A Relay passes the host's requests from init to the server.
type Relay struct {
	Clones []agent.Clone
	Reaper *run.Reaper

	mu       sync.Mutex
	listener *os.File
	exited   <-chan syscall.WaitStatus
}

// AwaitFilled keeps a command from starting in an empty clone.
func (r *Relay) AwaitFilled() {
	for _, clone := range r.Clones {
		for !exists(filepath.Join(mountRoot, clone.Key, filledName)) {
			time.Sleep(50 * time.Millisecond)
		}
	}
}

// Serve passes one operation's messages on, in both directions, until the server has answered.
func (r *Relay) Serve(stream io.ReadWriter, defaults run.Defaults) {
	conn, err := r.dial(defaults)
	if err != nil {
		_ = agentwire.SendExit(agentwire.ExecWire(stream), 1, err.Error()) // A host that has gone needs no answer.
		return
	}
	defer conn.Close()
	// Either side may go at any time, and the other then sees the end of its input.
	go func() {
		_, _ = io.Copy(conn, stream)
		_ = conn.CloseWrite()
	}()
	_, _ = io.Copy(stream, conn)
}

// dial starts the server if it is not running. Any program of the guest's may have killed it.
func (r *Relay) dial(defaults run.Defaults) (*net.UnixConn, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	address := &net.UnixAddr{Net: "unix", Name: socketPath}
	if r.listener == nil {
		listener, err := net.ListenUnix("unix", address)
		if err != nil {
			return nil, err
		}
		defer listener.Close()
		listener.SetUnlinkOnClose(false)
		r.listener, err = listener.File()
		if err != nil {
			return nil, err
		}
		if err := os.Chmod(socketPath, 0o600); err != nil {
			return nil, err
		}
	}
	isRunning := r.exited != nil && len(r.exited) == 0
	if !isRunning {
		args := []string{Argument}
		for _, clone := range r.Clones {
			args = append(args, clone.Key, clone.Path)
		}
		exited, err := run.StartSelf(args, r.listener, defaults, r.Reaper)
		if err != nil {
			return nil, fmt.Errorf("starting the clones' server: %w", err)
		}
		r.exited = exited
	}
	return net.DialUnix("unix", nil, address)
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
