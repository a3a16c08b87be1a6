package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/checksum"
	"gvisor.dev/gvisor/pkg/tcpip/faketime"
	"gvisor.dev/gvisor/pkg/tcpip/header"

	"quoll/internal/audit"
	"quoll/internal/guestnet"
	"quoll/schemas/settings"
)

func noise(size int64) io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), size) }

func digest(r io.Reader) string {
	sum := sha256.New()
	_, err := io.Copy(sum, r)
	return fmt.Sprintf("%x %v", sum.Sum(nil), err)
}

func closeWrite(conn net.Conn) { _ = conn.(*gonet.TCPConn).CloseWrite() }

func TestBackPressureLosesNothing(t *testing.T) {
	const size = bulkBytes
	w := newWitness(t, echo)
	policy := settings.NetPolicy{Grants: []string{"a.test" + w.port}, Pins: []string{"a.test=127.0.0.1"}}
	r := newRigWith(t, policy, rigOptions{linkBuffer: 19 << 10})
	conn := r.mustDial("tcp", "a.test"+w.port)
	go func() {
		_, _ = io.Copy(conn, noise(size))
		closeWrite(conn)
	}()
	assert.Equal(t, digest(noise(size)), digest(conn))
}

func TestAnAnswerThatComesBeforeAResetArrives(t *testing.T) {
	w := newWitness(t, func(conn *net.TCPConn, in io.Reader) {
		_, _ = in.Read([]byte{0})
		_, _ = io.WriteString(conn, "too large")
	})
	r := newRig(t, "host"+w.port)
	conn := r.mustDial("tcp", "host.quoll.internal"+w.port)
	go func() { _, _ = io.Copy(conn, noise(64<<20)) }()
	answer, _ := io.ReadAll(conn)
	assert.Equal(t, "too large", string(answer))
}

func TestAStreamThatWasCutDoesNotLookComplete(t *testing.T) {
	w := newWitness(t, func(conn *net.TCPConn, in io.Reader) {
		_, _ = in.Read([]byte{0})
		_ = conn.SetLinger(0)
	})
	conn := newRig(t, "host"+w.port).mustDial("tcp", "host.quoll.internal"+w.port)
	_, _ = conn.Write([]byte{0})
	_, err := io.ReadAll(conn)
	assert.ErrorContains(t, err, "reset")
}

// syn sends the first segment of a handshake. The guest's stack knows nothing of it, so it answers netd's with a reset.
func (r *rig) syn(from uint16, to netip.AddrPort) {
	frame := make([]byte, header.EthernetMinimumSize+header.IPv4MinimumSize+header.TCPMinimumSize)
	header.Ethernet(frame).Encode(&header.EthernetFields{
		SrcAddr: mac(guestnet.GuestMAC), DstAddr: mac(guestnet.GatewayMAC), Type: header.IPv4ProtocolNumber,
	})
	ip := header.IPv4(frame[header.EthernetMinimumSize:])
	ip.Encode(&header.IPv4Fields{
		TotalLength: uint16(len(ip)),
		TTL:         64,
		Protocol:    6,
		SrcAddr:     stackAddress(guestnet.GuestAddress),
		DstAddr:     stackAddress(to.Addr().String()),
	})
	ip.SetChecksum(^ip.CalculateChecksum())
	segment := header.TCP(ip.Payload())
	segment.Encode(&header.TCPFields{
		SrcPort:    from,
		DstPort:    to.Port(),
		DataOffset: header.TCPMinimumSize,
		Flags:      header.TCPFlagSyn,
		WindowSize: 1000,
	})
	pseudoHeader := header.PseudoHeaderChecksum(6, ip.SourceAddress(), ip.DestinationAddress(), uint16(len(segment)))
	segment.SetChecksum(^checksum.Checksum(segment, pseudoHeader))
	_, err := r.wire.Write(frame)
	require.NoError(r, err)
}

var blackHole = netip.MustParseAddrPort("203.0.113.66:1")

// hanging is a dialer that never hears from the black hole. It counts the dials that wait for it.
func hanging(pending *atomic.Int32) func(context.Context, string, netip.AddrPort) (net.Conn, error) {
	return func(ctx context.Context, network string, to netip.AddrPort) (net.Conn, error) {
		if to != blackHole {
			return toLoopback(ctx, network, to)
		}
		pending.Add(1)
		defer pending.Add(-1)
		<-ctx.Done()
		return nil, ctx.Err()
	}
}

func TestPendingDialsHoldUpNothingAndTimeOut(t *testing.T) {
	w := newWitness(t, echo)
	var pending atomic.Int32
	policy := settings.NetPolicy{Grants: []string{"public"}}
	r := newRigWith(t, policy, rigOptions{connect: hanging(&pending), dialTimeout: 5 * time.Second})
	for i := range uint16(200) {
		r.syn(1000+i, blackHole)
		r.syn(2000+i, netip.MustParseAddrPort("203.0.113.1"+w.port))
	}
	r.eventually("200 are pending", func() bool { return pending.Load() == 200 })
	assert.True(t, r.reaches("tcp", "203.0.113.1"+w.port))
	assert.EqualValues(t, 200, pending.Load(), "it did not wait for them")
	r.eventually("all have ended", func() bool {
		return len(r.journalled(audit.EventConnect)) == 401 && w.open.Load() == 0
	})
	want := audit.Event{Kind: audit.EventConnect, Target: blackHole.String(), Reason: context.DeadlineExceeded.Error()}
	assert.Contains(t, r.journalled(audit.EventConnect), want)
}

