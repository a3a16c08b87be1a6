package boot

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"quoll/cli/internal/report"
	"quoll/internal/policy/grant"
	"quoll/schemas/settings"
)

// proxyLookUp bounds the search for a proxy's address.
const proxyLookUp = 5 * time.Second

var proxyPorts = map[string]string{"http": "80", "https": "443", "socks5": "1080", "socks5h": "1080"}

// findProxies reads the caller's variables, and returns too where the proxies are, for the floor.
// A proxy that is of no use is no reason to go without it: what would go through it fails.
func findProxies(ctx context.Context, trusted []byte, needed bool) (config settings.Proxies, at []netip.AddrPort, _ error) {
	config.Except = proxyVariable("NO_PROXY")
	for name, into := range map[string]*string{"HTTP_PROXY": &config.Plain, "HTTPS_PROXY": &config.Secure} {
		if proxyVariable(name) == "" {
			continue
		}
		proxy, port, ok := parseProxy(proxyVariable(name))
		if !ok && !needed {
			*into = "http://" + name + ".invalid:80" // For grants that are added later.
			continue
		} else if !ok { // It may hold a password, so it is not repeated.
			return config, nil, fmt.Errorf("%s is not a proxy's URL\nhint: write http://[USER:PASSWORD@]HOST:PORT, or https:// or socks5://, or unset it", name)
		}
		if *into = proxy.String(); proxy.Scheme == "https" {
			config.Roots = slices.Concat(trusted, systemRoots())
		}
		ctx, cancel := context.WithTimeout(ctx, proxyLookUp)
		addrs, err := net.DefaultResolver.LookupNetIP(ctx, "ip", proxy.Hostname())
		if cancel(); err != nil {
			report.Say(fmt.Sprintf("warning: found no address for %s, so whatever goes through %s will fail", proxy.Hostname(), name))
		}
		for _, addr := range addrs {
			if place := netip.AddrPortFrom(addr.Unmap(), port); !slices.Contains(at, place) {
				at = append(at, place)
			}
			if pin, err := grant.ParsePin(proxy.Hostname() + "=" + addr.String()); err == nil { // Unless it was given by address.
				config.Addresses = append(config.Addresses, pin.String())
			}
		}
	}
	return config, at, nil
}

func proxyVariable(name string) string {
	return strings.TrimSpace(cmp.Or(os.Getenv(name), os.Getenv(strings.ToLower(name))))
}

// parseProxy gives the URL a scheme and a port, and its host the spelling that pins have.
func parseProxy(text string) (proxy *url.URL, port uint16, ok bool) {
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	proxy, err := url.Parse(text)
	if err != nil || proxyPorts[proxy.Scheme] == "" || strings.Trim(proxy.Path, "/") != "" {
		return nil, 0, false
	}
	host, portText := proxy.Hostname(), cmp.Or(proxy.Port(), proxyPorts[proxy.Scheme])
	if _, notAddress := netip.ParseAddr(host); notAddress != nil {
		host, err = grant.ParseName(host)
	}
	place, portErr := netip.ParseAddrPort("0.0.0.0:" + portText)
	return &url.URL{Scheme: proxy.Scheme, User: proxy.User, Host: net.JoinHostPort(host, portText)}, place.Port(), err == nil && portErr == nil && place.Port() != 0
}
