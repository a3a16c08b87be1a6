package sharefs

import (
	"bytes"
	"encoding/binary"
	"errors"
	"log"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"quoll/guest/internal/port"
	"quoll/internal/ipc/agentwire"
	"quoll/internal/ipc/filewire"
)

// A serial port is hung up for only a second between one fsd and the next, and a busy guest can sleep through that.
// So the port stays open, since closing it would drop what has come, and a new fsd is known by the mark in its Hello.

// firstPatience is how long a port may be up with no Hello, before that is taken for lost. It doubles, in case fsd is slow.
const firstPatience = 5 * time.Second

// A line reaches each fsd in turn.
type line struct {
	open     func() int
	serial   bool
	patience time.Duration

	last *device // nil until an fsd has greeted us
	mark mark    // nil if each fsd has a socket of its own
}

func newLine() *line {
	return &line{open: openPort, serial: !port.OverVsock(), patience: firstPatience}
}

func openPort() int {
	polled, err := port.Open(agentwire.FilesPort)
	if err != nil {
		log.Fatal(err)
	}
	fd, err := unix.FcntlInt(polled.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err := errors.Join(err, polled.Close(), unix.SetNonblock(fd, true)); err != nil {
		log.Fatal(err)
	}
	return fd
}

// connect ends the last connection, and waits for the next fsd.
func (l *line) connect() (c *connection) {
	if l.last != nil {
		l.last.end()
	}
	if l.mark != nil {
		c = l.resume(l.last.fd)
	} else {
		c = l.dial()
	}
	l.last, c.device.next = c.device, l.mark
	return c
}

func (l *line) dial() *connection {
	if l.last != nil {
		_ = unix.Close(l.last.fd)
	}
	for {
		c := newConnection(&device{fd: l.open()})
		hello, err := c.greet(nil)
		if err == nil {
			if l.serial && hello.Mark() != 0 {
				l.mark = binary.LittleEndian.AppendUint64(nil, hello.Mark())
			}
			return c
		}
		log.Print("the file wire closed: ", err)
		_ = unix.Close(c.device.fd)
	}
}

func (l *line) resume(fd int) *connection {
	l.dismiss(fd)
	for patience := l.patience; ; {
		port.AwaitHost(fd)
		c := newConnection(&device{fd: fd, deadline: time.Now().Add(patience)})
		if _, err := c.greet(l.mark); err == nil {
			c.device.deadline = time.Time{}
			return c
		} else if errors.Is(err, os.ErrDeadlineExceeded) {
			l.dismiss(fd)
			patience *= 2
		}
	}
}

// dismiss ends the fsd that is there already, if one is. It may have been sent what was meant for the last,
// even the rest of a message. However much more it expects, it then comes to a header that is malformed.
func (l *line) dismiss(fd int) {
	const header = 8
	d := &device{fd: fd, deadline: time.Now().Add(l.patience)}
	_, _ = d.Write(bytes.Repeat([]byte{0xff}, header+filewire.MaxMessage+header)) // It fails if none is.
}
