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
	// mounted is all that the server writes to stdout if all went well. Anything else is an error's text.
	mounted = "mounted"

	// With a processor for each thread that waits in the kernel, the runtime's monitor need not hand any on.
	processors = 8

	// timerSlack keeps that monitor from waking every 20 µs.
	timerSlack = 4 * time.Millisecond
)

// config is the server's second argument, as JSON.
type config struct {
	Shares []agent.Share
	Owner  fuse.Owner
}

// Start returns the server's pid once every share is mounted. The files appear to belong to uid and gid.
func Start(shares []agent.Share, uid, gid uint32) (int, error) {
	encoded, err := json.Marshal(config{Shares: shares, Owner: fuse.Owner{Uid: uid, Gid: gid}})
	if err != nil {
		return 0, err
	}
	reader, stdout, err := os.Pipe()
	if err != nil {
		return 0, err
	}
	defer reader.Close()
	pid, forkErr := fork(string(encoded), stdout)
	if err := errors.Join(forkErr, stdout.Close()); err != nil {
		return 0, err
	}
	output, err := io.ReadAll(reader)
	switch {
	case err != nil:
		return 0, err
	case len(output) == 0:
		return 0, errors.New("the shares' server died")
	case string(output) != mounted:
		return 0, errors.New(string(output))
	}
	return pid, nil
}

// fork sets this thread's timer slack for a moment, so that the child inherits it. Without that it is only slower.
func fork(config string, stdout *os.File) (int, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	_ = unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(timerSlack), 0, 0, 0)
	defer func() { _ = unix.Prctl(unix.PR_SET_TIMERSLACK, 0, 0, 0, 0) }()
	args := []string{"quoll-guest", Argument, config}
	return syscall.ForkExec("/proc/self/exe", args, &syscall.ProcAttr{Files: []uintptr{0, stdout.Fd(), 2}})
}

// Main is the server. It does not return.
func Main() {
	// Other programs need the shares until they have ended.
	signal.Ignore(syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("-1000"), 0) // It can serve without that.
	unix.Umask(0)                                                    // The kernel has applied the caller's.
	if err := mount(os.Args[2]); err != nil {
		fmt.Print(err)
		os.Exit(1)
	}
	runtime.GOMAXPROCS(processors)
	debug.SetGCPercent(200)
	fmt.Print(mounted)
	_ = os.Stdout.Close() // Start is reading a pipe, which cannot fail to close.
	select {}
}

func mount(encoded string) error {
	var c config
	if err := json.Unmarshal([]byte(encoded), &c); err != nil {
		return err
	}
	return sharefs.MountAll(c.Shares, c.Owner)
}
