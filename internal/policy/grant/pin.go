package grant

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"quoll/internal/policy/address"
)

// A Pin gives a name an address of the user's choosing.
type Pin struct {
	name string
	port uint16 // zero is every port
	addr netip.Addr
}

// ParsePin reads NAME=ADDR, or curl's NAME:PORT:ADDR.
func ParsePin(text string) (Pin, error) {
	p, err := parsePin(strings.TrimSpace(text))
	if err != nil {
		return Pin{}, fmt.Errorf("cannot pin %q: %w", text, err)
	}
	return p, nil
}

func parsePin(text string) (p Pin, err error) {
	name, addr, ok := strings.Cut(text, "=")
	if parts := strings.SplitN(text, ":", 3); !ok && len(parts) == 3 {
		name, addr = parts[0], parts[2]
		if p.port, err = parsePort(parts[1]); err != nil {
			return p, err
		}
	} else if !ok {
		return p, errors.New("write NAME=ADDRESS, such as api.example.com=127.0.0.1")
	}
	if p.name, err = ParseName(name); err != nil {
		return p, err
	}
	prefix, ok := parseRange(addr)
	switch p.addr = prefix.Addr(); {
	case p.name == HostName:
		return p, errors.New("that name always means the host's loopback")
	case !ok || !prefix.IsSingleIP():
		return p, fmt.Errorf("%q is not an IP address", addr)
	case address.Forbidden(p.addr):
		return p, errors.New("nothing opens a metadata, multicast or unspecified address")
	}
	return p, nil
}

// String returns the pin in a form that ParsePin reads.
func (p Pin) String() string {
	if p.port == 0 {
		return p.name + "=" + p.addr.String()
	}
	return fmt.Sprintf("%s:%d:%s", p.name, p.port, p.addr)
}

// Address returns where the pin leads.
func (p Pin) Address() netip.Addr { return p.addr }
