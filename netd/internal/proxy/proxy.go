// Package proxy reaches origins through a company's proxy. It trusts the proxy with its own password
// and the bytes that it carries, and bounds what it says.
package proxy

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/net/http/httpproxy"
	socks "golang.org/x/net/proxy"

	"quoll/internal/policy/grant"
	"quoll/schemas/settings"
)

// maxAnswer bounds the head of a proxy's answer to CONNECT.
const maxAnswer = 16 << 10

// A Dial connects to an address.
type Dial func(ctx context.Context, network string, to netip.AddrPort) (net.Conn, error)

// A Chooser knows which proxy, if any, leads to an origin.
type Chooser struct {
	choose    func(*url.URL) (*url.URL, error)
	addresses grant.Policy
	roots     func() *x509.CertPool
	dial      Dial
}

// NewChooser reaches the proxies with dial.
func NewChooser(config settings.Proxies, dial Dial) (*Chooser, error) {
	addresses, err := grant.NewPolicy(nil, config.Addresses)
	variables := httpproxy.Config{HTTPProxy: cmp.Or(config.Plain, config.Secure), HTTPSProxy: config.Secure, NoProxy: config.Except}
	return &Chooser{variables.ProxyFunc(), addresses, sync.OnceValue(func() *x509.CertPool {
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(config.Roots)
		return roots
	}), dial}, err
}

// A Proxy is one way out.
type Proxy struct {
	*Chooser
	url *url.URL
}

// For returns nil if that port of a name or address is reached directly, as loopback always is.
func (c *Chooser) For(host string, port uint16) *Proxy {
	origin := &url.URL{Scheme: "https", Host: net.JoinHostPort(host, strconv.Itoa(int(port)))}
	if port == 80 {
		origin.Scheme = "http"
	}
	if chosen, _ := c.choose(origin); chosen != nil && host != grant.HostName { // It fails only in a CGI program.
		return &Proxy{c, chosen}
	}
	return nil
}

// ErrNoTunnel means that the proxy knows us, and will not open a tunnel to that origin.
var ErrNoTunnel = errors.New("it refused the tunnel")

// Connect returns a connection to the proxy itself.
func (p *Proxy) Connect(ctx context.Context) (conn net.Conn, err error) {
	port, _ := strconv.ParseUint(p.url.Port(), 10, 16) // The quoll command has checked it.
	addrs := p.addresses.Pinned(p.url.Hostname(), 0)
	if addr, err := netip.ParseAddr(p.url.Hostname()); err == nil {
		addrs = []netip.Addr{addr}
	}
	err = errors.New("its name had no address when the VM started")
	for _, addr := range addrs {
		if conn, err = p.dial(ctx, "tcp", netip.AddrPortFrom(addr, uint16(port))); err == nil {
			break
		}
	}
	if err != nil || p.url.Scheme != "https" {
		return conn, p.blame(err)
	}
	secure := tls.Client(conn, &tls.Config{ServerName: p.url.Hostname(), RootCAs: p.roots(), MinVersion: tls.VersionTLS12})
	if err := secure.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		return nil, p.blame(err)
	}
	return secure, nil
}

func (p *Proxy) blame(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("the proxy %s: %w", p.url.Host, err)
}

// Tunnel returns a connection to HOST:PORT.
func (p *Proxy) Tunnel(ctx context.Context, origin string) (net.Conn, error) {
	conn, err := p.Connect(ctx)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	if strings.HasPrefix(p.url.Scheme, "socks") {
		err = p.askSOCKS(conn, origin)
	} else {
		err = p.askHTTP(conn, origin)
	}
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		_ = conn.Close()
		return nil, p.blame(err)
	}
	return conn, nil
}

// Authorization is the value of the header that carries the password, or "".
func (p *Proxy) Authorization() string {
	if p.url.User == nil {
		return ""
	}
	password, _ := p.url.User.Password()
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(p.url.User.Username()+":"+password))
}

func (p *Proxy) askHTTP(conn net.Conn, origin string) error {
	request := fmt.Sprintf("CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n", origin)
	if authorization := p.Authorization(); authorization != "" {
		request += "Proxy-Authorization: " + authorization + "\r\n"
	}
	if _, err := io.WriteString(conn, request+"\r\n"); err != nil {
		return err
	}
	// A byte at a time, since what follows is the origin's.
	var answer []byte
	for b := []byte{0}; !bytes.HasSuffix(answer, []byte("\n\r\n")) && !bytes.HasSuffix(answer, []byte("\n\n")); answer = append(answer, b[0]) {
		if _, err := io.ReadFull(conn, b); err != nil {
			return err
		} else if len(answer) == maxAnswer {
			return errors.New("its answer is too long")
		}
	}
	var minor, status int
	switch _, err := fmt.Sscanf(string(answer), "HTTP/1.%d %d", &minor, &status); {
	case err != nil:
		return errors.New("its answer is not HTTP")
	case status/100 == 2:
		return nil
	case status == 407:
		return errors.New("it wants a user and password, as in HTTPS_PROXY=http://USER:PASSWORD@HOST:PORT")
	case status/100 == 4 || status == 501:
		return fmt.Errorf("%w with status %d", ErrNoTunnel, status)
	}
	return fmt.Errorf("it answered with status %d", status)
}

func (p *Proxy) askSOCKS(conn net.Conn, origin string) error {
	dialer, err := socks.FromURL(p.url, connected{conn})
	if err == nil {
		_, err = dialer.Dial("tcp", origin)
	}
	return err
}

// connected is a dialer that has dialled already.
type connected struct{ conn net.Conn }

func (c connected) Dial(string, string) (net.Conn, error) { return c.conn, nil }
