// Package claim reads which host a connection says that it is for: its TLS name, or the Host of each
// plain HTTP request. A server that hosts many sites goes by that and not by the address, so it must
// be the name that was granted. The guest may send any bytes, in any pieces.
package claim

import (
	"fmt"
	"io"
	"strings"
)

// A Check is what one connection may claim.
type Check struct {
	// Name is the only host that it may claim.
	Name string

	// MustClaim refuses TLS and HTTP that name no host, which a server gives to its default site.
	MustClaim bool

	// NoPlain, if set, is why plain HTTP is refused.
	NoPlain string

	// Forward, if set, says that the far side is a proxy, which takes nothing but HTTP requests.
	Forward *Forward
	// Rest, if set, copies what follows once there is nothing more to judge.
	Rest func(far io.Writer, guest io.Reader) error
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

	// Plain says that the guest spoke HTTP/1, and can be told.
	Plain bool
}

func (r *Refusal) Error() string { return r.Reason }

// A stream is one connection under a check.
type stream struct {
	Check
	in  *input
	out *output
}

// Copy passes on what the guest sends, unchanged, until it ends or is refused.
func (c Check) Copy(far io.Writer, guest io.Reader) error {
	s := stream{c, &input{guest: guest, await: c.Await}, &output{to: far}}
	s.in.acquire()
	defer s.in.release()
	for {
		s.in.idle()
		protocol, err := http1, error(nil)
		if c.Forward == nil {
			protocol, err = s.sniff()
		}
		switch {
		case err != nil:
			return err
		case c.NoPlain != "" && (protocol == http1 || protocol == http2):
			return &Refusal{c.NoPlain, protocol == http1}
		case protocol == http2:
			return s.frames()
		case protocol == http1:
			// After an upgrade, the server may have agreed or not. So what follows is looked at afresh.
			if upgraded, err := s.requests(); !upgraded {
				return err
			}
			continue
		case protocol == tlsHello:
			if err := s.hello(); err != nil {
				return err
			}
		}
		if c.Rest == nil {
			_, err = s.in.WriteTo(s.out)
			return err
		} else if err := s.pass(uint64(s.in.Buffered())); err != nil {
			return err
		}
		s.in.release()
		return c.Rest(far, guest)
	}
}

// judge returns why a claim is refused, or "".
func (c Check) judge(what string, claims ...string) string {
	if len(claims) == 0 && c.MustClaim {
		return "it has no " + what
	}
	for _, claim := range claims {
		if lowerASCII(strings.TrimSuffix(claim, ".")) != c.Name {
			return fmt.Sprintf("its %s is %.100q", what, claim)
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

// An output can be sent bytes ahead of their turn, and then passes over them when their turn comes.
type output struct {
	to    io.Writer
	ahead int
}

// sendAhead takes all that is waiting its turn, from the start.
func (o *output) sendAhead(waiting []byte) (err error) {
	if len(waiting) > o.ahead {
		_, err = o.to.Write(waiting[o.ahead:])
		o.ahead = len(waiting)
	}
	return err
}

func (o *output) Write(p []byte) (int, error) {
	sent := min(o.ahead, len(p))
	if o.ahead -= sent; sent == len(p) {
		return sent, nil
	}
	n, err := o.to.Write(p[sent:])
	return sent + n, err
}

// pass copies n bytes without looking at them.
func (s stream) pass(n uint64) error {
	for n > 0 {
		s.in.idle()
		if _, err := s.in.Peek(1); err != nil {
			return err
		}
		chunk, _ := s.in.Peek(int(min(n, uint64(s.in.Buffered()))))
		if _, err := s.out.Write(chunk); err != nil {
			return err
		}
		_, _ = s.in.Discard(len(chunk))
		n -= uint64(len(chunk))
	}
	return nil
}

// unlessEnded treats the end of what the guest sends as no error. What was held back is never sent.
func unlessEnded(err error) error {
	if err == io.EOF || err == io.ErrUnexpectedEOF { //nolint:errorlint // Only the reader's own, never a wrapped one.
		return nil
	}
	return err
}
