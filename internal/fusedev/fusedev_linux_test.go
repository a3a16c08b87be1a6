package fusedev

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"
)

// checksumFS answers with a checksum of all that it was given, and fails for one request in four.
type checksumFS struct {
	fuse.RawFileSystem
	last uint32
}

func (f *checksumFS) note(arguments string) fuse.Status {
	f.last = crc32.ChecksumIEEE([]byte(arguments))
	if f.last%4 == 0 {
		return fuse.EACCES
	}
	return fuse.OK
}

func (f *checksumFS) Lookup(_ <-chan struct{}, in *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	out.Generation++
	return f.note(fmt.Sprint(*in, name))
}

func (f *checksumFS) Forget(node, count uint64) { f.note(fmt.Sprint(node, count)) }

func (f *checksumFS) GetAttr(_ <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	out.Size++
	return f.note(fmt.Sprint(*in))
}

func (f *checksumFS) SetAttr(_ <-chan struct{}, in *fuse.SetAttrIn, out *fuse.AttrOut) fuse.Status {
	out.Blksize++
	return f.note(fmt.Sprint(*in))
}

func (f *checksumFS) Unlink(_ <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return f.note(fmt.Sprint(*in, name))
}

func (f *checksumFS) Open(_ <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	out.Fh++
	return f.note(fmt.Sprint(*in))
}

func (f *checksumFS) Create(_ <-chan struct{}, in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	out.Fh++
	return f.note(fmt.Sprint(*in, name))
}

func (f *checksumFS) Writev(_ <-chan struct{}, in *fuse.WriteIn, data [][]byte) (uint32, fuse.Status) {
	return uint32(len(data[0])), f.note(fmt.Sprint(*in, data))
}

func (f *checksumFS) Release(_ <-chan struct{}, in *fuse.ReleaseIn) { f.note(fmt.Sprint(*in)) }

func newRequest(opcode uint32, unique uint64, rest []byte) []byte {
	header := fuse.InHeader{Opcode: opcode, Unique: unique, NodeId: 7}
	header.Length = uint32(binary.Size(header) + len(rest))
	request, _ := binary.Append(nil, binary.NativeEndian, header)
	return append(request, rest...)
}

func newTestDevice(fs fuse.RawFileSystem, fd int) *Device {
	options := &fuse.MountOptions{MaxWrite: pageSize}
	library := fuse.NewProtocolServer(fs, options)
	return &Device{fs: fs, library: library, maxData: pageSize, blocking: fd, polling: -1, wake: make(chan struct{})}
}

func TestTheShortWayAnswersAsTheLibraryDoes(t *testing.T) {
	fs := &checksumFS{RawFileSystem: fuse.NewDefaultRawFileSystem()}
	r := newReader(newTestDevice(fs, -1))
	defer r.close()
	type shape struct {
		opcode  uint32
		size    int
		hasName bool
	}
	headerSize := binary.Size(fuse.InHeader{})
	shapes := []shape{
		{opLookup, headerSize, true},
		{opForget, binary.Size(fuse.ForgetIn{}), false},
		{opGetAttr, binary.Size(fuse.GetAttrIn{}), false},
		{opSetAttr, binary.Size(fuse.SetAttrIn{}), false},
		{opUnlink, headerSize, true},
		{opOpen, binary.Size(fuse.OpenIn{}), false},
		{opCreate, binary.Size(fuse.CreateIn{}), true},
		{opWrite, writeHeaderSize, true},
		{opRelease, binary.Size(fuse.ReleaseIn{}), false},
	}
	rapid.Check(t, func(t *rapid.T) {
		s := rapid.SampledFrom(shapes).Draw(t, "shape")
		rest := rapid.SliceOfN(rapid.Byte(), s.size-headerSize, s.size-headerSize).Draw(t, "arguments")
		if s.hasName {
			rest = append(rest, rapid.StringMatching(`[^\x00]{1,60}`).Draw(t, "name")+"\x00"...)
		}
		request := r.in[:copy(r.in, newRequest(s.opcode, rapid.Uint64().Draw(t, "unique"), rest))]

		want, wantArguments := slices.Clone(r.askLibrary(request)), fs.last
		fs.last = 0
		require.Equal(t, string(want), string(r.answer(request)))
		r.device.passOnForgets()
		require.Equal(t, wantArguments, fs.last)
	})
}

