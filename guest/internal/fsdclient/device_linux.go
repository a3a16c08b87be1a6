package fsdclient

import (
	"encoding/binary"
	"errors"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"quoll/internal/spin"
)

// pollMilliseconds bounds each wait. Polling a serial port takes buffers off both of its rings, and an interrupt that
// then finds none wakes nobody. So one thread's poll can swallow the event that another waits for.
const pollMilliseconds = 20

// replyTime is longer than fsd takes to answer most requests. The port is polled for that long before a wait.
const replyTime = 400 * time.Microsecond

// A helloMark is the word that only a Hello has. Zero stands for none.
type helloMark uint64

// begins reports whether one read from a serial port starts with a Hello. No read has the bytes of two fsds.
func (m helloMark) begins(read []byte) bool {
	const longerThanHello = 64
	for at := 0; m != 0 && at+wordSize <= min(len(read), longerThanHello); at += wordSize {
		if binary.LittleEndian.Uint64(read[at:]) == uint64(m) {
			return true
		}
	}
	return false
}

// A device is a port, for as long as one fsd is at its other end. A write that blocked would outlast that fsd and go on
// to the next, so the descriptor is non-blocking, and a device waits in poll.
type device struct {
	fd int

	// If nextHello is set, a read that begins with it is from the next fsd.
	nextHello helloMark

	// deadline may be zero, for none.
	deadline time.Time

	inUse sync.RWMutex
	ended atomic.Bool
}

func (d *device) poll(events int16, milliseconds int) int16 {
	state := []unix.PollFd{{Fd: int32(d.fd), Events: events}}
	_, _ = unix.Poll(state, milliseconds) // An interruption counts as no event.
	return state[0].Revents
}

// transfer repeats a read or a write until that moves some bytes, and polls for events in between.
func (d *device) transfer(events int16, call func(int, []byte) (int, error), data []byte) (int, error) {
	d.inUse.RLock()
	defer d.inUse.RUnlock()
	hungUp := false
	for !d.ended.Load() {
		var n int
		var err error
		spin.UntilHost(replyTime, func() bool {
			n, err = call(d.fd, data)
			return err != unix.EAGAIN //nolint:errorlint // It is a bare Errno.
		})
		if err == nil && n > 0 {
			return n, nil
		}
		if err == nil {
			err = io.EOF
		}
		isTemporary := errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR)
		if hungUp || !isTemporary {
			d.ended.Store(true)
			return 0, err
		}
		if !d.deadline.IsZero() && time.Now().After(d.deadline) {
			return 0, os.ErrDeadlineExceeded
		}
		hungUp = d.poll(events, pollMilliseconds)&unix.POLLHUP != 0
	}
	return 0, io.EOF
}

func (d *device) Read(data []byte) (int, error) {
	n, err := d.transfer(unix.POLLIN, unix.Read, data)
	if d.nextHello.begins(data[:n]) {
		d.ended.Store(true)
		return 0, io.EOF
	}
	return n, err
}

func (d *device) Write(data []byte) (int, error) {
	written := 0
	for written < len(data) {
		n, err := d.transfer(unix.POLLOUT, unix.Write, data[written:])
		if err != nil {
			return written, err
		}
		written += n
	}
	return written, nil
}

// end returns once nobody can read or write any more.
func (d *device) end() {
	d.ended.Store(true)
	d.inUse.Lock()
	defer d.inUse.Unlock()
}
