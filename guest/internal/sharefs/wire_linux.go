package sharefs

import (
	"bufio"
	"cmp"
	"errors"
	"io"
	"log"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"quoll/guest/internal/port"
	"quoll/schemas/agent"
	"quoll/schemas/files"
	"quoll/schemas/link"
)

// What a request costs a guest is mostly its switches between threads. So whoever waits for a reply
// reads the wire itself, and the runtime's poller never hears of it.

// A connection is the file wire to one fsd.
type connection struct {
	*link.Wire
	epoch  uint32
	device *device
	unread *bufio.Reader

	reading sync.Mutex
}

// connect waits for an fsd.
func connect() (*connection, error) {
	polled, err := port.Open(agent.FilesPort)
	if err != nil {
		log.Fatal(err)
	}
	fd, err := unix.FcntlInt(polled.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err := errors.Join(err, polled.Close(), unix.SetNonblock(fd, true)); err != nil {
		log.Fatal(err)
	}
	c := &connection{device: &device{fd: fd}}
	c.unread = bufio.NewReader(c.device)
	c.Wire = link.NewWire(struct {
		io.Reader
		io.Writer
	}{c.unread, c.device}, files.MaxMessage)
	hello, err := link.Receive(c.Wire, files.ReadRootHello)
	if err != nil {
		c.device.close()
		return nil, err
	}
	c.epoch = hello.Epoch()
	return c, nil
}

// A device is a port. A write that blocked would outlast its fsd, and go on to the next, so it waits in poll.
type device struct {
	mu sync.RWMutex // keeps the descriptor open
	fd int
}

// lookAgain bounds a wait, in milliseconds. Polling a serial port takes buffers off both of its rings, and an
// interrupt that then finds none wakes nobody. So one thread's poll can swallow what another waits for.
const lookAgain = 20

func (d *device) poll(events int16, milliseconds int) int16 {
	state := []unix.PollFd{{Fd: int32(d.fd), Events: events}}
	_, _ = unix.Poll(state, milliseconds) // A signal is no event.
	return state[0].Revents
}

func (d *device) do(events int16, call func(int, []byte) (int, error), data []byte) (int, error) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	for hungUp := false; ; hungUp = d.poll(events, lookAgain)&unix.POLLHUP != 0 {
		if n, err := call(d.fd, data); err == nil && n > 0 {
			return n, nil
		} else if hungUp || !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR) {
			return 0, cmp.Or(err, io.EOF)
		}
	}
}

func (d *device) Read(data []byte) (int, error) { return d.do(unix.POLLIN, unix.Read, data) }

func (d *device) Write(data []byte) (written int, err error) {
	var n int
	for ; written < len(data) && err == nil; written += n {
		n, err = d.do(unix.POLLOUT, unix.Write, data[written:])
	}
	return written, err
}

func (d *device) close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	_, d.fd = unix.Close(d.fd), -1
}

// lull is how long the wire must have been unused, before it is watched for notices.
const lull = 25 * time.Millisecond

// A watcher reads what comes while nobody waits for a reply.
type watcher struct {
	uses   atomic.Uint64
	parked atomic.Bool
	bell   int // an eventfd
}

// stir follows each use of the wire, which may have left a notice in a buffer that wakes nobody.
func (w *watcher) stir() {
	if w.uses.Add(1); w.parked.Swap(false) {
		_, _ = unix.Write(w.bell, []byte{0: 1, 7: 0}) // It cannot be full.
	}
}

// watch returns when read fails.
func (w *watcher) watch(c *connection, read func() bool) {
	for seen, open := w.uses.Load(), true; ; {
		for ; seen != w.uses.Load(); time.Sleep(lull) {
			seen = w.uses.Load()
		}
		c.reading.Lock()
		for open && (c.unread.Buffered() > 0 || c.device.poll(unix.POLLIN, 0) != 0) {
			open = read()
		}
		if c.reading.Unlock(); !open {
			return
		}
		if w.parked.Store(true); seen == w.uses.Load() {
			_, _ = unix.Poll([]unix.PollFd{{Fd: int32(c.device.fd), Events: unix.POLLIN}, {Fd: int32(w.bell), Events: unix.POLLIN}}, -1) // A signal does no harm.
		}
		w.parked.Store(false)
		_, _ = unix.Read(w.bell, make([]byte, 8)) // It may not have rung.
	}
}
