// Package names is netd's DNS. The guest is given a fake address for each granted name, so that a connection says
// which name it is for. No other name is ever looked up outside, so DNS carries nothing out. It distrusts the guest's
// queries, and never passes one on: it asks the host's resolver a question of its own.
package names

import (
	"encoding/binary"
	"hash/fnv"
	"net/netip"
	"sync"
)

// maxNames bounds what a guest with a wildcard grant can make us remember. Past it, the oldest name is forgotten, and
// the guest must ask for it again.
const maxNames = 16384

// FakeRange is where fake addresses come from. Programs that refuse to fetch from a private or reserved address must
// take it for public, so it is part of a block that is allocated, and in which no public service is known.
var FakeRange = netip.MustParsePrefix("28.254.0.0/16")

// A FakeIPTable pairs names with fake addresses. The zero value is empty.
type FakeIPTable struct {
	mu    sync.Mutex
	names map[netip.Addr]string
	addrs map[string]netip.Addr
	order []string // oldest first
}

// Address returns a name's address, which it adds if need be.
func (t *FakeIPTable) Address(name string) netip.Addr {
	t.mu.Lock()
	defer t.mu.Unlock()
	if addr, ok := t.addrs[name]; ok {
		return addr
	}
	if t.names == nil {
		t.names = map[netip.Addr]string{}
		t.addrs = map[string]netip.Addr{}
	}
	if len(t.order) == maxNames {
		oldest := t.order[0]
		delete(t.names, t.addrs[oldest])
		delete(t.addrs, oldest)
		t.order = t.order[1:]
	}
	addr := t.freeAddressLocked(name)
	t.names[addr] = name
	t.addrs[name] = addr
	t.order = append(t.order, name)
	return addr
}

// freeAddressLocked starts from a hash of the name, so that a restarted netd gives the same address.
func (t *FakeIPTable) freeAddressLocked(name string) netip.Addr {
	hash := fnv.New32a()
	_, _ = hash.Write([]byte(name)) // It cannot fail.
	bytes := FakeRange.Addr().As4()
	for n := uint16(hash.Sum32()); ; n++ {
		binary.BigEndian.PutUint16(bytes[2:], n)
		addr := netip.AddrFrom4(bytes)
		// Some programs take an address that ends in 0 or 255 for a network's or a broadcast.
		if bytes[3] != 0 && bytes[3] != 255 && t.names[addr] == "" {
			return addr
		}
	}
}

// Name returns the name that an address stands for, or "".
func (t *FakeIPTable) Name(addr netip.Addr) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.names[addr]
}
