package clones

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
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
	"quoll/schemas/agent"
	wire "quoll/schemas/clone"
)

// Argument makes the guest program call Main.
const Argument = "serve-clones"

var (
	errNoGit   = errors.New("the image has no git")
	errMissing = errors.New("its git directory has been removed or replaced")
	errStale   = errors.New("the clone is being changed")
)

// A clone is one share in clone mode. Its lock is held for each checkpoint and update.
type clone struct {
	mu sync.Mutex
	// path is the working tree. dir is on the same disk, and holds what the server keeps.
	path, dir string
	watcher   *watcher
	trackers  map[string]*tracker
	// settling is the flush of a new clone, which goes on after its request has been answered.
	settling sync.WaitGroup
}

// Main serves the listener that init has passed. The arguments are each clone's key and path.
func Main(args []string) {
	clones := map[string]*clone{}
	for pair := range slices.Chunk(args, 2) {
		watcher, err := newWatcher()
		if err != nil {
			log.Fatal(err)
		}
		clones[pair[1]] = &clone{path: pair[1], dir: filepath.Join(mountRoot, pair[0]), watcher: watcher, trackers: map[string]*tracker{}}
	}
	unix.CloseOnExec(3)
	listener, err := net.FileListener(os.NewFile(3, "listener"))
	for err == nil {
		var conn net.Conn
		if conn, err = listener.Accept(); err == nil {
			go answer(conn, clones)
		}
	}
	log.Fatal(err)
}

func answer(conn net.Conn, clones map[string]*clone) {
	defer conn.Close()
	s := newStreams(agentwire.ExecWire(conn))
	err := serve(s, clones)
	_ = s.stdin.Close()
	status, text := uint8(0), ""
	if err != nil {
		status, text = 1, fmt.Sprintf("%.2000s", err)
	}
	switch {
	case errors.Is(err, errNoGit):
		status = clonewire.StatusNoGit
	case errors.Is(err, errMissing):
		status = clonewire.StatusMissing
	case errors.Is(err, errStale):
		status = clonewire.StatusStale
	}
	_ = agentwire.SendExit(s.wire, status, text) // A host that has gone needs no answer.
	<-s.gone                                     // Closing a socket with unread input could lose the answer.
}

func serve(s *streams, clones map[string]*clone) error {
	request, err := wire.RequestCodec.Receive(link.NewWire(s, clonewire.MaxMessage))
	if err != nil {
		return err
	}
	c := clones[request.Folder]
	if c == nil {
		return fmt.Errorf("the VM was started with no clone at %s", request.Folder)
	}
	if request.Which == wire.RequestMsg_Which_wait {
		c.awaitPause(s.gone)
		return nil
	}
	if _, err := exec.LookPath("git"); err != nil {
		return errNoGit
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.resumeUpdate(); err != nil && (request.Update == nil || request.Update.Mode != wire.Mode_rebuild) {
		return fmt.Errorf("an update that was cut off cannot be finished: %w", err)
	}
	if request.Which == wire.RequestMsg_Which_update {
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
	env := append(os.Environ(), "GIT_LITERAL_PATHSPECS=1", "GIT_NO_REPLACE_OBJECTS=1", "GIT_OPTIONAL_LOCKS=0", "GIT_CEILING_DIRECTORIES="+filepath.Dir(dir))
	return git.Local(context.Background(), "git", dir, env,
		"-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false", "-c", "core.splitIndex=false", "-c", "core.safecrlf=false",
		"-c", "core.looseCompression=1", "-c", "protocol.allow=never", "-c", "lfs.skipDownloadErrors=true", "-c", "lfs.url=file:///nowhere")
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

// streams are the stdin and stdout of an operation.
type streams struct {
	wire  *link.Wire
	stdin *io.PipeReader
	// gone closes when the host has closed the operation.
	gone chan struct{}
}

func newStreams(w *link.Wire) *streams {
	reader, writer := io.Pipe()
	s := &streams{wire: w, stdin: reader, gone: make(chan struct{})}
	go func() {
		defer close(s.gone)
		for {
			input, err := link.Receive(w, agent.ReadRootInput)
			if err != nil {
				writer.CloseWithError(io.ErrUnexpectedEOF)
				return
			}
			if input.Which() != agent.Input_Which_stdin {
				continue
			}
			data, _ := input.Stdin()
			if _, err := writer.Write(data); err == nil {
				_ = agentwire.SendConsumed(w, uint32(len(data))) // The next receive fails too.
			}
		}
	}()
	return s
}

func (s *streams) Read(p []byte) (int, error) { return s.stdin.Read(p) }

func (s *streams) Write(p []byte) (int, error) {
	for chunk := range slices.Chunk(p, agentwire.MaxChunk) {
		if err := agentwire.SendData(s.wire, agent.Channel_stdout, chunk); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}

// note tells the user something about a request that succeeds.
func (s *streams) note(text string) {
	_ = agentwire.SendData(s.wire, agent.Channel_stderr, []byte(text+"\n")) // A host that has gone needs none.
}
