// Package mock has the servers that tests and the demonstration talk to. Each is a witness: it
// records on the host what really arrived, so nothing rests on the guest's word.
package mock

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"time"
)

// Server is an HTTP or HTTPS server that counts its connections, and keeps the headers of its requests.
type Server struct {
	Port int

	// CA is the PEM certificate to trust for an HTTPS server.
	CA []byte

	server *http.Server

	mu          sync.Mutex
	connections int
	requests    []http.Header
}

// Say answers every request with text.
func Say(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, text) }
}

// Serve listens at addr, on a free port unless it names one. With names, it speaks HTTPS for them.
func Serve(addr string, handler http.Handler, names ...string) (*Server, error) {
	at, err := netip.ParseAddrPort(addr)
	if err != nil {
		at = netip.AddrPortFrom(netip.MustParseAddr(addr), 0)
	}
	listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(at))
	if err != nil {
		return nil, err
	}
	s := &Server{Port: int(netip.MustParseAddrPort(listener.Addr().String()).Port())}
	s.server = &http.Server{
		ReadHeaderTimeout: time.Minute,
		ErrorLog:          log.New(io.Discard, "", 0),
		ConnState: func(_ net.Conn, state http.ConnState) {
			s.mu.Lock()
			defer s.mu.Unlock()
			if state == http.StateNew {
				s.connections++
			}
		},
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			s.mu.Lock()
			s.requests = append(s.requests, r.Header.Clone())
			s.mu.Unlock()
			handler.ServeHTTP(w, r)
		}),
	}
	if len(names) == 0 {
		go func() { _ = s.server.Serve(listener) }() // It ends with Close.
		return s, nil
	}
	certificate, err := s.certify(names)
	if err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	s.server.TLSConfig = &tls.Config{
		Certificates: []tls.Certificate{certificate},
		MinVersion:   tls.VersionTLS12,
		NextProtos:   []string{"h2", "http/1.1", "http/1.0"},
	}
	go func() { _ = s.server.ServeTLS(listener, "", "") }() // It ends with Close.
	return s, nil
}

// certify makes a CA and a certificate from it, since some clients refuse a self-signed one.
func (s *Server) certify(names []string) (tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return tls.Certificate{}, err
	}
	ca := &x509.Certificate{
		Subject:               pkix.Name{CommonName: rand.Text()},
		SubjectKeyId:          []byte(rand.Text()),
		IsCA:                  true,
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageCertSign,
		NotBefore:             time.Now().Add(-time.Hour),
		NotAfter:              time.Now().Add(24 * time.Hour),
	}
	caDER, err := x509.CreateCertificate(rand.Reader, ca, ca, key.Public(), key)
	if err != nil {
		return tls.Certificate{}, err
	}
	leaf := &x509.Certificate{
		Subject:   pkix.Name{CommonName: names[0]},
		DNSNames:  names,
		NotBefore: ca.NotBefore,
		NotAfter:  ca.NotAfter,
	}
	leafDER, err := x509.CreateCertificate(rand.Reader, leaf, ca, key.Public(), key)
	if err != nil {
		return tls.Certificate{}, err
	}
	s.CA = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: caDER})
	return tls.Certificate{Certificate: [][]byte{leafDER}, PrivateKey: key}, nil
}

// Close stops the server.
func (s *Server) Close() { _ = s.server.Close() }

// Connections returns how many connections have been accepted.
func (s *Server) Connections() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.connections
}

// Saw returns one header of each request so far.
func (s *Server) Saw(header string) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	values := make([]string, len(s.requests))
	for i, request := range s.requests {
		values[i] = request.Get(header)
	}
	return values
}
