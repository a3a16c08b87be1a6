package main

import (
	"fmt"
	"maps"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"quoll/internal/fusedev"
	"quoll/internal/ipc/agentwire"
	"quoll/internal/spin"
)

// nullFS remembers names and attributes, and nothing else. For each change that an rw share must have on the host when
// its call returns, and for each listing, it waits for one byte from a host that does nothing. What it costs is the
// floor of such a share.
type nullFS struct {
	fuse.RawFileSystem
	mu    sync.Mutex
	nodes []*nullNode // by number

	// port is a serial port that sends back each byte. It is non-blocking.
	port       int
	roundTrips uint64
}

type nullNode struct {
	attr     fuse.Attr
	children map[string]uint64
	listing  []string
}

const nullMaxData = 1 << 20

// nullfs DIR PORT serves one, with the options and the loop of a share's mount.
func serveNothing(args []string) error {
	// Its threads are set up as the real server's are. They inherit the slack only through an exec.
	const processors, timerSlack = 8, 4 * time.Millisecond
	runtime.LockOSThread()
	if slack, err := unix.PrctlRetInt(unix.PR_GET_TIMERSLACK, 0, 0, 0, 0); err == nil && slack != int(timerSlack) {
		if err := unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(timerSlack), 0, 0, 0); err != nil {
			return err
		}
		return unix.Exec("/proc/self/exe", os.Args, append(os.Environ(), "GODEBUG=asyncpreemptoff=1"))
	}
	runtime.UnlockOSThread()
	port, err := unix.Open(args[1], unix.O_RDWR|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	fd, err := unix.Open("/dev/fuse", unix.O_RDWR, 0)
	if err != nil {
		return err
	}
	mountOptions := fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0,default_permissions", fd)
	if err := unix.Mount("null", args[0], "fuse", 0, mountOptions); err != nil {
		return err
	}
	root := &nullNode{attr: fuse.Attr{Ino: 1, Nlink: 1, Mode: syscall.S_IFDIR | 0o755}, children: map[string]uint64{}}
	fs := &nullFS{RawFileSystem: fuse.NewDefaultRawFileSystem(), nodes: []*nullNode{nil, root}, port: port}
	options := &fuse.MountOptions{
		MaxWrite:          nullMaxData,
		ExtraCapabilities: fuse.CAP_NO_OPENDIR_SUPPORT | fuse.CAP_HANDLE_KILLPRIV_V2,
	}
	server, err := fuse.NewServer(fs, fmt.Sprint("/dev/fd/", fd), options)
	if err != nil {
		return err
	}
	defer runtime.KeepAlive(server) // It would close the descriptor.
	device, err := fusedev.New(fd, fs, options)
	if err != nil {
		return err
	}
	runtime.GOMAXPROCS(processors)
	if arguments, _ := os.ReadFile("/proc/cmdline"); strings.Contains(string(arguments), agentwire.EmulatedArgument) {
		device.SuitEmulator()
	}
	device.KeepReading()
	for {
		_ = unix.Pause() // It returns at each signal.
	}
}

// roundTrip sends no data, even for a write.
func (f *nullFS) roundTrip() fuse.Status {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.roundTrips++
	if _, err := unix.Write(f.port, []byte{0}); err != nil {
		return fuse.ToStatus(err)
	}
	var answer [1]byte
	hasCome := func() bool {
		size, _ := unix.Read(f.port, answer[:]) // It fails while there is none.
		return size > 0
	}
	for !spin.UntilHost(time.Millisecond, hasCome) {
		_, _ = unix.Poll([]unix.PollFd{{Fd: int32(f.port), Events: unix.POLLIN}}, -1) // The next read tells.
	}
	return fuse.OK
}

func (f *nullFS) enter(id uint64, out *fuse.EntryOut) fuse.Status {
	out.NodeId, out.Attr = id, f.nodes[id].attr
	out.SetEntryTimeout(time.Hour)
	out.SetAttrTimeout(time.Hour)
	return fuse.OK
}

