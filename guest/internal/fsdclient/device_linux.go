package sharefs

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// lookAgain bounds a wait, in milliseconds. Polling a serial port takes buffers off both of its rings, and an
// interrupt that then finds none wakes nobody. So one thread's poll can swallow what another waits for.
const lookAgain = 20

// A mark is the bytes that only a Hello has.
type mark []byte

// begins reports whether one read from a serial port starts with a Hello. No read has the bytes of two fsds.
func (m mark) begins(read []byte) bool {
	const longerThanHello = 64
	return m != nil && bytes.Contains(read[:min(len(read), longerThanHello)], m)
}

// A device is a port, for as long as one fsd is at its other end. A write that blocked would outlast
// that fsd, and go on to the next, so it waits in poll.
type device struct {
	fd       int
	next     mark      // if set, a read that begins with it is from the next fsd
	deadline time.Time // if set

	using sync.RWMutex
	ended atomic.Bool
}

func (d *device) poll(events int16, milliseconds int) int16 {
	state := []unix.PollFd{{Fd: int32(d.fd), Events: events}}
	_, _ = unix.Poll(state, milliseconds) // A signal is no event.
	return state[0].Revents
}

func (d *device) do(events int16, call func(int, []byte) (int, error), data []byte) (int, error) {
	d.using.RLock()
	defer d.using.RUnlock()
	for hungUp := false; !d.ended.Load(); hungUp = d.poll(events, lookAgain)&unix.POLLHUP != 0 {
		switch n, err := call(d.fd, data); {
		case err == nil && n > 0:
			return n, nil
		case hungUp || !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR):
			d.ended.Store(true)
			return 0, cmp.Or(err, io.EOF)
		case !d.deadline.IsZero() && time.Now().After(d.deadline):
			return 0, os.ErrDeadlineExceeded
		}
	}
	return 0, io.EOF
}

func (d *device) Read(data []byte) (int, error) {
	n, err := d.do(unix.POLLIN, unix.Read, data)
	if d.next.begins(data[:n]) {
		d.ended.Store(true)
		return 0, io.EOF
	}
	return n, err
}

func (d *device) Write(data []byte) (written int, err error) {
	var n int
	for ; written < len(data) && err == nil; written += n {
		n, err = d.do(unix.POLLOUT, unix.Write, data[written:])
	}
	return written, err
}

// end returns once nobody can read or write any more.
func (d *device) end() {
	d.ended.Store(true)
	d.using.Lock()
	defer d.using.Unlock()
}
