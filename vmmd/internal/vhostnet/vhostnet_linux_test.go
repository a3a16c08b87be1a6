package vhostnet

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"quoll/internal/ipc/link"
	"quoll/internal/ipc/nicwire"
)

// The guest's memory. Each ring has a page, and buffers follow.
const (
	ramSize     = 64 << 10
	ramAt       = 1 << 20
	userAt      = 0x7000_0000_0000
	ringSize    = 8
	availableAt = 0x400
	usedAt      = 0x800
	firstBuffer = 0x2000
)

// A rig plays the hypervisor, the guest and netd.
type rig struct {
	frames *nicwire.Wire
	testing.TB
	file       *os.File
	ram        []byte
	netd       *os.File
	socket     *os.File
	backend    *Backend
	served     chan error
	kick, call [2]*os.File
}

func socketpair(t testing.TB, kind int) (*os.File, *os.File) {
	a, b, err := link.Socketpair(kind)
	require.NoError(t, err)
	near := link.Socket(a, "near")
	far := link.Socket(b, "far")
	t.Cleanup(func() {
		_ = near.Close()
		_ = far.Close()
	})
	require.NoError(t, near.SetDeadline(time.Now().Add(time.Minute)))
	return near, far
}

func newRig(t testing.TB) *rig {
	fd, err := unix.MemfdCreate("ram", unix.MFD_CLOEXEC)
	require.NoError(t, err)
	require.NoError(t, unix.Ftruncate(fd, ramSize))
	m := &rig{TB: t, file: os.NewFile(uintptr(fd), "ram")}
	m.ram, err = unix.Mmap(fd, 0, ramSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	require.NoError(t, err)
	t.Cleanup(func() {
		_ = unix.Munmap(m.ram)
		_ = m.file.Close()
	})
	return m
}

func (m *rig) newBackend() {
	var nic *os.File
	m.netd, nic = socketpair(m, nicwire.SocketType)
	m.frames = nicwire.New(m.netd)
	backend := New(nic, ramSize)
	m.backend = backend
	go func() { _ = backend.Pump() }()
}

func (m *rig) connect() {
	var far *os.File
	m.socket, far = socketpair(m, unix.SOCK_STREAM)
	backend := m.backend
	served := make(chan error, 1)
	m.served = served
	go func() { served <- backend.Serve(far) }()
}

func (m *rig) hangUp() {
	require.NoError(m, m.socket.Close())
	require.ErrorIs(m, <-m.served, io.EOF)
}

func message(request uint32, words ...uint64) []byte {
	data, _ := binary.Append(nil, le, header{request, version, uint32(8 * len(words))})
	data, _ = binary.Append(data, le, words)
	return data
}

func (m *rig) sendRaw(data []byte, file *os.File) {
	var attached []byte
	if file != nil {
		theirs, _ := file.SyscallConn()
		_ = theirs.Control(func(fd uintptr) { attached = unix.UnixRights(int(fd)) })
	}
	raw, _ := m.socket.SyscallConn()
	// The back end may have hung up, which the next step of a test finds out.
	_ = raw.Control(func(fd uintptr) { _ = unix.Sendmsg(int(fd), data, attached, nil, unix.MSG_NOSIGNAL) })
}

func (m *rig) send(request uint32, file *os.File, words ...uint64) {
	m.sendRaw(message(request, words...), file)
}

func (m *rig) ask(request uint32, words ...uint64) uint64 {
	m.send(request, nil, words...)
	reply := make([]byte, 20)
	_, err := io.ReadFull(m.socket, reply)
	require.NoError(m, err)
	return le.Uint64(reply[12:])
}

func (m *rig) eventfd() *os.File {
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	require.NoError(m, err)
	file := link.Socket(fd, "eventfd")
	m.Cleanup(func() { _ = file.Close() })
	require.NoError(m, file.SetDeadline(time.Now().Add(time.Minute)))
	return file
}

// setUp is what Cloud Hypervisor sends, with its wrong base.
func (m *rig) setUp() {
	m.connect()
	m.send(setFeatures, nil, Features)
	m.send(setMemTable, m.file, 1, ramAt, ramSize, userAt, 0)
	for i := range uint64(2) {
		m.kick[i] = m.eventfd()
		m.call[i] = m.eventfd()
		m.send(setVringNum, nil, i|ringSize<<32)
		m.send(setVringAddr, nil, i, userAt+i<<12, userAt+i<<12+usedAt, userAt+i<<12+availableAt, 0)
		m.send(setVringBase, nil, i|uint64(le.Uint16(m.ram[i<<12+availableAt+2:]))<<32)
		m.send(setVringCall, m.call[i], i)
		m.send(setVringKick, m.kick[i], i)
		m.send(setVringEnable, nil, i|1<<32)
	}
	m.ask(getFeatures)
}

func running(t testing.TB) *rig {
	m := newRig(t)
	m.newBackend()
	m.setUp()
	return m
}

// post puts descriptors at the head of a ring's table, and offers the first.
func (m *rig) post(queue int, chain ...descriptor) {
	page := m.ram[queue<<12:]
	_, _ = binary.Encode(page, le, chain)
	word(page[availableAt:]).Add(1 << 16)
	_, err := m.kick[queue].Write(le.AppendUint64(nil, 1))
	require.NoError(m, err)
}

// used waits for an interrupt, and returns the length of the last chain that was handed back.
func (m *rig) used(queue int) uint32 {
	_, err := m.call[queue].Read(make([]byte, 8))
	require.NoError(m, err)
	ring := m.ram[queue<<12+usedAt:]
	return le.Uint32(ring[8+8*((load16(ring[2:])-1)%ringSize):])
}

func (m *rig) requireSent(frame string) {
	copy(m.ram[firstBuffer:], "\x01\x04 offloads!"+frame)
	m.post(transmitting,
		descriptor{ramAt + firstBuffer, 5, chained, 1},
		descriptor{ramAt + firstBuffer + 5, uint32(7 + len(frame)), 0, 0},
	)
	arrived := make([]byte, 4096)
	n, err := m.frames.Read(arrived)
	require.NoError(m, err)
	require.Equal(m, frame, string(arrived[:n]))
	m.used(transmitting)
}

var inbox = descriptor{ramAt + firstBuffer, 2048, deviceWrites, 0}

func (m *rig) requireReceived(frame string) {
	_, err := m.frames.Write([]byte(frame))
	require.NoError(m, err)
	size := m.used(receiving)
	require.Equal(m, strings.Repeat("\x00", 10)+"\x01\x00"+frame, string(m.ram[firstBuffer:][:size]))
}

func TestItOffersThreeBitsAndAcceptsNoOther(t *testing.T) {
	m := newRig(t)
	m.newBackend()
	for bit := range 64 {
		m.connect()
		require.Equal(t, uint64(0x140000020), m.ask(getFeatures))
		require.Zero(t, m.ask(getProtocolFeatures))
		m.send(setFeatures, nil, 0x140000020|1<<bit)
		if bit == 5 || bit == 30 || bit == 32 {
			m.ask(getFeatures)
			m.send(setProtocolFeatures, nil, 1<<bit)
		}
		require.NoError(t, m.socket.Close())
		assert.ErrorContains(t, <-m.served, "not offered", "bit %d", bit)
	}
}

func TestFramesPassWithoutTheirHeader(t *testing.T) {
	m := running(t)
	for i := range 1<<16 + ringSize { // Until the indexes have wrapped.
		m.requireSent(fmt.Sprint("out ", i))
	}
	m.post(receiving, inbox)
	m.requireReceived("in")

	m.post(transmitting, descriptor{ramAt + firstBuffer, headerSize + maxFrame + 1, 0, 0})
	m.used(transmitting)
	m.requireSent(strings.Repeat("x", maxFrame))
	m.post(receiving, descriptor{ramAt + firstBuffer, headerSize + 1, deviceWrites, 0})
	_, _ = m.frames.Write([]byte("too long"))
	assert.Zero(t, m.used(receiving))
}

func TestEitherSideCanBeRestarted(t *testing.T) {
	m := running(t)
	for _, restart := range []func(){func() {}, m.newBackend} {
		m.requireSent("before")
		m.post(receiving, inbox)
		m.hangUp()
		restart()
		m.setUp()
		m.requireReceived("into a buffer that was posted before")
		m.requireSent("after")
	}
	assert.Equal(t, uint64(transmitting|4<<32), m.ask(getVringBase, transmitting))
}

func (m *rig) awaitStopped(queue int) {
	require.Eventually(m, func() bool {
		m.backend.mu.Lock()
		defer m.backend.mu.Unlock()
		return m.backend.rings[queue].kick == nil
	}, time.Minute, time.Millisecond)
}

func TestABrokenRingStopsAlone(t *testing.T) {
	for name, chain := range map[string]descriptor{
		"outside":  {ramAt + ramSize - 1, 20, 0, 0},
		"below":    {ramAt - 1, 20, 0, 0},
		"wrapping": {math.MaxUint64, 20, 0, 0},
		"looping":  {ramAt, 20, chained, 0},
		"leaving":  {ramAt, 20, chained, ringSize},
		"indirect": {ramAt, 16, 4, 0},
		"writable": {ramAt, 20, deviceWrites, 0},
	} {
		t.Run(name, func(t *testing.T) {
			m := running(t)
			m.post(transmitting, chain)
			m.awaitStopped(transmitting)
			m.post(receiving, inbox)
			m.requireReceived("in")
			clear(m.ram)
			m.hangUp()
			m.setUp()
			m.requireSent("the first to arrive")
		})
	}
}

func TestMemoryThatIsTakenAwayIsNoCrash(t *testing.T) {
	m := running(t)
	require.NoError(t, m.file.Truncate(firstBuffer))
	m.post(transmitting, descriptor{ramAt + firstBuffer, 20, 0, 0})
	m.awaitStopped(transmitting)
	m.send(setMemTable, m.file, 1, ramAt, ramSize, userAt, 0)
	assert.ErrorContains(t, <-m.served, "larger than its file")
}

func descriptors() int {
	open, _ := os.ReadDir("/proc/self/fd")
	return len(open)
}

// FuzzMessages sends each message with the guest's memory attached.
func FuzzMessages(f *testing.F) {
	f.Add(slices.Concat(
		message(setMemTable, 1, ramAt, ramSize, userAt, 0),
		message(setVringNum, ringSize<<32),
		message(setVringAddr, 0, userAt, userAt, userAt+2),
		message(setVringCall, 0),
		message(getVringBase, 0),
		message(resetOwner),
	))
	f.Add(slices.Concat(message(setMemTable, 1, math.MaxUint64, 8, 0, 4097), message(setVringKick, 1)))
	m := newRig(f)
	f.Fuzz(func(t *testing.T, stream []byte) {
		b := New(nil, ramSize)
		before := descriptors()
		unread := bytes.NewReader(stream)
		for {
			var h header
			if binary.Read(unread, le, &h) != nil {
				break
			}
			fd, err := unix.Dup(int(m.file.Fd()))
			require.NoError(t, err)
			attached := &attachments{fds: []int{fd}}
			err = b.answer(struct {
				io.Reader
				io.Writer
			}{unread, io.Discard}, h, attached)
			attached.close()
			assert.Zero(t, b.features&^0x140000020)
			if err != nil {
				break
			}
		}
		b.reset()
		assert.Eventually(t, func() bool { return descriptors() <= before }, time.Minute, 50*time.Microsecond)
	})
}

// FuzzRings lets the guest lay out all of a small memory, which lies between two guards.
func FuzzRings(f *testing.F) {
	seed, err := binary.Append(nil, le, []descriptor{
		{0x100, 20, chained, 1}, {0x1f0, 16, 0, 0}, {0x100, 64, deviceWrites, 0}, {},
	})
	require.NoError(f, err)
	f.Add(append(seed, 0, 0, 2, 0, 0, 0, 2, 0), uint8(2), uint16(0), uint16(64), uint16(128))
	f.Fuzz(func(t *testing.T, contents []byte, order uint8, table, available, used uint16) {
		const size, guard = 512, 64
		whole := make([]byte, size+2*guard)
		ram := whole[guard : guard+size : guard+size]
		copy(ram, contents)
		m := memory{
			{layout{Size: size / 2}, ram[:size/2]},
			{layout{Guest: size / 2, User: size / 2, Size: size / 2}, ram[size/2:]},
		}
		r := ring{size: 1 << (order % 5), table: uint64(table), available: uint64(available), used: uint64(used)}
		for range 8 {
			packet, _, _ := r.take(m, make([]byte, 64))
			assert.LessOrEqual(t, len(packet), 64)
			_, _ = r.give(m, bytes.Repeat([]byte{0xff}, 40))
		}
		assert.Equal(t, make([]byte, 2*guard), slices.Concat(whole[:guard], whole[guard+size:]))
	})
}
