package names

import (
	"net/netip"
	"strings"
	"sync"
	"time"
)

// hostConfigTTL is how long the host's config is used before it is fetched again.
const hostConfigTTL = time.Second

// A HostConfig is how the host resolves names at one moment.
type HostConfig struct {
	Servers   []netip.AddrPort
	HostsFile string
}

// A parsedConfig is a HostConfig with its hosts file parsed. Its map is never changed.
type parsedConfig struct {
	HostConfig
	hosts map[string][]netip.Addr
}

// A configCache keeps up with the host's config, at no cost while nothing is looked up.
type configCache struct {
	fetch func() (HostConfig, error)

	mu      sync.Mutex
	config  parsedConfig
	fetched time.Time
}

func (c *configCache) get() (parsedConfig, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.fetched) < hostConfigTTL {
		return c.config, nil
	}
	config, err := c.fetch()
	if err != nil {
		return parsedConfig{}, err
	}
	if config.HostsFile != c.config.HostsFile {
		c.config.hosts = parseHosts(config.HostsFile)
	}
	c.config.HostConfig = config
	c.fetched = time.Now()
	return c.config, nil
}

func (c *configCache) expire() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.fetched = time.Time{}
}

func parseHosts(file string) map[string][]netip.Addr {
	hosts := map[string][]netip.Addr{}
	for line := range strings.Lines(strings.ToLower(file)) {
		line, _, _ = strings.Cut(line, "#")
		fields := strings.Fields(line)
		if len(fields) < 2 {
			continue
		}
		addr, err := netip.ParseAddr(fields[0])
		if err != nil || addr.Zone() != "" {
			continue
		}
		for _, name := range fields[1:] {
			hosts[name] = append(hosts[name], addr.Unmap())
		}
	}
	return hosts
}
