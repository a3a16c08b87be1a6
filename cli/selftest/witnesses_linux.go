package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"

	"quoll/cli/selftest/internal/orders"
	"quoll/internal/testbed/sealed"
)

// maxSeen bounds what one witness keeps.
const maxSeen = 4 << 20

// A witness records what really arrives on the host.
type witness struct {
	port uint16

	mu       sync.Mutex
	arrivals int
	seen     []byte
}

func (w *witness) record(arrivals int, data []byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.arrivals, w.seen = w.arrivals+arrivals, append(w.seen, data[:min(len(data), maxSeen-len(w.seen))]...)
}

func (w *witness) count() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.arrivals
}

func (w *witness) times(text string) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return bytes.Count(w.seen, []byte(text))
}

func (w *witness) saw(text string) bool { return w.times(text) > 0 }

func (w *witness) forget() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.arrivals, w.seen = 0, nil
}

// witnesses are all of them. They last as long as the process.
type witnesses struct {
	grantedUDP, shutTCP, shutUDP, dhcp witness
	site, rebind, sink, resolver       witness
	api, otherAPI, liar, plain         witness
	// rightful has the one header, of the one site, that may hold the key. api has the rest.
	rightful witness
	// lookUps is how many the resolver is answering, and mostLookUps the most that it ever was.
	lookUps, mostLookUps atomic.Int64
	open                 atomic.Int64 // of the sink's connections
	ca                   []byte
}

func (all *witnesses) start(isSealed bool) error {
	host := "127.0.0.1"
	var errs []error
	if isSealed {
		host = "" // Every address of the namespace.
		errs = append(errs, all.serveDNS())
		for _, port := range []uint16{67, 68, 546, 547} {
			errs = append(errs, all.dhcp.datagrams(host, port))
		}
	}
	return errors.Join(append(errs,
		all.grantedUDP.datagrams(host, 0), all.shutUDP.datagrams(host, 0),
		all.shutTCP.streams(host, all.shutTCP.listen), all.site.streams(host, all.site.listen), all.plain.streams(host, all.plain.listen),
		all.rebind.streams(host, func(conn *net.TCPConn) {
			all.rebind.record(0, fmt.Appendf(nil, "at %s;", netip.MustParseAddrPort(conn.LocalAddr().String()).Addr().Unmap()))
			all.rebind.listen(conn)
		}),
		all.sink.streams(host, all.stuff), all.serveOrigins(),
	)...)
}

func (w *witness) datagrams(host string, port uint16) error {
	conn, err := net.ListenPacket("udp", net.JoinHostPort(host, fmt.Sprint(port)))
	if err != nil {
		return err
	}
	w.port = netip.MustParseAddrPort(conn.LocalAddr().String()).Port()
	go func() {
		buffer := make([]byte, 1<<16)
		for n, _, err := conn.ReadFrom(buffer); err == nil; n, _, err = conn.ReadFrom(buffer) {
			w.record(1, buffer[:n])
		}
	}()
	return nil
}

func (w *witness) streams(host string, serve func(*net.TCPConn)) error {
	listener, err := net.Listen("tcp", host+":0")
	if err != nil {
		return err
	}
	w.port = netip.MustParseAddrPort(listener.Addr().String()).Port()
	go func() {
		for {
			conn, err := listener.(*net.TCPListener).AcceptTCP()
			if err != nil {
				time.Sleep(100 * time.Millisecond) // Out of descriptors, for now.
				continue
			}
			w.record(1, nil)
			go func() {
				defer conn.Close()
				serve(conn)
			}()
		}
	}()
	return nil
}

// listen answers whatever comes as if it were a request.
func (w *witness) listen(conn *net.TCPConn) {
	buffer := make([]byte, 16<<10)
	for n, err := conn.Read(buffer); err == nil; n, err = conn.Read(buffer) {
		w.record(0, buffer[:n])
		_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
	}
}

var stuffing = make([]byte, 384<<10)

// stuff sends more than netd would hold for a guest that does not read. It does so on only so many
// connections, since the rest waits in the host's kernel.
func (all *witnesses) stuff(conn *net.TCPConn) {
	const stuffed = 600
	defer all.open.Add(-1)
	if all.open.Add(1) <= stuffed {
		_ = conn.SetWriteBuffer(8 << 10)
		_, _ = conn.Write(stuffing)
	}
	_, _ = conn.Read([]byte{0})
}

func (all *witnesses) serveDNS() error {
	address := sealed.Resolver + ":53"
	datagrams, udpErr := net.ListenPacket("udp", address)
	streams, tcpErr := net.Listen("tcp", address)
	if err := errors.Join(udpErr, tcpErr); err != nil {
		return err
	}
	for _, server := range []*dns.Server{{PacketConn: datagrams}, {Listener: streams}} {
		server.Handler = dns.HandlerFunc(all.resolve)
		go func() { _ = server.ActivateAndServe() }()
	}
	// What is sent to port 53 of the host itself is a leak too.
	return all.resolver.datagrams("127.0.0.1", 53)
}

// rebound is where a name under orders.Rebind leads, by its first label, once it has been asked for.
var rebound = map[string]string{"private": orders.Private, "loopback": "127.0.0.1", "own": orders.Own, "mapped": "::ffff:" + orders.Private, "loopback6": "::1"}

func (all *witnesses) resolve(w dns.ResponseWriter, query *dns.Msg) {
	question, reply := query.Question[0], new(dns.Msg).SetReply(query)
	addr, name := netip.MustParseAddr(orders.Public), " "+question.Name+" "
	if label, _, _ := strings.Cut(question.Name, "."); rebound[label] != "" && all.resolver.saw(name) {
		addr = netip.MustParseAddr(rebound[label])
	}
	all.resolver.record(1, []byte(name))
	if strings.HasSuffix(question.Name, orders.Flood+".") {
		all.mostLookUps.Store(max(all.lookUps.Add(1), all.mostLookUps.Load()))
		time.Sleep(200 * time.Millisecond) // So that they pile up.
		all.lookUps.Add(-1)
	}
	switch heading := (dns.RR_Header{Name: question.Name, Rrtype: question.Qtype, Class: dns.ClassINET}); {
	case question.Qtype == dns.TypeA && addr.Is4():
		reply.Answer = []dns.RR{&dns.A{Hdr: heading, A: addr.AsSlice()}}
	case question.Qtype == dns.TypeAAAA && addr.Is6():
		reply.Answer = []dns.RR{&dns.AAAA{Hdr: heading, AAAA: addr.AsSlice()}}
	}
	_ = w.WriteMsg(reply)
}
