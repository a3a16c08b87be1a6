// Package shareserver runs the shares' FUSE server as a process of its own. Init waits while a child that it has forked
// changes directory and execs, and if either is in a share, a server inside init would be waiting for itself.
// The server's only input here comes from init.
package shareserver

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"quoll/guest/internal/sharefs"
	"quoll/schemas/agent"
)

// Argument makes the guest program call Main.
const Argument = "serve-shares"

const (
	// The server writes started to stdout, reads its config from stdin, and then writes mounted or an error's text.
	started = "started"
	mounted = "mounted"

	// With a processor for each thread that waits in the kernel, the runtime's monitor need not hand any on.
	processors = 8

	// timerSlack keeps that monitor from waking every 20 µs.
	timerSlack = 4 * time.Millisecond

	// ballastSize spaces out the collections of a small heap, each of which costs as much as dozens of requests.
	ballastSize = 8 << 20
)

// config is the server's input, as JSON.
type config struct {
	Shares []agent.Share
	Owner  fuse.Owner
}

// A Server waits to be told its shares. Until then it knows nothing of any VM, so it can be in a template.
type Server struct {
	PID           int
	stdin, stdout *os.File
}

// Start returns once the server's program has started up.
func Start() (*Server, error) {
	theirStdin, stdin, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer theirStdin.Close()
	stdout, theirStdout, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, stdin.Close())
	}
	s := &Server{stdin: stdin, stdout: stdout}
	s.PID, err = fork(theirStdin, theirStdout)
	err = errors.Join(err, theirStdout.Close())
	if err == nil {
		_, err = io.ReadFull(stdout, make([]byte, len(started)))
	}
	if err != nil {
		s.Close()
		return nil, fmt.Errorf("the shares' server did not start: %w", err)
	}
	return s, nil
}

// Close ends a server that has not been told its shares. Any other goes on.
func (s *Server) Close() {
	_ = errors.Join(s.stdin.Close(), s.stdout.Close()) // Either may be closed already.
}

// Mount returns once every share is mounted. The files appear to belong to uid and gid.
func (s *Server) Mount(shares []agent.Share, uid, gid uint32) error {
	defer s.Close()
	owner := fuse.Owner{Uid: uid, Gid: gid}
	if err := json.NewEncoder(s.stdin).Encode(config{Shares: shares, Owner: owner}); err != nil {
		return err
	}
	output, err := io.ReadAll(s.stdout)
	switch {
	case err != nil:
		return err
	case len(output) == 0:
		return errors.New("the shares' server died")
	case string(output) != mounted:
		return errors.New(string(output))
	}
	return nil
}

// fork sets this thread's timer slack for a moment, so that the child inherits it. Without that it is only slower.
func fork(stdin, stdout *os.File) (int, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	_ = unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(timerSlack), 0, 0, 0)
	defer func() { _ = unix.Prctl(unix.PR_SET_TIMERSLACK, 0, 0, 0, 0) }()
	args := []string{"quoll-guest", Argument}
	return syscall.ForkExec("/proc/self/exe", args, &syscall.ProcAttr{
		// The reader of requests never sleeps while they come, so the runtime would send it a signal every 10 ms.
		Env:   []string{"GODEBUG=asyncpreemptoff=1"},
		Files: []uintptr{stdin.Fd(), stdout.Fd(), 2},
	})
}

// Main is the server. It does not return.
func Main() {
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("-1000"), 0) // It can serve without that.
	unix.Umask(0)                                                    // The kernel has applied the caller's.
	runtime.GOMAXPROCS(processors)
	debug.SetGCPercent(200)
	// Other programs need the shares until they have ended.
	signal.Ignore(syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	fmt.Print(started)
	if err := mount(); err != nil {
		fmt.Print(err)
		os.Exit(1)
	}
	fmt.Print(mounted)
	_ = os.Stdout.Close() // Mount is reading a pipe, which cannot fail to close.
	// It counts as live to the garbage collector. It is never touched, so it takes no memory.
	ballast := make([]byte, ballastSize)
	defer runtime.KeepAlive(ballast)
	select {}
}

func mount() error {
	var c config
	if err := json.NewDecoder(os.Stdin).Decode(&c); err != nil {
		return err
	}
	// Init may have mounted the VM's root over this process's since it started. Only ".." leads into such a mount.
	if err := unix.Chroot("/.."); err != nil {
		return err
	}
	if err := unix.Chdir("/"); err != nil {
		return err
	}
	return sharefs.MountAll(c.Shares, c.Owner)
}
