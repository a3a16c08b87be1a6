package names

import (
	"net/netip"
	"strings"
	"sync"
	"time"
)

// freshness is how long the host's settings are used before they are fetched again.
const freshness = time.Second

// A Host is how the host resolves names at one moment.
type Host struct {
	Servers []netip.AddrPort
	Hosts   string // the hosts file
}

// A view is a Host with its hosts file parsed. It is never changed.
type view struct {
	Host
	listed map[string][]netip.Addr
}

// A follower keeps up with the host's settings, at no cost while nothing is looked up.
type follower struct {
	fetch func() (Host, error)

	mu      sync.Mutex
	view    view
	fetched time.Time
}

func (f *follower) current() (view, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if time.Since(f.fetched) < freshness {
		return f.view, nil
	}
	host, err := f.fetch()
	if err != nil {
		return view{}, err
	}
	if host.Hosts != f.view.Hosts {
		f.view.listed = parseHosts(host.Hosts)
	}
	f.view.Host, f.fetched = host, time.Now()
	return f.view, nil
}

// Refresh has the next look-up fetch the host's settings. Which servers we may ask depends on the grants.
func (f *follower) Refresh() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.fetched = time.Time{}
}

func parseHosts(file string) map[string][]netip.Addr {
	listed := map[string][]netip.Addr{}
	for line := range strings.Lines(strings.ToLower(file)) {
		line, _, _ = strings.Cut(line, "#")
		fields := strings.Fields(line)
		if len(fields) < 2 {
			continue
		}
		if addr, err := netip.ParseAddr(fields[0]); err == nil && addr.Zone() == "" {
			for _, name := range fields[1:] {
				listed[name] = append(listed[name], addr.Unmap())
			}
		}
	}
	return listed
}
