// Package hostcheck reads which host a connection asks for: its TLS server name (SNI), or the Host of each plain HTTP
// request. A server that hosts many sites goes by that and not by the address, so it must be the name that was granted.
// The guest may send any bytes, in any pieces.
package hostcheck

import (
	"fmt"
	"io"
	"strings"
)

// A Check says which host one connection may ask for.
type Check struct {
	// Name is the only host that it may ask for.
	Name string

	// RequireName refuses TLS and HTTP that name no host, which a server gives to its default site.
	RequireName bool

	// WhyNoPlainHTTP, if set, is the reason with which plain HTTP is refused.
	WhyNoPlainHTTP string

	// Forward, if set, says that the far side is a proxy, which takes nothing but HTTP requests.
	Forward *Forward

	// CopyRest, if set, takes over the copy once there is nothing more to check.
	CopyRest func() error

	// Await, if set, returns when a read from the guest would not block.
	Await func()
}

// A Forward is how requests are put to a proxy.
type Forward struct {
	// Authority is the origin, as a URL has it.
	Authority string

	// Authorization is for the proxy, and may be empty.
	Authorization string
}

// A Refusal ends a connection. Nothing that named another host has been passed on.
type Refusal struct {
	Reason string

	// PlainHTTP says that the guest spoke HTTP/1, and can be told why.
	PlainHTTP bool
}

func (r *Refusal) Error() string { return r.Reason }

// A stream is one connection under a check.
type stream struct {
	Check
	in  *input
	out *output
}

// Copy passes on what the guest sends, until it ends or is refused. It changes nothing, unless there is a Forward.
func (c Check) Copy(far io.Writer, guest io.Reader) error {
	s := stream{Check: c, in: &input{guest: guest, await: c.Await}, out: &output{to: far}}
	s.in.acquire()
	defer s.in.release()
	for {
		s.in.awaitData()
		protocol, err := s.sniff()
		if err != nil {
			return err
		}
		if c.WhyNoPlainHTTP != "" && (protocol == http1 || protocol == http2) {
			return &Refusal{Reason: c.WhyNoPlainHTTP, PlainHTTP: protocol == http1}
		}
		switch protocol {
		case http1:
			// After an upgrade, the server may have agreed or not. So what follows is looked at afresh.
			if upgraded, err := s.copyHTTP1(); !upgraded {
				return err
			}
		case http2:
			return s.copyHTTP2()
		case tlsHello:
			if err := s.copyHello(); err != nil {
				return err
			}
			return s.copyUnchecked()
		default:
			return s.copyUnchecked()
		}
	}
}

// copyUnchecked passes on all the rest.
func (s stream) copyUnchecked() error {
	if s.CopyRest == nil {
		_, err := s.in.WriteTo(s.out)
		return err
	}
	if err := s.copyN(uint64(s.in.Buffered())); err != nil {
		return err
	}
	s.in.release()
	return s.CopyRest()
}

// copyN passes on n bytes without looking at them.
func (s stream) copyN(n uint64) error {
	for n > 0 {
		s.in.awaitData()
		if _, err := s.in.Peek(1); err != nil {
			return err
		}
		chunk := s.in.buffered()
		chunk = chunk[:min(n, uint64(len(chunk)))]
		if _, err := s.out.Write(chunk); err != nil {
			return err
		}
		_, _ = s.in.Discard(len(chunk)) // It cannot fail for what is buffered.
		n -= uint64(len(chunk))
	}
	return nil
}

// whyRefused returns why the hosts that were asked for are refused, or "". where says what they were read from.
func (c Check) whyRefused(where string, hosts []string) string {
	if len(hosts) == 0 && c.RequireName {
		return "it has no " + where
	}
	for _, host := range hosts {
		//guard:claims
		if lowerASCII(strings.TrimSuffix(host, ".")) != c.Name {
			return fmt.Sprintf("its %s is %.100q", where, host)
		}
	}
	return ""
}

// lowerASCII leaves alone the other letters that Unicode folds into ASCII ones.
func lowerASCII(text string) string {
	lower := []byte(text)
	for i, b := range lower {
		if 'A' <= b && b <= 'Z' {
			lower[i] = b + 'a' - 'A'
		}
	}
	return string(lower)
}

// withoutPort takes the host from HOST or HOST:PORT. Anything else it leaves whole, to be refused.
func withoutPort(authority string) string {
	if host, port, ok := strings.Cut(authority, ":"); ok && strings.Trim(port, "0123456789") == "" {
		return host
	}
	return authority
}

// ignoreEOF treats the end of what the guest sends as no error. What was held back is never sent.
func ignoreEOF(err error) error {
	if err == io.EOF || err == io.ErrUnexpectedEOF { //nolint:errorlint // Only the reader's own, never a wrapped one.
		return nil
	}
	return err
}
