package fsdclient

import (
	"bytes"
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

// firstHelloTimeout is how long a port may be up with no Hello, before that is taken for lost. It doubles each time,
// in case fsd is slow.
const firstHelloTimeout = 5 * time.Second

// Dial returns a Client of the VM's fsd. The process exits if the port cannot be opened.
func Dial() (*Client, error) {
	serial := !port.OverVsock()
	c, err := New(mustOpenPort, serial)
	if err == nil && serial {
		c.Window = newWindow()
	}
	return c, err
}

func mustOpenPort() int {
	fd, err := openPort()
	if err != nil {
		log.Fatal(err)
	}
	return fd
}

// openPort returns a descriptor that the runtime's poller does not know.
func openPort() (int, error) {
	polled, err := port.Open(agentwire.FilesPort)
	if err != nil {
		return 0, err
	}
	defer polled.Close()
	fd, err := unix.FcntlInt(polled.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	return fd, unix.SetNonblock(fd, true)
}

// A reconnector reaches each fsd in turn.
type reconnector struct {
	open         func() int
	serial       bool
	helloTimeout time.Duration

	last *device   // nil until an fsd has sent its Hello
	mark helloMark // zero if each fsd has a socket of its own
}

// connect ends the last connection, and waits for the next fsd.
func (r *reconnector) connect() *connection {
	if r.last != nil {
		r.last.end()
	}
	var c *connection
	if r.mark != 0 {
		c = r.reuse(r.last.fd)
	} else {
		c = r.reopen()
	}
	c.device.nextHello = r.mark
	r.last = c.device
	return c
}

func (r *reconnector) reopen() *connection {
	if r.last != nil {
		_ = unix.Close(r.last.fd) // Its fsd has gone.
	}
	for {
		c := newConnection(&device{fd: r.open()})
		hello, err := c.receiveHello(0)
		if err != nil {
			log.Print("the file wire closed: ", err)
			_ = unix.Close(c.device.fd) // Nothing was written.
			continue
		}
		if r.serial {
			r.mark = helloMark(hello.Mark())
		}
		return c
	}
}

func (r *reconnector) reuse(fd int) *connection {
	r.restartPeer(fd)
	timeout := r.helloTimeout
	for {
		port.AwaitHost(fd)
		c := newConnection(&device{fd: fd, deadline: time.Now().Add(timeout)})
		_, err := c.receiveHello(r.mark)
		if err == nil {
			c.device.deadline = time.Time{}
			return c
		}
		if errors.Is(err, os.ErrDeadlineExceeded) {
			r.restartPeer(fd)
			timeout *= 2
		}
	}
}

// restartPeer makes the fsd that is there already exit, if there is one. It may have been sent what was meant for the
// last fsd, even the rest of a message. However much more it expects, it then comes to a header that is malformed.
func (r *reconnector) restartPeer(fd int) {
	d := &device{fd: fd, deadline: time.Now().Add(r.helloTimeout)}
	garbage := bytes.Repeat([]byte{0xff}, headerSize+filewire.MaxMessage+headerSize)
	_, _ = d.Write(garbage) // It fails if there is no fsd.
}
