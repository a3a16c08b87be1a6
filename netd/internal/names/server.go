package names

import (
	"io"
	"net"
	"strings"
	"time"

	"github.com/miekg/dns"

	"quoll/policies/grant"
)

const (
	ttl = 60

	// maxStreams bounds the guest's DNS connections over TCP, and idleTime how long each may be silent.
	maxStreams = 16
	idleTime   = 10 * time.Second
)

// A Server answers the guest's queries, one at a time for each socket.
type Server struct {
	Policy grant.Policy
	Book   *Book

	// Denied is told of each name that no grant covers.
	Denied func(name string)
}

// ServeUDP returns when conn fails.
func (s *Server) ServeUDP(conn net.PacketConn) error {
	query := make([]byte, dns.DefaultMsgSize)
	for {
		n, from, err := conn.ReadFrom(query)
		if err != nil {
			return err
		}
		if answer := s.answer(query[:n]); answer != nil {
			_, _ = conn.WriteTo(answer, from) // The guest asks again.
		}
	}
}

// ServeTCP returns when listener fails.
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
	answer := s.answer(query)
	if answer == nil {
		return io.ErrUnexpectedEOF
	}
	_, err = conn.Write(answer)
	return err
}

// answer returns nil for what is not a query.
func (s *Server) answer(packed []byte) []byte {
	var query, reply dns.Msg
	if query.Unpack(packed) != nil || query.Response || query.Opcode != dns.OpcodeQuery || len(query.Question) != 1 {
		return nil
	}
	reply.SetReply(&query)
	reply.RecursionAvailable, reply.Compress = true, true
	question := query.Question[0]
	name, err := grant.ParseName(question.Name)
	switch {
	case err != nil || !s.Policy.Knows(name):
		reply.Rcode = dns.RcodeNameError
		if question.Qtype != dns.TypePTR { // Tools make these unasked, and no grant would answer one.
			s.Denied(strings.ToLower(strings.TrimSuffix(question.Name, ".")))
		}
	case question.Qtype == dns.TypeA:
		heading := dns.RR_Header{Name: question.Name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: ttl}
		reply.Answer = []dns.RR{&dns.A{Hdr: heading, A: s.Book.Address(name).AsSlice()}}
	}
	answer, _ := reply.Pack() // Nil if it fails.
	return answer
}
