// Package names is netd's DNS. The guest is given a made-up address for each granted name, so a
// connection says which name it is for, and no other name is ever looked up outside.
package names

import (
	"encoding/binary"
	"hash/fnv"
	"net/netip"
	"sync"
)

// maxNames bounds what a guest with a wildcard grant can make us remember. Past it, the oldest name
// is forgotten, and the guest must ask for it again.
const maxNames = 16384

// MadeUp is the range that made-up addresses come from. Programs that refuse to fetch from a private or reserved address
// must take it for public, so it is part of a block that is allocated, and in which no public service is known.
var MadeUp = netip.MustParsePrefix("28.254.0.0/16")

// A Book pairs names with made-up addresses. The zero Book is empty.
type Book struct {
	mu     sync.Mutex
	names  map[netip.Addr]string
	addrs  map[string]netip.Addr
	oldest []string
}

// Address returns name's address. It comes from a hash, so a restarted netd gives the same one.
func (b *Book) Address(name string) netip.Addr {
	b.mu.Lock()
	defer b.mu.Unlock()
	if addr, ok := b.addrs[name]; ok {
		return addr
	}
	if b.names == nil {
		b.names, b.addrs = map[netip.Addr]string{}, map[string]netip.Addr{}
	}
	if len(b.oldest) == maxNames {
		delete(b.names, b.addrs[b.oldest[0]])
		delete(b.addrs, b.oldest[0])
		b.oldest = b.oldest[1:]
	}
	hash := fnv.New32a()
	_, _ = hash.Write([]byte(name))
	bytes := MadeUp.Addr().As4()
	for n := uint16(hash.Sum32()); ; n++ {
		binary.BigEndian.PutUint16(bytes[2:], n)
		// Some programs take an address that ends in 0 or 255 for a network's or a broadcast.
		if addr := netip.AddrFrom4(bytes); bytes[3] != 0 && bytes[3] != 255 && b.names[addr] == "" {
			b.names[addr], b.addrs[name], b.oldest = name, addr, append(b.oldest, name)
			return addr
		}
	}
}

// Name returns the name that addr stands for, or "".
func (b *Book) Name(addr netip.Addr) string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.names[addr]
}