// stuckFS answers an unlink only after a look-up has come.
type stuckFS struct {
	fuse.RawFileSystem
	lookedUp chan struct{}
}

func (f stuckFS) Unlink(<-chan struct{}, *fuse.InHeader, string) fuse.Status {
	<-f.lookedUp
	return fuse.OK
}

func (f stuckFS) Lookup(<-chan struct{}, *fuse.InHeader, string, *fuse.EntryOut) fuse.Status {
	f.lookedUp <- struct{}{}
	return fuse.ENOENT
}

// serveOnSocket returns what stands for the kernel.
func serveOnSocket(t *testing.T, fs fuse.RawFileSystem) *os.File {
	t.Helper()
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	require.NoError(t, unix.SetNonblock(fds[0], true))
	kernel := os.NewFile(uintptr(fds[0]), "kernel")
	t.Cleanup(func() { require.NoError(t, kernel.Close()) })
	_, err = unix.Dup(fds[0]) // The readers outlast the test, and must not see an end.
	require.NoError(t, err)
	require.NoError(t, kernel.SetDeadline(time.Now().Add(time.Minute)))
	newTestDevice(fs, fds[1]).KeepReading()
	return kernel
}

func TestAnAnswerThatWaitsForAnotherRequestGetsIt(t *testing.T) {
	kernel := serveOnSocket(t, stuckFS{fuse.NewDefaultRawFileSystem(), make(chan struct{})})
	const rounds = 3
	opcodes := []uint32{opUnlink, opUnlink, opUnlink, opLookup, opLookup, opLookup}
	for range rounds {
		for _, opcode := range opcodes {
			_, err := kernel.Write(newRequest(opcode, 1, []byte("name\x00")))
			require.NoError(t, err)
		}
		for range opcodes {
			_, err := kernel.Read(make([]byte, pageSize))
			require.NoError(t, err)
		}
		time.Sleep(3 * stallTime) // The watch ends meanwhile, and the next round must start another.
	}
}

// forgetfulFS reports each node that is forgotten.
type forgetfulFS struct {
	fuse.RawFileSystem
	counts chan uint64
}

func (f forgetfulFS) Forget(node, count uint64) {
	if node == 7 {
		f.counts <- count
	}
}

func TestEveryForgetIsPassedOnThoughNoRequestFollows(t *testing.T) {
	const forgets = 2*maxForgets + 1
	fs := forgetfulFS{fuse.NewDefaultRawFileSystem(), make(chan uint64, forgets)}
	kernel := serveOnSocket(t, fs)
	const inBatch = maxForgets + 2
	batch := binary.NativeEndian.AppendUint64(nil, 0)
	binary.NativeEndian.PutUint32(batch, inBatch)
	for count := range uint64(forgets) {
		if count < inBatch {
			batch = binary.NativeEndian.AppendUint64(batch, 7)
			batch = binary.NativeEndian.AppendUint64(batch, count)
			continue
		}
		_, err := kernel.Write(newRequest(opForget, 1, binary.NativeEndian.AppendUint64(nil, count)))
		require.NoError(t, err)
	}
	_, err := kernel.Write(newRequest(opBatchForget, 1, batch))
	require.NoError(t, err)
	require.Eventually(t, func() bool { return len(fs.counts) == forgets }, time.Minute, time.Millisecond)
	seen := map[uint64]bool{}
	for range forgets {
		seen[<-fs.counts] = true
	}
	require.Len(t, seen, forgets)
}
