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
	"strconv"
	"strings"
	"time"

	"quoll/cli/internal/report"
	"quoll/internal/hint"
	"quoll/internal/policy/grant"
	"quoll/schemas/settings"
)

// proxyLookupTimeout bounds the search for a proxy's address.
const proxyLookupTimeout = 5 * time.Second

// defaultProxyPorts has each scheme that a proxy may have.
var defaultProxyPorts = map[string]string{"http": "80", "https": "443", "socks5": "1080", "socks5h": "1080"}

// proxies are those that the caller's variables name.
type proxies struct {
	settings settings.Proxies

	// at is where their names led, for the supervisor's allow-list.
	at []netip.AddrPort
}

// findProxies reads the caller's variables. A proxy that is of no use is no reason to go without it: what would go
// through it fails. A malformed one is an error only if the VM needs the network now.
func findProxies(ctx context.Context, extraCAs []byte, needed bool) (proxies, error) {
	found := proxies{settings: settings.Proxies{Except: proxyVariable("NO_PROXY")}}
	var err error
	found.settings.Plain, err = found.add(ctx, "HTTP_PROXY", extraCAs, needed)
	if err != nil {
		return proxies{}, err
	}
	found.settings.Secure, err = found.add(ctx, "HTTPS_PROXY", extraCAs, needed)
	if err != nil {
		return proxies{}, err
	}
	return found, nil
}

// add looks up the proxy that one variable names, and returns its URL for netd.
func (p *proxies) add(ctx context.Context, variable string, extraCAs []byte, needed bool) (string, error) {
	text := proxyVariable(variable)
	if text == "" {
		return "", nil
	}
	proxy, port, ok := parseProxy(text)
	if !ok && !needed {
		return "http://" + variable + ".invalid:80", nil // Grants that are added later must fail, not go direct.
	}
	if !ok {
		// The text may hold a password, so it is not repeated.
		return "", hint.New(variable+" is not a proxy's URL",
			"write http://[USER:PASSWORD@]HOST:PORT, or https:// or socks5://, or unset it")
	}
	if proxy.Scheme == "https" {
		p.settings.Roots = slices.Concat(extraCAs, systemRoots())
	}
	ctx, cancel := context.WithTimeout(ctx, proxyLookupTimeout)
	defer cancel()
	host := proxy.Hostname()
	addrs, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	if err != nil {
		report.Say(fmt.Sprintf("warning: found no address for %s, so whatever goes through %s will fail",
			host, variable))
	}
	for _, addr := range addrs {
		if at := netip.AddrPortFrom(addr.Unmap(), port); !slices.Contains(p.at, at) {
			p.at = append(p.at, at)
		}
		// A proxy that was given by its address has no pin.
		if pin, err := grant.ParsePin(host + "=" + addr.String()); err == nil {
			p.settings.Addresses = append(p.settings.Addresses, pin.String())
		}
	}
	return proxy.String(), nil
}

func proxyVariable(name string) string {
	return strings.TrimSpace(cmp.Or(os.Getenv(name), os.Getenv(strings.ToLower(name))))
}

// parseProxy gives the URL a scheme and a port, and its host the spelling that pins have.
func parseProxy(text string) (proxy *url.URL, port uint16, ok bool) {
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	parsed, err := url.Parse(text)
	if err != nil || defaultProxyPorts[parsed.Scheme] == "" || strings.Trim(parsed.Path, "/") != "" {
		return nil, 0, false
	}
	host := parsed.Hostname()
	if _, err := netip.ParseAddr(host); err != nil {
		host, err = grant.ParseName(host)
		if err != nil {
			return nil, 0, false
		}
	}
	portText := cmp.Or(parsed.Port(), defaultProxyPorts[parsed.Scheme])
	number, err := strconv.ParseUint(portText, 10, 16)
	if err != nil || number == 0 {
		return nil, 0, false
	}
	proxy = &url.URL{Scheme: parsed.Scheme, User: parsed.User, Host: net.JoinHostPort(host, portText)}
	return proxy, uint16(number), true
}
