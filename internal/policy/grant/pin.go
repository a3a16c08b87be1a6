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

func parsePin(text string) (Pin, error) {
	nameText, port, addrText, err := splitPin(text)
	if err != nil {
		return Pin{}, err
	}
	name, err := ParseName(nameText)
	if err != nil {
		return Pin{}, err
	}
	prefix, ok := parseRange(addrText)
	switch {
	case name == HostName:
		return Pin{}, errors.New("that name always means the host's loopback")
	case !ok || !prefix.IsSingleIP():
		return Pin{}, fmt.Errorf("%q is not an IP address", addrText)
	case address.Forbidden(prefix.Addr()):
		return Pin{}, errors.New("nothing opens a metadata, multicast or unspecified address")
	}
	return Pin{name: name, port: port, addr: prefix.Addr()}, nil
}

func splitPin(text string) (name string, port uint16, addr string, err error) {
	if name, addr, ok := strings.Cut(text, "="); ok {
		return name, 0, addr, nil
	}
	parts := strings.SplitN(text, ":", 3)
	if len(parts) != 3 {
		return "", 0, "", errors.New("write NAME=ADDRESS, such as api.example.com=127.0.0.1")
	}
	port, err = parsePort(parts[1])
	return parts[0], port, parts[2], err
}

// appliesTo reports whether the pin holds on a port. Zero stands for any port.
func (p Pin) appliesTo(port uint16) bool { return p.port == 0 || port == 0 || p.port == port }

// String returns the pin in a form that ParsePin reads.
func (p Pin) String() string {
	if p.port == 0 {
		return p.name + "=" + p.addr.String()
	}
	return fmt.Sprintf("%s:%d:%s", p.name, p.port, p.addr)
}

// Address returns where the pin leads.
func (p Pin) Address() netip.Addr { return p.addr }
