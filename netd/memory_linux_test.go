//go:build !race

package main

import (
	"bytes"
	"context"
	"encoding/pem"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"

	"quoll/internal/audit"
	"quoll/schemas/settings"
)

// These tests measure netd's resident memory, which the race detector multiplies, so they are run without it.
// The guest here is native, so it is far faster than one under emulation.

const (
	// stalledCount is enough to overrun the budget in each way. The self-test takes it to the limit on connections.
	stalledCount = 700
	// allowedMiB is the budget, and what may come between two measurements.
	allowedMiB = memoryBudget>>20 + 8
)

// origin serves each connection on loopback, with little room in the host's kernel, and leaves it open.
func origin(t *testing.T, serve func(*net.TCPConn)) (port string) {
	listener := listen(t)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			context.AfterFunc(t.Context(), func() { _ = conn.Close() })
			_ = conn.(*net.TCPConn).SetWriteBuffer(4 << 10)
			go serve(conn.(*net.TCPConn))
		}
	}()
	return portOf(listener.Addr())
}

func silent(*net.TCPConn) {}

var bulk = bytes.Repeat([]byte("0123456789abcdef"), 4<<10)

func sendBulk(conn *net.TCPConn) { _, _ = conn.Write(bulk) }

// newGrantingRig starts netd and its guest, with a.test and any address open.
func newGrantingRig(t *testing.T, port string) processRig {
	a := newProcessRig(t, settings.Netd{Policy: settings.NetPolicy{
		Grants: []string{"a.test" + port, "public", "public/udp"},
		Pins:   []string{"a.test=127.0.0.1"},
	}})
	a.startGuest()
	return a
}

// openMany makes so many attempts, 32 at a time, and returns the connections that were accepted.
func (a processRig) openMany(count int, to netip.AddrPort, start func(net.Conn)) []net.Conn {
	conns := make([]net.Conn, count)
	var next atomic.Int32
	var group sync.WaitGroup
	for range 32 {
		group.Go(func() {
			for i := int(next.Add(1)) - 1; i < count; i = int(next.Add(1)) - 1 {
				ctx, cancel := context.WithTimeout(a.Context(), testTimeout)
				if conn, err := a.dialAddress(ctx, "tcp", to); err == nil {
					conns[i] = conn
					start(conn)
				}
				cancel()
			}
		})
	}
	group.Wait()
	return slices.DeleteFunc(conns, func(conn net.Conn) bool { return conn == nil })
}

func (a processRig) at(port string) netip.AddrPort {
	return netip.MustParseAddrPort(a.resolve("a.test").String() + port)
}

func sending(text string) func(net.Conn) {
	return func(conn net.Conn) { _, _ = io.WriteString(conn, text) }
}

// unfinishedHello is all but the end of one of 64,000 bytes, in full records.
func unfinishedHello() (records string) {
	message := append([]byte{1, 0, 0xfa, 0}, make([]byte, 60_000)...)
	for piece := range slices.Chunk(message, 16<<10) {
		records += string([]byte{22, 3, 1, byte(len(piece) >> 8), byte(len(piece))}) + string(piece)
	}
	return records
}

func (a processRig) requireWithinBudget() {
	a.Helper()
	a.Log(a.peakMiB(), "MiB")
	require.LessOrEqual(a, a.peakMiB(), allowedMiB)
}

func (a processRig) awaitShedding() {
	a.Helper()
	a.eventually("the journal says that connections were reset", func() bool {
		return slices.ContainsFunc(a.journalled(audit.EventDeny), func(e audit.Event) bool {
			return strings.Contains(e.Reason, "netd's memory")
		})
	})
}

func TestStalledConnectionsAreShedAndOthersGoOn(t *testing.T) {
	for name, sent := range map[string]string{
		"TLS hello":   unfinishedHello(),
		"HTTP/1 head": "GET / HTTP/1.1\r\n" + strings.Repeat("a: "+strings.Repeat("b", 28)+"\n", 1900),
		"HTTP/2 headers": "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\x00\xfa\x00\x01\x04\x00\x00\x00\x01" +
			strings.Repeat("\x82", 60_000),
	} {
		t.Run(name, func(t *testing.T) {
			port, other := origin(t, silent), "203.0.113.1"+newWitness(t, echo).port
			a := newGrantingRig(t, port)
			idle := a.mustDial("tcp", other)
			a.openMany(stalledCount, a.at(port), sending(sent))
			a.awaitShedding()
			assert.True(t, echoes(idle, "one that was idle is kept"))
			assert.True(t, a.reaches("tcp", other))
			a.requireWithinBudget()
		})
	}
}