func (f *nullFS) add(dir uint64, name string, mode uint32, out *fuse.EntryOut) fuse.Status {
	if status := f.roundTrip(); !status.Ok() {
		return status
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	id := uint64(len(f.nodes))
	f.nodes = append(f.nodes, &nullNode{attr: fuse.Attr{Ino: id, Nlink: 1, Mode: mode}, children: map[string]uint64{}})
	f.nodes[dir].children[name] = id
	return f.enter(id, out)
}

func (f *nullFS) Lookup(_ <-chan struct{}, in *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	f.mu.Lock()
	defer f.mu.Unlock()
	if id, exists := f.nodes[in.NodeId].children[name]; exists {
		return f.enter(id, out)
	}
	out.SetEntryTimeout(time.Hour)
	return fuse.OK
}

func (f *nullFS) Mkdir(_ <-chan struct{}, in *fuse.MkdirIn, name string, out *fuse.EntryOut) fuse.Status {
	return f.add(in.NodeId, name, syscall.S_IFDIR|in.Mode, out)
}

func (f *nullFS) Create(_ <-chan struct{}, in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	out.OpenFlags = fuse.FOPEN_NOFLUSH | fuse.FOPEN_DIRECT_IO
	return f.add(in.NodeId, name, in.Mode, &out.EntryOut)
}

func (f *nullFS) Unlink(_ <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	f.mu.Lock()
	delete(f.nodes[in.NodeId].children, name)
	f.mu.Unlock()
	return f.roundTrip()
}

func (f *nullFS) Rmdir(cancel <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return f.Unlink(cancel, in, name)
}

func (f *nullFS) describe(id uint64, out *fuse.AttrOut) fuse.Status {
	f.mu.Lock()
	defer f.mu.Unlock()
	out.Attr = f.nodes[id].attr
	out.SetTimeout(time.Hour)
	return fuse.OK
}

func (f *nullFS) GetAttr(_ <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	return f.describe(in.NodeId, out)
}

func (f *nullFS) SetAttr(_ <-chan struct{}, in *fuse.SetAttrIn, out *fuse.AttrOut) fuse.Status {
	if in.Valid&(fuse.FATTR_MODE|fuse.FATTR_MTIME|fuse.FATTR_SIZE) != 0 { // An owner stays in the guest.
		if status := f.roundTrip(); !status.Ok() {
			return status
		}
	}
	f.mu.Lock()
	attr := &f.nodes[in.NodeId].attr
	if in.Valid&fuse.FATTR_MODE != 0 {
		attr.Mode = in.Mode
	}
	if in.Valid&fuse.FATTR_MTIME != 0 {
		attr.Mtime = in.Mtime
	}
	f.mu.Unlock()
	return f.describe(in.NodeId, out)
}

func (f *nullFS) Writev(_ <-chan struct{}, in *fuse.WriteIn, _ [][]byte) (uint32, fuse.Status) {
	f.mu.Lock()
	f.nodes[in.NodeId].attr.Size = in.Offset + uint64(in.Size)
	f.mu.Unlock()
	return in.Size, f.roundTrip()
}

func (f *nullFS) GetXAttr(_ <-chan struct{}, _ *fuse.InHeader, name string, buffer []byte) (uint32, fuse.Status) {
	if name != roundTripsName {
		return 0, fuse.ENOATTR
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return uint32(copy(buffer, fmt.Sprint(f.roundTrips))), fuse.OK
}

func (*nullFS) Open(<-chan struct{}, *fuse.OpenIn, *fuse.OpenOut) fuse.Status { return fuse.OK }

func (*nullFS) Read(_ <-chan struct{}, in *fuse.ReadIn, buffer []byte) (fuse.ReadResult, fuse.Status) {
	return fuse.ReadResultData(buffer[:in.Size]), fuse.OK
}

func (f *nullFS) ReadDirPlus(_ <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	if in.Offset == 0 {
		if status := f.roundTrip(); !status.Ok() {
			return status
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	dir := f.nodes[in.NodeId]
	if in.Offset == 0 {
		dir.listing = slices.Collect(maps.Keys(dir.children))
	}
	for _, name := range dir.listing[min(int(in.Offset), len(dir.listing)):] {
		id := dir.children[name]
		if id == 0 {
			continue
		}
		entry := out.AddDirLookupEntry(fuse.DirEntry{Name: name, Ino: id, Mode: f.nodes[id].attr.Mode})
		if entry == nil {
			break
		}
		f.enter(id, entry)
	}
	return fuse.OK
}
