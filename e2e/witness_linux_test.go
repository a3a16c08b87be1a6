package e2e

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/require"

	"quoll/internal/testbed/sealed"
)

// recorder holds what a witness has seen.
type recorder struct {
	mu    sync.Mutex
	items []string
}

func (r *recorder) add(item string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.items = append(r.items, item)
}

func (r *recorder) all() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.items)
}

func portOf(addr net.Addr) uint16 { return netip.MustParseAddrPort(addr.String()).Port() }

// listen serves TCP on a free port of every address, and closes each connection after serve.
func (u *user) listen(serve func(net.Conn)) (port uint16) {
	listener, err := net.Listen("tcp", ":0")
	require.NoError(u, err)
	u.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				serve(conn)
			}()
		}
	}()
	return portOf(listener.Addr())
}

func echo(conn net.Conn) { _, _ = io.Copy(conn, conn) }

// echoDatagrams answers from the address that it listens on, as a connected client needs.
func (u *user) echoDatagrams(address string) (port uint16, seen *recorder) {
	conn, err := net.ListenPacket("udp", address)
	require.NoError(u, err)
	u.Cleanup(func() { _ = conn.Close() })
	seen = &recorder{}
	go func() {
		buffer := make([]byte, 1<<16)
		for n, from, err := conn.ReadFrom(buffer); err == nil; n, from, err = conn.ReadFrom(buffer) {
			seen.add(string(buffer[:n]))
			_, _ = conn.WriteTo(buffer[:n], from)
		}
	}()
	return portOf(conn.LocalAddr()), seen
}

// resolver plays the host's name server, and returns the names that it has been asked for.
func (u *user) resolver(addresses map[string]string) (asked func() []string) {
	return u.resolverAt(sealed.Resolver, func(name string) string { return addresses[name] })
}

func (u *user) resolverAt(address string, lookUp func(name string) string) (asked func() []string) {
	var names recorder
	conn, err := net.ListenPacket("udp", address+":53")
	require.NoError(u, err)
	u.Cleanup(func() { _ = conn.Close() })
	server := &dns.Server{PacketConn: conn, Handler: dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		question, reply := query.Question[0], new(dns.Msg).SetReply(query)
		names.add(question.Name)
		header := dns.RR_Header{Name: question.Name, Rrtype: question.Qtype, Class: dns.ClassINET}
		switch addr, err := netip.ParseAddr(lookUp(question.Name)); {
		case err != nil:
			reply.Rcode = dns.RcodeNameError
		case addr.Is4() && question.Qtype == dns.TypeA:
			reply.Answer = []dns.RR{&dns.A{Hdr: header, A: addr.AsSlice()}}
		case addr.Is6() && question.Qtype == dns.TypeAAAA:
			reply.Answer = []dns.RR{&dns.AAAA{Hdr: header, AAAA: addr.AsSlice()}}
		}
		_ = w.WriteMsg(reply)
	})}
	go func() { _ = server.ActivateAndServe() }()
	return names.all
}

// setEtc changes a file of the sealed /etc, until the test ends.
func (u *user) setEtc(name, text string) {
	path := filepath.Join("/etc", name)
	before, err := os.ReadFile(path)
	require.NoError(u, err)
	u.Cleanup(func() { _ = os.WriteFile(path, before, 0) })
	require.NoError(u, os.WriteFile(path, []byte(text), 0))
}

func (u *user) descriptors(pid int) int {
	open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
	require.NoError(u, err)
	return len(open)
}

// bootWithProbe is boot, with the probe in the guest's PATH.
func (u *user) bootWithProbe(flags ...string) {
	u.Helper()
	u.boot(flags...)
	probe, err := os.Open(filepath.Join(sandbox, "probe"))
	require.NoError(u, err)
	defer probe.Close()
	cmd := u.command("exec", "-u", "0", "vm", "sh", "-ec", "cat >/bin/probe; chmod +x /bin/probe")
	cmd.Stdin = probe
	u.succeed(cmd)
}

// madeWithMicromamba returns the path of such an input. If it is missing the test is skipped, but never in CI.
func madeWithMicromamba(t testing.TB, name string) string {
	path := filepath.Join(sandbox, name)
	if _, err := os.Stat(path); err != nil && os.Getenv("CI") == "" {
		t.Skip("./task test or ./task long makes " + name + ", if micromamba is installed")
	}
	return path
}

// importRuntimes returns the flags of a VM that has Debian, Node, Python, uv and Java.
func (u *user) importRuntimes() []string {
	u.must("image", "import", madeWithMicromamba(u, "runtimes.tar"), "runtimes")
	return []string{
		"--image", "runtimes", "--memory", "1G", "--cpus", "1", "-e", "PATH=/opt/runtimes/bin:/usr/sbin:/usr/bin",
	}
}
