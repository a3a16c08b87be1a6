package names

import (
	"io"
	"net"
	"time"

	"github.com/miekg/dns"

	"quoll/netd/internal/journal"
	"quoll/netd/internal/policy"
	"quoll/netd/internal/proxy"
)

const (
	// maxStreams bounds the guest's DNS connections over TCP, and idleTimeout how long each may be silent.
	maxStreams  = 16
	idleTimeout = 10 * time.Second
)

// A Server answers the guest's queries.
type Server struct {
	policy   *policy.Enforcer
	fakeIPs  *FakeIPTable
	resolver *Resolver
	proxies  *proxy.Chooser
	journal  *journal.Writer

	// queueSlots has one for each query that waits for a lookup, or is being looked up.
	queueSlots chan struct{}
}

// NewServer returns a server that follows the policy in force, and journals each name that no grant covers.
func NewServer(
	enforcer *policy.Enforcer, fakeIPs *FakeIPTable, resolver *Resolver, proxies *proxy.Chooser, events *journal.Writer,
) *Server {
	return &Server{
		policy:     enforcer,
		fakeIPs:    fakeIPs,
		resolver:   resolver,
		proxies:    proxies,
		journal:    events,
		queueSlots: make(chan struct{}, maxLookups+maxQueued),
	}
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
		send := func() { _, _ = conn.WriteTo(r.pack(r.limit), from) } // If it fails, the guest asks again.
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
			s.serveConn(&dns.Conn{Conn: conn})
		}()
	}
}

func (s *Server) serveConn(conn *dns.Conn) {
	defer conn.Close()
	for {
		if err := s.serveQuery(conn); err != nil {
			return // The guest has closed it, gone silent or sent something else.
		}
	}
}

func (s *Server) serveQuery(conn *dns.Conn) error {
	_ = conn.SetDeadline(time.Now().Add(idleTimeout)) // It cannot fail in netstack.
	query, err := conn.ReadMsgHeader(nil)
	if err != nil {
		return err
	}
	r := parse(query)
	if r == nil {
		return io.ErrUnexpectedEOF
	}
	var sendErr error
	send := func() {
		_ = conn.SetDeadline(time.Now().Add(idleTimeout))
		_, sendErr = conn.Write(r.pack(dns.MaxMsgSize))
	}
	if finish := s.admit(r, send); finish != nil {
		finish()
	}
	return sendErr
}
