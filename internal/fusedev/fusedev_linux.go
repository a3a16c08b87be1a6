// Package fusedev reads a FUSE mount's requests, and has a file system of go-fuse's answer them. It takes the place of
// that library's own loop, which keeps several threads asleep on the device, so that each request must wake one.
//
// A single reader answers each request and polls for the next, since the host answers one at a time anyway. Another
// is started only when an answer has to wait for something else. It trusts the kernel.
package fusedev

import (
	"errors"
	"log"
	"sync/atomic"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"quoll/internal/spin"
)

const (
	// pollTime is longer than a program such as tar takes between two requests.
	pollTime = 60 * time.Microsecond

	// maxSpareReaders bounds the readers that are kept, with their buffers, for later.
	maxSpareReaders = 8

	// stallTime is how long every reader may be busy before another is started.
	stallTime = 20 * time.Millisecond
)

// A Device is /dev/fuse, open for one mount.
type Device struct {
	fs      fuse.RawFileSystem
	library *fuse.ProtocolServer
	maxData int

	// blocking and polling are descriptors of one queue. An answer must go to the one that the request came from.
	blocking, polling int

	// hasReader says that a reader has no request, or is being started.
	hasReader atomic.Bool

	// overlapping is set while no request may wait for the answer to another.
	overlapping atomic.Bool

	taken     atomic.Uint64 // requests
	isWatched atomic.Bool
	burst     burst
	forgets   forgetQueue

	// wake reaches one of the spares, which are readers with nothing to do.
	wake   chan struct{}
	spares atomic.Int32
}

// New returns the Device for a descriptor whose INIT request has been answered.
func New(fd int, fs fuse.RawFileSystem, options *fuse.MountOptions) (*Device, error) {
	polling, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	const cloneDevice = 0x8004e500 // FUSE_DEV_IOC_CLONE
	if err := unix.IoctlSetPointerInt(polling, cloneDevice, fd); err != nil {
		return nil, errors.Join(err, unix.Close(polling))
	}
	return &Device{
		fs:       fs,
		library:  fuse.NewProtocolServer(fs, options),
		maxData:  options.MaxWrite,
		blocking: fd,
		polling:  polling,
		wake:     make(chan struct{}),
	}, nil
}

// SuitEmulator is for a guest whose CPUs run in turns. It must come before KeepReading.
func (d *Device) SuitEmulator() { d.burst.onChange = process.noteBurst }

// KeepReading starts a reader unless one is waiting. That begins the serving of the mount. An answer that is about to
// wait for another request should call it too, or it waits for stallTime.
func (d *Device) KeepReading() {
	if d.hasReader.Swap(true) {
		return
	}
	select {
	case d.wake <- struct{}{}:
	default:
		go d.serve()
	}
}

// SetOverlapping says whether every request is to be answered beside the next. That is for while the server makes calls
// on its own mount, and holds locks that an answer may need.
func (d *Device) SetOverlapping(on bool) {
	d.overlapping.Store(on)
	if on {
		d.KeepReading()
	}
}

// serve is one reader, for which its caller has set hasReader.
func (d *Device) serve() {
	r := newReader(d)
	defer r.close()
	for {
		maySleep := d.forgets.length.Load() == 0
		fd, size, err := d.read(r.in, maySleep)
		if errors.Is(err, unix.ENODEV) {
			return // The mount has gone. hasReader stays set, so that no other is started.
		}
		if err != nil {
			log.Panic("cannot read a share's requests: ", err)
		}
		d.hasReader.Store(false)
		d.noteRequest()
		if d.overlapping.Load() {
			d.KeepReading()
		}
		if size == 0 {
			d.passOnForgets()
		} else if answer := r.answer(r.in[:size]); len(answer) > 0 {
			_, _ = unix.Write(fd, answer) // It fails only if the caller has been killed.
			if d.burst.isOn.Load() {
				spin.Pause() // The caller has yet to make its next request.
			}
		}
		if !d.hasReader.Swap(true) {
			continue
		}
		d.passOnForgets()
		if !d.waitAsSpare() {
			return
		}
	}
}

// waitAsSpare returns when the caller is to read again, or at once with false if there are enough spares.
func (d *Device) waitAsSpare() bool {
	defer d.spares.Add(-1)
	if d.spares.Add(1) > maxSpareReaders {
		return false
	}
	<-d.wake
	return true
}

// read waits for a request, and returns the descriptor from which it came. If it would have to sleep and may not,
// the size is zero.
func (d *Device) read(buffer []byte, maySleep bool) (fd, size int, err error) {
	hasCome := func() bool {
		size, err = unix.Read(d.polling, buffer)
		return err == nil
	}
	if spin.Until(pollTime, hasCome) {
		return d.polling, size, nil
	}
	if !maySleep {
		return d.polling, 0, nil
	}
	for {
		size, err = unix.Read(d.blocking, buffer)
		if !errors.Is(err, unix.EINTR) && !errors.Is(err, unix.ENOENT) { // The second is for an aborted request.
			return d.blocking, size, err
		}
	}
}

func (d *Device) noteRequest() {
	d.taken.Add(1)
	if !d.isWatched.Swap(true) {
		go d.watch()
	}
}

// watch starts a reader if all are stuck. It returns once the mount is idle.
func (d *Device) watch() {
	for {
		taken, began := d.taken.Load(), time.Now()
		time.Sleep(stallTime)
		d.burst.notePeriod(d.taken.Load()-taken, time.Since(began))
		if taken != d.taken.Load() {
			continue
		}
		// A request that is counted after this starts another watch. One that was counted before has cleared hasReader.
		d.isWatched.Store(false)
		d.KeepReading()
		if taken == d.taken.Load() || d.isWatched.Swap(true) {
			return
		}
	}
}
