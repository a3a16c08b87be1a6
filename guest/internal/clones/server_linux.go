package clones

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"quoll/internal/git"
	"quoll/internal/ipc/agentwire"
	"quoll/internal/ipc/clonewire"
	"quoll/internal/ipc/link"
	schema "quoll/schemas/clone"
)

// Argument makes the guest program call Main.
const Argument = "serve-clones"

var (
	errNoGit   = errors.New("the image has no git")
	errMissing = errors.New("its git directory has been removed or replaced")
	errStale   = errors.New("the clone is being changed")
)

// A clone is one share in clone mode.
type clone struct {
	// path is the working tree. dir is on the same disk, and holds the server's own files.
	path, dir string

	// mu is held for each checkpoint and update.
	mu       sync.Mutex
	watcher  *watcher
	trackers map[string]*tracker // by the repository's path in a checkpoint

	// flushing is the flush of a new clone, which goes on after its request has been answered.
	flushing sync.WaitGroup
}

// listenerFD is where run.StartSelf puts the listener.
const listenerFD = 3

// Main serves the listener that init has passed, and does not return. The arguments are each clone's key and path.
func Main(args []string) { log.Fatal(acceptAll(args)) }

func acceptAll(args []string) error {
	clones := map[string]*clone{}
	for pair := range slices.Chunk(args, 2) {
		key, path := pair[0], pair[1]
		watcher, err := newWatcher()
		if err != nil {
			return err
		}
		dir := filepath.Join(mountRoot, key)
		clones[path] = &clone{path: path, dir: dir, watcher: watcher, trackers: map[string]*tracker{}}
	}
	unix.CloseOnExec(listenerFD)
	listener, err := net.FileListener(os.NewFile(listenerFD, "listener"))
	if err != nil {
		return err
	}
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		go answer(conn, clones)
	}
}

func answer(conn net.Conn, clones map[string]*clone) {
	defer conn.Close()
	s := newStreams(agentwire.ExecWire(conn))
	err := serve(s, clones)
	_ = s.stdin.Close() // Closing a pipe never fails.
	text := ""
	if err != nil {
		text = fmt.Sprintf("%.2000s", err)
	}
	_ = agentwire.SendExit(s.wire, exitStatus(err), text) // A host that has gone needs no answer.

	// Closing a socket with unread input could lose the answer.
	<-s.gone
}

func exitStatus(err error) uint8 {
	switch {
	case err == nil:
		return 0
	case errors.Is(err, errNoGit):
		return clonewire.StatusNoGit
	case errors.Is(err, errMissing):
		return clonewire.StatusMissing
	case errors.Is(err, errStale):
		return clonewire.StatusStale
	default:
		return 1
	}
}

func serve(s *streams, clones map[string]*clone) error {
	request, err := schema.RequestCodec.Receive(link.NewWire(s, clonewire.MaxMessage))
	if err != nil {
		return err
	}
	c := clones[request.Folder]
	if c == nil {
		return fmt.Errorf("the VM was started with no clone at %s", request.Folder)
	}
	if request.Which == schema.RequestMsg_Which_wait {
		c.awaitPause(s.gone)
		return nil
	}
	if _, err := exec.LookPath("git"); err != nil {
		return errNoGit
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	isRebuild := request.Update != nil && request.Update.Mode == schema.Mode_rebuild
	if err := c.resumeUpdate(); err != nil && !isRebuild {
		return fmt.Errorf("an update that was cut off cannot be finished: %w", err)
	}
	if request.Which == schema.RequestMsg_Which_update {
		return c.update(*request.Update, s)
	}
	output := bufio.NewWriterSize(s, agentwire.MaxChunk)
	if err := c.checkpoint(*request.Checkpoint, output); err != nil {
		return err
	}
	return output.Flush()
}

// gitAt runs none of the hooks or monitors that the agent has set up, and fetches nothing.
func gitAt(dir string) git.Git {
	env := append(os.Environ(),
		"GIT_LITERAL_PATHSPECS=1",
		"GIT_NO_REPLACE_OBJECTS=1",
		"GIT_OPTIONAL_LOCKS=0",
		"GIT_CEILING_DIRECTORIES="+filepath.Dir(dir),
	)
	return git.Local(context.Background(), "git", dir, env,
		"-c", "core.hooksPath=/dev/null",
		"-c", "core.fsmonitor=false",
		"-c", "core.splitIndex=false",
		"-c", "core.safecrlf=false",
		"-c", "core.looseCompression=1",
		"-c", "protocol.allow=never",
		"-c", "lfs.skipDownloadErrors=true",
		"-c", "lfs.url=file:///nowhere",
	)
}

// flush writes out all that the guest has written to its disk.
func (c *clone) flush() error {
	dir, err := os.Open(c.dir)
	if err != nil {
		return err
	}
	defer dir.Close()
	return unix.Syncfs(int(dir.Fd()))
}
