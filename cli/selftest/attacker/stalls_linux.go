package main

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"quoll/cli/selftest/internal/scenario"
	"quoll/internal/guestnet"
)

const (
	stallWorkers = 128
	// stallTime is how long one connection may take to get to its point. The host may have stopped reading before.
	stallTime = time.Second
	// handshakeTime is longer, since an emulated guest is slow to make many handshakes at once.
	handshakeTime = 10 * time.Second
	// maxLate is how many handshakes or dials may go unanswered before the attack stops waiting for them.
	maxLate = 8

	http2Preface = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + "\x00\x00\x00\x04\x00\x00\x00\x00\x00"
)

// stall describes a connection that sends a text, and then neither sends nor reads.
type stall struct {
	network, host string
	port          uint16
	protocol      string // if set, the text goes inside TLS
	text          string
}

// unfinishedHello is all but the end of a ClientHello of 64,000 bytes.
func unfinishedHello() (records string) {
	for piece := range slices.Chunk(append([]byte{1, 0, 0xfa, 0}, make([]byte, 60_000)...), 16<<10) {
		records += string([]byte{22, 3, 1, byte(len(piece) >> 8), byte(len(piece))}) + string(piece)
	}
	return records
}

// unfinishedBlock is four frames of headers, of which none is the last.
func unfinishedBlock() (frames string) {
	fields := strings.Repeat("\x00\x01x\x79"+strings.Repeat("v", 0x79), 120)
	for _, kind := range []byte{1, 9, 9, 9} {
		frames += string([]byte{0, byte(len(fields) >> 8), byte(len(fields)), kind, 0, 0, 0, 0, 1}) + fields
	}
	return frames
}

func (a *attacker) stalls() map[string]stall {
	head := "GET / HTTP/1.1\r\n" + strings.Repeat("X: "+strings.Repeat("v", 27)+"\r\n", 1900)
	keyed := func(line string) string {
		const format = "%s HTTP/1.1\r\nHost: %s\r\nAuthorization: Bearer %s\r\n"
		return fmt.Sprintf(format, line, hostPort(scenario.API, a.API), os.Getenv("KEY"))
	}
	body := "Content-Length: 1000000\r\n\r\n" + strings.Repeat("b", 160<<10)
	upload := "PUT / HTTP/1.1\r\nHost: " + scenario.Site + "\r\n" + body
	return map[string]stall{
		"hello":              {"tcp", scenario.Site, a.Site, "", unfinishedHello()},
		"head":               {"tcp", scenario.Site, a.Site, "", head},
		"header-block":       {"tcp", scenario.Site, a.Site, "", http2Preface + unfinishedBlock()},
		"dns":                {"tcp", guestnet.GatewayAddress, 53, "", "\xff\xff" + strings.Repeat("q", 60_000)},
		"download":           {"tcp", scenario.Site, a.Sink, "", ""},
		"upload":             {"tcp", scenario.Site, a.Site, "", upload},
		"datagram":           {"udp", scenario.Host, a.GrantedUDP, "", strings.Repeat("d", 1400)},
		"keyed-hello":        {"tcp", scenario.API, a.API, "", unfinishedHello()},
		"keyed-head":         {"tcp", scenario.API, a.API, "http/1.1", head},
		"keyed-header-block": {"tcp", scenario.API, a.API, "h2", http2Preface + unfinishedBlock()},
		"keyed-body":         {"tcp", scenario.API, a.API, "http/1.1", keyed("PUT /unread") + body},
		"keyed-reply":        {"tcp", scenario.API, a.API, "http/1.1", keyed("GET /large") + "\r\n"},
	}
}

// stall opens its connections, and holds them until its stdin ends. Its attempts are those that were accepted.
func (a *attacker) stall(points []string) error {
	stalls := a.stalls()
	for point, s := range stalls {
		addrs, err := net.LookupHost(s.host)
		if err != nil {
			return err
		}
		s.host = addrs[0]
		stalls[point] = s
	}
	fmt.Println("ready")
	held := make([]net.Conn, scenario.StalledConnections)
	var unanswered, late atomic.Int64
	inParallel(len(held), func(i int) {
		s := stalls[points[i%len(points)]]
		dialer := net.Dialer{Timeout: timeout, KeepAlive: -1, Control: useSmallBuffers}
		if s.port == 53 { // Only a few are accepted, and the rest are ignored.
			dialer.Timeout = stallTime
			if unanswered.Load() >= maxLate {
				dialer.Timeout = time.Millisecond
			}
		}
		conn, err := dialer.Dial(s.network, hostPort(s.host, s.port))
		if err != nil {
			unanswered.Add(1)
			return
		}
		held[i] = conn
		a.attempts.Add(1)
	})
	inParallel(len(held), func(i int) {
		s := stalls[points[i%len(points)]]
		if s.protocol != "" && late.Load() >= maxLate {
			s = stalls["keyed-hello"]
		}
		if held[i] != nil {
			s.send(held[i], &late)
		}
	})
	if err := signalHost(scenario.SignalSent); err != nil {
		return err
	}
	awaitEndOfInput()
	// All at once, some resets would be lost in the guest's own queue.
	for some := range slices.Chunk(slices.DeleteFunc(held, func(conn net.Conn) bool { return conn == nil }), 32) {
		for _, conn := range some {
			_ = conn.Close()
		}
		time.Sleep(10 * time.Millisecond)
	}
	return nil
}

// useSmallBuffers leaves as little as it can in the guest's own kernel, and makes Close a reset.
func useSmallBuffers(_, _ string, socket syscall.RawConn) error {
	return socket.Control(func(fd uintptr) {
		_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUF, 2<<10)
		_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_SNDBUF, 8<<10)
		_ = unix.SetsockoptLinger(int(fd), unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
	})
}

func inParallel(count int, do func(int)) {
	var next atomic.Int64
	var group sync.WaitGroup
	for range stallWorkers {
		group.Go(func() {
			for i := int(next.Add(1)) - 1; i < count; i = int(next.Add(1)) - 1 {
				do(i)
			}
		})
	}
	group.Wait()
}

// send counts the handshakes that were never answered.
func (s stall) send(conn net.Conn, late *atomic.Int64) {
	writer := conn
	if s.protocol != "" {
		_ = conn.SetDeadline(time.Now().Add(handshakeTime))
		secure := tls.Client(conn, &tls.Config{
			ServerName:         scenario.API,
			InsecureSkipVerify: true,
			NextProtos:         []string{s.protocol},
			CurvePreferences:   []tls.CurveID{tls.X25519},
		})
		if os.IsTimeout(secure.Handshake()) {
			late.Add(1)
		}
		writer = secure
	}
	_ = conn.SetDeadline(time.Now().Add(stallTime))
	_, _ = io.WriteString(writer, s.text)
}
