package names

import (
	"io"
	"net"
	"time"

	"github.com/miekg/dns"

	"quoll/internal/policy/grant"
)

const (
	// maxStreams bounds the guest's DNS connections over TCP, and idleTime how long each may be silent.
	maxStreams = 16
	idleTime   = 10 * time.Second
)

// A Server answers the guest's queries.
type Server struct {
	// Asking reports whether a name with no grant gets an address too, so that a connection can say which it is for.
	Asking func() bool

	book     *Book
	resolver *Resolver
	policy   func() grant.Policy
	proxied  func(name string) bool
	denied   func(name string)
	places   chan struct{}
}

// NewServer returns a server that follows policy. The host need not be able to look up a name that
// is proxied. denied is told of each name that no grant covers.
func NewServer(book *Book, resolver *Resolver, policy func() grant.Policy, proxied func(string) bool, denied func(string)) *Server {
	return &Server{func() bool { return false }, book, resolver, policy, proxied, denied, make(chan struct{}, maxLookUps+maxQueued)}
}

// ServeUDP returns when conn fails.
func (s *Server) ServeUDP(conn net.PacketConn) error {
	query := make([]byte, dns.DefaultMsgSize)
	for {
		n, from, err := conn.ReadFrom(query)
		if err != nil {
			return err
		}
		r := parse(query[:n])
		if r == nil {
			continue
		}
		send := func() { _, _ = conn.WriteTo(r.pack(r.limit), from) } // The guest asks again.
		if finish := s.admit(r, send); finish != nil {
			go finish()
		}
	}
}

// ServeTCP answers one query at a time on each connection, and returns when listener fails.
func (s *Server) ServeTCP(listener net.Listener) error {
	slots := make(chan struct{}, maxStreams)
	for {
		slots <- struct{}{}
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		go func() {
			defer func() { <-slots }()
			defer conn.Close()
			for framed := (dns.Conn{Conn: conn}); s.exchange(&framed) == nil; {
				continue
			}
		}()
	}
}

func (s *Server) exchange(conn *dns.Conn) error {
	_ = conn.SetDeadline(time.Now().Add(idleTime))
	query, err := conn.ReadMsgHeader(nil)
	if err != nil {
		return err
	}
	r := parse(query)
	if r == nil {
		return io.ErrUnexpectedEOF
	}
	send := func() {
		_ = conn.SetDeadline(time.Now().Add(idleTime))
		_, err = conn.Write(r.pack(dns.MaxMsgSize))
	}
	if finish := s.admit(r, send); finish != nil {
		finish()
	}
	return err
}