// Each of these ends for the relay, and so frees its place, with its last bytes still in netstack.
func TestConnectionsThatLingerAreShed(t *testing.T) {
	var ended atomic.Int32
	port := origin(t, func(conn *net.TCPConn) {
		_, _ = conn.Write(bytes.Repeat(bulk, 3))
		_ = conn.Close()
		ended.Add(1)
	})
	a := newGrantingRig(t, port)
	a.shrinkWindows()
	to := a.at(port)
	for i := range int32(500) {
		conn, err := a.dialAddress(t.Context(), "tcp", to)
		require.NoError(t, err)
		closeWrite(conn)
		for deadline := time.Now().Add(time.Second); ended.Load() <= i && time.Now().Before(deadline); {
			time.Sleep(time.Millisecond)
		}
	}
	a.awaitShedding()
	a.requireWithinBudget()
}

// shrinkWindows has the guest take little of what it does not read.
func (a processRig) shrinkWindows() {
	small := &tcpip.TCPReceiveBufferSizeRangeOption{Min: 4 << 10, Default: 8 << 10, Max: 8 << 10}
	require.Nil(a, a.guest.SetTransportProtocolOption(tcp.ProtocolNumber, small))
}

func TestAGuestThatTakesNoFramesPilesUpNoRefusals(t *testing.T) {
	a := newProcessRig(t, settings.Netd{})
	for i := range 40_000 {
		a.syn(uint16(1000+i), blackHole)
	}
	a.requireWithinBudget()
}

func TestAllTheConnectionsFitWhileTheyAreIdle(t *testing.T) {
	port := origin(t, silent)
	a := newGrantingRig(t, port)
	require.Len(t, a.openMany(4096, a.at(port), sending("\x00")), 4096)
	assert.Empty(t, a.journalled(audit.EventDeny))
	a.requireWithinBudget()
}

func TestManyHonestConnectionsLoseNothing(t *testing.T) {
	const idleCount, downloadCount = 1000, 2000
	quiet, busy := origin(t, silent), origin(t, func(conn *net.TCPConn) {
		sendBulk(conn)
		_ = conn.Close()
	})
	a := newGrantingRig(t, quiet)
	a.shrinkWindows()
	require.Len(t, a.openMany(idleCount, a.at(quiet), sending("")), idleCount)
	downloads := a.openMany(downloadCount, netip.MustParseAddrPort("203.0.113.1"+busy), sending(""))
	require.Len(t, downloads, downloadCount)
	var whole atomic.Int32
	var group sync.WaitGroup
	for _, conn := range downloads {
		group.Go(func() {
			_ = conn.SetDeadline(time.Now().Add(3 * testTimeout))
			got, err := io.ReadAll(conn)
			if err == nil && bytes.Equal(bulk, got) {
				whole.Add(1)
			}
		})
	}
	group.Wait()
	assert.EqualValues(t, downloadCount, whole.Load())
	assert.Empty(t, a.journalled(audit.EventDeny))
	a.requireWithinBudget()
}

func TestAllTheExchangesFit(t *testing.T) {
	port := udpEcho(t)
	a := newGrantingRig(t, ":1")
	for i := range 1100 {
		conn := a.mustDial("udp", "203.0.113.1"+port)
		text := strings.Repeat("x", i%3)
		_, _ = io.WriteString(conn, text)
		n, err := conn.Read(make([]byte, 8))
		require.NoError(t, err)
		require.Equal(t, len(text), n)
	}
	assert.Empty(t, a.journalled(audit.EventDeny))
	a.requireWithinBudget()
}

// Among many connections, the first byte after a pause is read apart from the rest.
func TestAmongManyConnectionsAResetIsStillNoEOF(t *testing.T) {
	quiet := origin(t, silent)
	a := newGrantingRig(t, quiet)
	a.openMany(200, a.at(quiet), sending(""))
	for _, text := range []string{"", "x", "xy"} {
		for _, linger := range []int{0, -1} {
			port := origin(t, func(conn *net.TCPConn) {
				_, _ = conn.Read([]byte{0})
				_, _ = io.WriteString(conn, text)
				_ = conn.SetLinger(linger)
				_ = conn.Close()
			})
			conn := a.mustDial("tcp", "203.0.113.1"+port)
			_, _ = conn.Write([]byte{0})
			got, err := io.ReadAll(conn)
			assert.Equal(t, linger == 0, err != nil, "%q: %v", text, err)
			assert.True(t, linger == 0 || text == string(got))
		}
	}
}

func TestUnreadTunnelsThroughAProxyAreShed(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n")
		_, _ = conn.Write(bytes.Repeat(bulk, 3))
		<-t.Context().Done()
	}))
	t.Cleanup(server.Close)
	roots := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	a := newProcessRig(t, settings.Netd{
		Policy:  settings.NetPolicy{Grants: []string{"public"}},
		Proxies: settings.Proxies{Secure: server.URL, Roots: roots},
	})
	a.startGuest()
	a.shrinkWindows()
	a.openMany(1800, netip.MustParseAddrPort("203.0.113.1:443"), sending(""))
	a.awaitShedding()
	a.requireWithinBudget()
}
