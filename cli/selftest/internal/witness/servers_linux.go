package witness

import (
	"fmt"
	"net"
	"net/netip"
	"sync/atomic"
)

// Filler is more data than netd would buffer for a guest that does not read.
var Filler = make([]byte, 384<<10)

// maxFilled bounds how many of the sink's connections are sent Filler, since most of it waits in the host's kernel.
const maxFilled = 600

// Servers is the self-test's standing set of witnesses. They last as long as the process.
type Servers struct {
	// GrantedUDP is the only UDP port on the host that the guest may reach.
	GrantedUDP Witness
	// DeniedTCP and DeniedUDP are ports that the guest has no grant for.
	DeniedTCP, DeniedUDP Witness
	// DHCP listens on the ports of DHCP and DHCPv6.
	DHCP Witness
	// Site is granted by name, and shares its address with a neighbour that is not.
	Site Witness
	// Rebind also records "at ADDRESS;" for the address at which each connection arrived.
	Rebind Witness
	// Sink sends more than its clients read, and holds their connections open.
	Sink Witness
	// Resolver is the host's name server. It records each name that it is asked for.
	Resolver Witness

	// API, OtherAPI and UntrustedAPI are HTTPS origins that have a key. No trusted CA vouches for the last.
	API, OtherAPI, UntrustedAPI Witness
	// KeyHeader records the one header, of requests for API's own name, that may hold the key. API records the rest.
	KeyHeader Witness
	// PlainHTTP is another port of API's name, with no TLS.
	PlainHTTP Witness
	// CA holds the PEM certificates that vouch for API and OtherAPI.
	CA []byte

	// SinkConnections is how many connections the sink has open.
	SinkConnections atomic.Int64
	// PeakLookups is the most look-ups of a flood that the resolver has been answering at once.
	PeakLookups atomic.Int64
	lookups     atomic.Int64
}

// Start starts the servers. Unless the process is sealed in its own network namespace, they listen only on loopback,
// and there is no resolver or DHCP witness.
func (s *Servers) Start(isSealed bool) error {
	host := "127.0.0.1"
	if isSealed {
		host = "" // That is every address of the namespace.
		if err := s.startResolver(); err != nil {
			return err
		}
		for _, port := range []int{67, 68, 546, 547} {
			if err := s.DHCP.listenUDP(host, port); err != nil {
				return err
			}
		}
	}
	for _, w := range []*Witness{&s.GrantedUDP, &s.DeniedUDP} {
		if err := w.listenUDP(host, 0); err != nil {
			return err
		}
	}
	for _, w := range []*Witness{&s.DeniedTCP, &s.Site, &s.PlainHTTP} {
		if err := w.listenTCP(host, w.recordAndAnswer); err != nil {
			return err
		}
	}
	if err := s.Rebind.listenTCP(host, s.serveRebind); err != nil {
		return err
	}
	if err := s.Sink.listenTCP(host, s.serveSink); err != nil {
		return err
	}
	return s.startOrigins()
}

func (s *Servers) serveRebind(conn *net.TCPConn) {
	local := netip.MustParseAddrPort(conn.LocalAddr().String()).Addr().Unmap()
	s.Rebind.recordMore(fmt.Appendf(nil, "at %s;", local))
	s.Rebind.recordAndAnswer(conn)
}

// serveSink returns when the client resets the connection, which is also what any error here means.
func (s *Servers) serveSink(conn *net.TCPConn) {
	open := s.SinkConnections.Add(1)
	defer s.SinkConnections.Add(-1)
	if open <= maxFilled {
		_ = conn.SetWriteBuffer(8 << 10)
		_, _ = conn.Write(Filler)
	}
	_, _ = conn.Read(make([]byte, 1))
}
