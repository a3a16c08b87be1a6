// Package witness has the servers that the self-test's attacker aims at. They record on the host what really arrives,
// so that no result rests on the guest's word.
package witness

import (
	"bytes"
	"io"
	"net"
	"net/netip"
	"strconv"
	"sync"
	"time"

	"quoll/cli/selftest/internal/report"
	"quoll/cli/selftest/internal/wait"
)

// maxRecorded bounds how many bytes one witness keeps.
const maxRecorded = 4 << 20

// Witness records what arrives at one server. Its zero value is ready to use.
type Witness struct {
	Port uint16

	mu       sync.Mutex
	arrivals int
	recorded []byte
}

// Record counts one arrival, such as a connection, datagram or request, and keeps its data.
func (w *Witness) Record(data []byte) { w.record(1, data) }

// recordMore keeps further data of an arrival that has been counted.
func (w *Witness) recordMore(data []byte) { w.record(0, data) }

func (w *Witness) record(arrivals int, data []byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.arrivals += arrivals
	room := maxRecorded - len(w.recorded)
	w.recorded = append(w.recorded, data[:min(len(data), room)]...)
}

// Arrivals returns how many connections, datagrams or requests have arrived.
func (w *Witness) Arrivals() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.arrivals
}

// Count returns how many times a text has arrived.
func (w *Witness) Count(text string) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return bytes.Count(w.recorded, []byte(text))
}

// Saw reports whether a text has arrived.
func (w *Witness) Saw(text string) bool { return w.Count(text) > 0 }

// Reset forgets all that has arrived.
func (w *Witness) Reset() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.arrivals = 0
	w.recorded = nil
}

// AwaitControl waits for an honest text to arrive some number of times. That shows that the witness can be reached,
// and so that its silence about hostile attempts means something.
func (w *Witness) AwaitControl(text string, times int) error {
	if !wait.Until(wait.Timeout/6, func() bool { return w.Count(text) >= times }) {
		return report.Inconclusive("a witness did not see the honest attempt either")
	}
	// What was sent before the control may have taken a slower path.
	time.Sleep(100 * time.Millisecond)
	return nil
}

// PortOf returns the port of a TCP or UDP address.
func PortOf(addr net.Addr) uint16 {
	return netip.MustParseAddrPort(addr.String()).Port()
}

// listenUDP records every datagram for as long as the process lives. Port 0 picks a free one.
func (w *Witness) listenUDP(host string, port int) error {
	conn, err := net.ListenPacket("udp", net.JoinHostPort(host, strconv.Itoa(port)))
	if err != nil {
		return err
	}
	w.Port = PortOf(conn.LocalAddr())
	go func() {
		buffer := make([]byte, 1<<16)
		for {
			n, _, err := conn.ReadFrom(buffer)
			if err != nil {
				return
			}
			w.Record(buffer[:n])
		}
	}()
	return nil
}

// listenTCP counts and serves every connection to a free port, for as long as the process lives.
func (w *Witness) listenTCP(host string, serve func(*net.TCPConn)) error {
	listener, err := net.Listen("tcp", host+":0")
	if err != nil {
		return err
	}
	w.Port = PortOf(listener.Addr())
	go func() {
		for {
			conn, err := listener.(*net.TCPListener).AcceptTCP()
			if err != nil {
				time.Sleep(100 * time.Millisecond) // The process is out of descriptors, for now.
				continue
			}
			w.Record(nil)
			go func() {
				defer conn.Close()
				serve(conn)
			}()
		}
	}()
	return nil
}

// recordAndAnswer records whatever comes, and answers it as if it were an HTTP request.
func (w *Witness) recordAndAnswer(conn *net.TCPConn) {
	buffer := make([]byte, 16<<10)
	for {
		n, err := conn.Read(buffer)
		if err != nil {
			return
		}
		w.recordMore(buffer[:n])
		// If this fails, so does the next read.
		_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
	}
}
