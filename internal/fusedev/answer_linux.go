package fusedev

import (
	"encoding/binary"
	"log"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// The library can answer every request. The commonest go straight to the file system, which saves its allocations.

// These are from linux/fuse.h.
const (
	opLookup      = 1
	opForget      = 2
	opGetAttr     = 3
	opSetAttr     = 4
	opUnlink      = 10
	opOpen        = 14
	opRead        = 15
	opWrite       = 16
	opRelease     = 18
	opFsync       = 20
	opGetXAttr    = 22
	opFsyncDir    = 30
	opSetLkw      = 33
	opCreate      = 35
	opInterrupt   = 36
	opBatchForget = 42
)

const (
	// pageSize is the alignment of the data of a read or a write, so that direct I/O can use it in place.
	pageSize = 4096

	// largeRead is a size that is worth fetching while the last is copied, and that would hold up other requests.
	largeRead = 256 << 10

	// interruptDelay spaces out the kernel's repeats of an interrupt whose request the library does not know.
	interruptDelay = 2 * time.Millisecond
)

var (
	writeHeaderSize  = binary.Size(fuse.WriteIn{})
	answerHeaderSize = binary.Size(fuse.OutHeader{})
)

// A reader has the buffers for one request and its answer.
type reader struct {
	device  *Device
	memory  []byte
	in, out []byte

	// data is the argument of Writev.
	data [1][]byte
}

func newReader(d *Device) *reader {
	// The heap would clear every page, and most are never used.
	size := d.maxData + 2*pageSize
	memory, err := unix.Mmap(-1, 0, 2*size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		log.Fatal("no memory for a share's requests: ", err)
	}
	in, out := memory[:size], memory[size:]
	return &reader{device: d, memory: memory, in: in[pageSize-writeHeaderSize:], out: out[pageSize-answerHeaderSize:]}
}

func (r *reader) close() { _ = unix.Munmap(r.memory) } // It is a whole mapping.

func headerOf(request []byte) *fuse.InHeader {
	header, _ := view[fuse.InHeader](request)
	return header
}

// answer returns nothing for a request that takes no answer.
func (r *reader) answer(request []byte) []byte {
	fs := r.device.fs
	header, rest := view[fuse.InHeader](request)
	switch header.Opcode {
	case opLookup:
		out, size := newBody[fuse.EntryOut](r)
		return r.finish(header, size, fs.Lookup(nil, header, unix.ByteSliceToString(rest), out))
	case opForget:
		in, _ := view[fuse.ForgetIn](request)
		r.device.putOffForget(forget{node: header.NodeId, count: in.Nlookup})
		return nil
	case opBatchForget:
		r.putOffForgets(rest)
		return nil
	case opGetAttr:
		in, _ := view[fuse.GetAttrIn](request)
		out, size := newBody[fuse.AttrOut](r)
		return r.finish(header, size, fs.GetAttr(nil, in, out))
	case opSetAttr:
		in, _ := view[fuse.SetAttrIn](request)
		out, size := newBody[fuse.AttrOut](r)
		return r.finish(header, size, fs.SetAttr(nil, in, out))
	case opUnlink:
		return r.finish(header, 0, fs.Unlink(nil, header, unix.ByteSliceToString(rest)))
	case opOpen:
		in, _ := view[fuse.OpenIn](request)
		out, size := newBody[fuse.OpenOut](r)
		return r.finish(header, size, fs.Open(nil, in, out))
	case opCreate:
		in, name := view[fuse.CreateIn](request)
		out, size := newBody[fuse.CreateOut](r)
		return r.finish(header, size, fs.Create(nil, in, unix.ByteSliceToString(name), out))
	case opWrite:
		return r.write(request)
	case opRelease:
		in, _ := view[fuse.ReleaseIn](request)
		fs.Release(nil, in)
		return r.finish(header, 0, fuse.OK)
	case opGetXAttr:
		if in, name := view[fuse.GetXAttrIn](request); in.Size == 0 {
			return r.sizeOfXAttr(header, unix.ByteSliceToString(name))
		}
	case opRead:
		if in, _ := view[fuse.ReadIn](request); in.Size >= largeRead {
			r.device.KeepReading()
		}
	case opSetLkw, opFsync, opFsyncDir, opInterrupt:
		r.device.KeepReading()
	}
	return r.askLibrary(request)
}

// putOffForgets takes a struct fuse_batch_forget_in, and the forgets that follow it.
func (r *reader) putOffForgets(batch []byte) {
	in, rest := view[struct{ count, _ uint32 }](batch)
	for range in.count {
		var next *forget
		next, rest = view[forget](rest)
		r.device.putOffForget(*next)
	}
}

func (r *reader) write(request []byte) []byte {
	in, data := view[fuse.WriteIn](request)
	out, size := newBody[fuse.WriteOut](r)
	r.data[0] = data
	written, status := r.device.fs.Writev(nil, in, r.data[:])
	out.Size = written
	return r.finish(&in.InHeader, size, status)
}

// sizeOfXAttr is how the kernel asks, before each change of owner, whether a file has capabilities.
func (r *reader) sizeOfXAttr(header *fuse.InHeader, name string) []byte {
	out, size := newBody[fuse.GetXAttrOut](r)
	length, status := r.device.fs.GetXAttr(nil, header, name, nil)
	if status == fuse.ERANGE {
		status = fuse.OK
	}
	out.Size = length
	return r.finish(header, size, status)
}

func (r *reader) askLibrary(request []byte) []byte {
	size, status := r.device.library.HandleRequest([][]byte{request}, [][]byte{r.out})
	if !status.Ok() {
		return r.finish(headerOf(request), 0, status)
	}
	if size > 0 && headerOf(request).Opcode == opInterrupt {
		time.Sleep(interruptDelay)
	}
	return r.out[:size]
}

// newBody returns the zeroed body of the answer, and its size.
func newBody[T any](r *reader) (*T, int) {
	space := r.out[answerHeaderSize:]
	body, rest := view[T](space)
	size := len(space) - len(rest)
	clear(space[:size])
	return body, size
}

// finish returns the answer, which has its body only if all went well.
func (r *reader) finish(request *fuse.InHeader, bodySize int, status fuse.Status) []byte {
	size := answerHeaderSize
	if status.Ok() {
		size += bodySize
	}
	header, _ := view[fuse.OutHeader](r.out)
	*header = fuse.OutHeader{Length: uint32(size), Status: -int32(status), Unique: request.Unique}
	return r.out[:size]
}
