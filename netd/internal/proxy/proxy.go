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
	"quoll/netd/internal/hostsock"
	"quoll/schemas/settings"
)

// maxAnswer bounds the head of a proxy's answer to CONNECT.
const maxAnswer = 16 << 10

// A Chooser knows which proxy, if any, leads to an origin.
type Chooser struct {
	choose    func(*url.URL) (*url.URL, error)
	addresses grant.Policy // pins of the proxies' own names
	roots     func() *x509.CertPool
	dial      hostsock.DialFunc
}

// NewChooser reaches the proxies with dial.
func NewChooser(config settings.Proxies, dial hostsock.DialFunc) (*Chooser, error) {
	addresses, err := grant.NewPolicy(nil, config.Addresses)
	if err != nil {
		return nil, err
	}
	variables := httpproxy.Config{
		HTTPProxy:  cmp.Or(config.Plain, config.Secure),
		HTTPSProxy: config.Secure,
		NoProxy:    config.Except,
	}
	roots := sync.OnceValue(func() *x509.CertPool {
		pool := x509.NewCertPool()
		pool.AppendCertsFromPEM(config.Roots)
		return pool
	})
	return &Chooser{choose: variables.ProxyFunc(), addresses: addresses, roots: roots, dial: dial}, nil
}

// A Proxy is the HTTP, HTTPS or SOCKS proxy that was chosen for an origin.
type Proxy struct {
	chooser *Chooser
	url     *url.URL
}

// For returns nil if that port of a name or address is reached directly, as loopback always is.
func (c *Chooser) For(host string, port uint16) *Proxy {
	origin := &url.URL{Scheme: "https", Host: net.JoinHostPort(host, strconv.Itoa(int(port)))}
	if port == 80 {
		origin.Scheme = "http"
	}
	chosen, _ := c.choose(origin) // It fails only in a CGI program.
	if chosen == nil || host == grant.HostName {
		return nil
	}
	return &Proxy{chooser: c, url: chosen}
}

// ErrNoTunnel means that the proxy knows us, and will not open a tunnel to that origin.
var ErrNoTunnel = errors.New("it refused the tunnel")

// Connect returns a connection to the proxy itself.
func (p *Proxy) Connect(ctx context.Context) (net.Conn, error) {
	conn, err := p.dialTCP(ctx)
	if err != nil {
		return nil, p.wrap(err)
	}
	if p.url.Scheme != "https" {
		return conn, nil
	}
	config := &tls.Config{ServerName: p.url.Hostname(), RootCAs: p.chooser.roots(), MinVersion: tls.VersionTLS12}
	secure := tls.Client(conn, config)
	if err := secure.HandshakeContext(ctx); err != nil {
		_ = conn.Close() // It has failed already.
		return nil, p.wrap(err)
	}
	return secure, nil
}

// dialTCP tries each address that the proxy had when the VM started, since the supervisor allows no other.
func (p *Proxy) dialTCP(ctx context.Context) (net.Conn, error) {
	port, _ := strconv.ParseUint(p.url.Port(), 10, 16) // The quoll command has checked it.
	addrs := p.chooser.addresses.Pinned(p.url.Hostname(), 0)
	if addr, err := netip.ParseAddr(p.url.Hostname()); err == nil {
		addrs = []netip.Addr{addr}
	}
	lastErr := errors.New("its name had no address when the VM started")
	for _, addr := range addrs {
		conn, err := p.chooser.dial(ctx, "tcp", netip.AddrPortFrom(addr, uint16(port)))
		if err == nil {
			return conn, nil
		}
		lastErr = err
	}
	return nil, lastErr
}

// wrap names the proxy in an error, without its password.
func (p *Proxy) wrap(err error) error { return fmt.Errorf("the proxy %s: %w", p.url.Host, err) }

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
		_ = conn.Close() // It has failed already.
		return nil, p.wrap(err)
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
	answer, err := readHead(conn)
	if err != nil {
		return err
	}
	var minor, status int
	if _, err := fmt.Sscanf(string(answer), "HTTP/1.%d %d", &minor, &status); err != nil {
		return errors.New("its answer is not HTTP")
	}
	switch {
	case status/100 == 2:
		return nil
	case status == 407:
		return errors.New("it wants a user and password, as in HTTPS_PROXY=http://USER:PASSWORD@HOST:PORT")
	case status/100 == 4 || status == 501:
		return fmt.Errorf("%w with status %d", ErrNoTunnel, status)
	}
	return fmt.Errorf("it answered with status %d", status)
}

// readHead reads up to an empty line, a byte at a time, since what follows is the origin's.
func readHead(conn net.Conn) ([]byte, error) {
	var head []byte
	next := make([]byte, 1)
	for !bytes.HasSuffix(head, []byte("\n\r\n")) && !bytes.HasSuffix(head, []byte("\n\n")) {
		if _, err := io.ReadFull(conn, next); err != nil {
			return nil, err
		}
		if len(head) == maxAnswer {
			return nil, errors.New("its answer is too long")
		}
		head = append(head, next[0])
	}
	return head, nil
}

func (p *Proxy) askSOCKS(conn net.Conn, origin string) error {
	dialer, err := socks.FromURL(p.url, connected{conn})
	if err != nil {
		return err
	}
	_, err = dialer.Dial("tcp", origin)
	return err
}

// connected is a dialer that has dialled already.
type connected struct{ conn net.Conn }

func (c connected) Dial(string, string) (net.Conn, error) { return c.conn, nil }
