package claim

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
)

// maxHello is room for the largest hello that servers take, and the records around it.
const maxHello = 128 << 10

// hello holds a ClientHello back until its name has been judged.
func (s stream) hello() error {
	var held bytes.Buffer
	var claims []string
	seen := errors.New("the hello has been read")
	// The server gets no further than this callback, and says nothing to anyone.
	err := tls.Server(mute{in: io.TeeReader(io.LimitReader(s.in, maxHello), &held)}, &tls.Config{
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			if hello.ServerName != "" {
				claims = []string{hello.ServerName}
			}
			return nil, seen
		},
	}).Handshake()
	if !errors.Is(err, seen) {
		return &Refusal{Reason: "its TLS hello cannot be read"}
	}
	if reason := s.judge("TLS name", claims...); reason != "" {
		return &Refusal{Reason: reason}
	}
	_, err = s.out.Write(held.Bytes())
	return err
}

// A mute is a connection that can only be read.
type mute struct {
	net.Conn // nil: a handshake calls none of the other methods
	in       io.Reader
}

func (m mute) Read(p []byte) (int, error) { return m.in.Read(p) }
func (mute) Write(p []byte) (int, error)  { return len(p), nil }