func TestPendingDialsAreBounded(t *testing.T) {
	var pending atomic.Int32
	policy := settings.NetPolicy{Grants: []string{"public"}}
	r := newRigWith(t, policy, rigOptions{connect: hanging(&pending), dialTimeout: time.Hour})
	for i := range uint16(1100) {
		r.syn(1000+i, blackHole)
	}
	r.query("udp", "after.them.test", 1)
	r.eventually("the limit is reached", func() bool { return pending.Load() >= 1024 })
	assert.EqualValues(t, 1024, pending.Load())
	r.setGrants()
	r.eventually("a revoke ends them", func() bool { return pending.Load() == 0 })
}

// inMemory is a dialer that needs no descriptor. It counts the connections that netd holds.
func inMemory(open *atomic.Int32) func(context.Context, string, netip.AddrPort) (net.Conn, error) {
	return func(context.Context, string, netip.AddrPort) (net.Conn, error) {
		near, far := net.Pipe()
		open.Add(1)
		go func() {
			defer open.Add(-1)
			_, _ = io.CopyBuffer(struct{ io.Writer }{far}, struct{ io.Reader }{far}, make([]byte, 16))
		}()
		return near, nil
	}
}

func TestConnectionsAndExchangesAreBounded(t *testing.T) {
	var open atomic.Int32
	policy := settings.NetPolicy{Grants: []string{"public", "public/udp"}}
	r := newRigWith(t, policy, rigOptions{connect: inMemory(&open)})
	for range 4096 {
		r.mustDial("tcp", "203.0.113.1:1")
	}
	_, err := r.dial("tcp", "203.0.113.1:1")
	require.ErrorContains(t, err, "refused")
	assert.Equal(t, "too many connections", r.journalled(audit.EventDeny)[0].Reason)
	for range 1100 {
		require.True(t, echoes(r.mustDial("udp", "203.0.113.1:1"), "ping"))
	}
	r.eventually("the oldest exchanges are forgotten", func() bool { return open.Load() == 4096+1024 })
}

func TestSilenceClosesNothing(t *testing.T) {
	clock := faketime.NewManualClock()
	w := newWitness(t, echo)
	policy := settings.NetPolicy{Grants: []string{"host" + w.port}}
	r := newRigWith(t, policy, rigOptions{clock: clock, dialTimeout: time.Second})
	conn := r.mustDial("tcp", "host.quoll.internal"+w.port)
	require.True(t, echoes(conn, "before"))
	for range 2 * 15 * 6 {
		clock.Advance(10 * time.Second)
		time.Sleep(6 * time.Millisecond) // For the guest to answer a keep-alive, and the dial's real time to run out.
	}
	require.True(t, echoes(conn, "after"))
	require.NoError(t, conn.Close())
	r.eventually("the origin sees the close", func() bool { return w.open.Load() == 0 })
}

func TestEitherFamilyWillDo(t *testing.T) {
	w := newWitness(t, echo)
	for _, bits := range []int{32, 128} {
		r := newRigWith(t, settings.NetPolicy{Grants: []string{"a.test" + w.port, "a.test:1"}}, rigOptions{
			connect: func(ctx context.Context, network string, to netip.AddrPort) (net.Conn, error) {
				if to.Addr().BitLen() != bits {
					return nil, syscall.ENETUNREACH
				}
				if to.Port() == 1 {
					return nil, syscall.ECONNREFUSED
				}
				return toLoopback(ctx, network, to)
			},
		})
		r.serveDNS(zone("a.test. AAAA 2001:db8::1", "a.test. A 203.0.113.1"))
		assert.True(t, r.reaches("tcp", "a.test"+w.port), bits)
		_, err := r.dial("tcp", "a.test:1")
		assert.ErrorContains(t, err, "refused", "a closed port refuses at connect")
	}
}

func TestAnUnknownProtocolIsNotHeldBack(t *testing.T) {
	w := newWitness(t, echo)
	policy := settings.NetPolicy{Grants: []string{"a.test" + w.port}, Pins: []string{"a.test=127.0.0.1"}}
	r := newRigWith(t, policy, rigOptions{})
	for _, pieces := range [][]string{
		{"P", "ING", " now", "\r\n", "GET / HTTP/1.1\r\n"}, {"\x00", "\x16\x03"}, {strings.Repeat("a", 100<<10), "b\n"},
	} {
		conn := r.mustDial("tcp", "a.test"+w.port)
		for _, piece := range pieces {
			require.True(t, echoes(conn, piece), "%.20q", piece)
		}
	}
}

func TestDiscardedFramesAreCounted(t *testing.T) {
	r := newRig(t)
	for range 1000 {
		_, err := r.wire.Write(bytes.Repeat([]byte{0xff}, 60))
		require.NoError(t, err)
	}
	r.eventually("all are counted", func() bool {
		var sum uint32
		for _, event := range r.journalled(audit.EventDiscard) {
			sum += event.Count
		}
		return sum == 1000
	})
	assert.Less(t, len(readLocked(r, &r.events)), 100)
}

func TestAResetFreesAConnectionWhoseOriginDoesNotRead(t *testing.T) {
	far := make(chan net.Conn, 1)
	connect := func(context.Context, string, netip.AddrPort) (net.Conn, error) {
		ours, theirs := net.Pipe()
		far <- theirs
		return ours, nil
	}
	r := newRigWith(t, settings.NetPolicy{Grants: []string{"public"}}, rigOptions{connect: connect})
	conn := r.mustDial("tcp", "203.0.113.1:1")
	origin := <-far
	_, _ = io.WriteString(conn, "more than is read")
	_, err := origin.Read([]byte{0})
	require.NoError(t, err)
	for _, endpoint := range r.guest.RegisteredEndpoints() {
		endpoint.Abort()
	}
	r.eventually("netd closes its end", func() bool { return origin.SetDeadline(time.Time{}) != nil })
}
