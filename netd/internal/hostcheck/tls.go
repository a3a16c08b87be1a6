package hostcheck

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
)

// maxHello is room for the largest hello that servers take, and the records around it.
const maxHello = 128 << 10

// errHelloRead stops a handshake once the hello has been parsed.
var errHelloRead = errors.New("the hello has been read")

// copyHello holds a ClientHello back until its name has been checked. Go's own TLS server parses it, gets no further,
// and says nothing to anyone.
func (s stream) copyHello() error {
	var held bytes.Buffer
	var hosts []string
	config := &tls.Config{
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			if hello.ServerName != "" {
				hosts = []string{hello.ServerName}
			}
			return nil, errHelloRead
		},
	}
	conn := readOnlyConn{in: io.TeeReader(io.LimitReader(s.in, maxHello), &held)}
	if err := tls.Server(conn, config).Handshake(); !errors.Is(err, errHelloRead) {
		return &Refusal{Reason: "its TLS hello cannot be read"}
	}
	if reason := s.whyRefused("TLS name", hosts); reason != "" {
		return &Refusal{Reason: reason}
	}
	_, err := s.out.Write(held.Bytes())
	return err
}

// A readOnlyConn discards what is written to it.
type readOnlyConn struct {
	net.Conn // nil: a handshake calls none of the other methods
	in       io.Reader
}

func (m readOnlyConn) Read(p []byte) (int, error) { return m.in.Read(p) }
func (readOnlyConn) Write(p []byte) (int, error)  { return len(p), nil }
